"""Finds what is valid in a policy and yet does nothing, which is usually a typing mistake."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from django.apps import apps
from django.conf import settings
from django.utils.translation import gettext as _

from ..callers.routes import path_spellings
from ..callers.url_table import resolved, routes
from ..core.costs import REQUESTS, amount_of, as_table, overlaid
from ..core.patterns import glob
from ..core.policy import LOGIN_FAILED, Policy
from ..policies.discovery import all_declarations, scopes_in_code


def unmatched_patterns(policies: Iterable[Policy]) -> Iterator[tuple[str, str]]:
    """Each with its policy's name."""
    all_routes = routes()
    starts: set[tuple[str, bool]] = set()  # Each route's literal start, and whether more can follow.
    for route in all_routes:
        literal, *rest = re.split(r"[<(\[\\.?*+]", route.pattern.removesuffix("$"), maxsplit=1)
        starts.update((spelling, bool(rest)) for spelling in path_spellings(literal))
    for policy in policies:
        wanted = dict.fromkeys([*policy.views, *dict(policy.costs)])
        names = [name for name in wanted if not any(glob(name)(route.name) for route in all_routes)]
        paths = [
            path
            for path in (*policy.paths, *policy.exclude)
            if not _is_static(path) and not _may_match(path, starts)
        ]
        yield from ((policy.name, pattern) for pattern in names + paths)


def doubts(policies: Collection[Policy]) -> Iterator[tuple[str, str]]:
    """Each is a policy's name and a sentence."""
    for name, pattern in unmatched_patterns(policies):
        sockets = _(" It can still match a WebSocket.") if apps.is_installed("channels") else ""
        near = get_close_matches(pattern, [route.name for route in routes()], n=1, cutoff=0.75)
        guess = _(" Did you mean “%s”?") % near[0] if near else ""
        yield name, _("“%s” matches no route.") % pattern + guess + sockets
    in_code = {name for declaration in all_declarations() for name in declaration.names}
    in_code |= scopes_in_code()
    for policy in policies:
        if not policy.paths and not policy.views and policy.name not in in_code:
            message = _(
                "It has no paths or URL names, and no view names it, so only calls such as api.hit use it."
            )
            yield policy.name, message
        yield from ((policy.name, sentence) for sentence in _likely_slips(policy))
        cost = overlaid(1, [policy.cost or 1, *dict(policy.costs).values()])
        for unit in as_table(cost).keys() - {REQUESTS, *(limit.unit for limit in policy.limits)}:
            yield policy.name, _("No limit counts “%s”, so that cost does nothing.") % unit
        for limit in policy.limits:
            dearest = amount_of(cost, limit.unit)
            if limit.rate and 0 < limit.capacity < dearest:
                template = _("A cost of %(cost)s can never pass the limit %(rate)s.")
                yield policy.name, template % {"cost": dearest, "rate": limit.rate.text}


def _likely_slips(policy: Policy) -> Iterator[str]:
    units = sorted({limit.unit for limit in policy.limits})
    for index, unit in enumerate(units):
        for other in get_close_matches(unit, units[index + 1 :], cutoff=0.87):
            yield _("“%(one)s” and “%(other)s” are counted as two units.") % {"one": unit, "other": other}
    if LOGIN_FAILED in policy.count and policy.methods and "POST" not in policy.methods:
        yield _("It counts failed logins, but does not cover POST.")
    if policy.penalty.isdigit() and int(policy.penalty) < 60:
        yield _("A penalty of “%(n)s” is seconds. For more, write %(n)sm or %(n)sh.") % {"n": policy.penalty}


def _is_static(pattern: str) -> bool:
    """Such files are served without a route."""
    starts = (settings.STATIC_URL, settings.MEDIA_URL)
    if pattern == "/static/*":
        return True
    return any(start and start != "/" and pattern.startswith(start) for start in starts)


def _may_match(pattern: str, starts: set[tuple[str, bool]]) -> bool:
    prefix, star, _rest = pattern.partition("*")
    if not star:
        return any(resolved(path) for path in path_spellings(pattern))
    matches = glob(pattern)
    return any(
        matches(start) or (open_ended and (prefix.startswith(start) or start.startswith(prefix)))
        for start, open_ended in starts
    )
