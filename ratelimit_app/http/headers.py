"""The rate limit headers."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from django.http import HttpRequest, HttpResponseBase

from ..conf import config
from ..core.clock import SECOND
from ..core.counters import Counter, Reading
from ..core.decision import Decision, tightest_by_unit
from .request_permit import RequestPermit

_X_NAMES = ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")
_DRAFT_NAMES = ("RateLimit", "RateLimit-Policy")
_EXPOSE = "Access-Control-Expose-Headers"
# Django's private mark of a request whose response a cache will give a lifetime, after we have seen it.
_WILL_BE_CACHED = "_cache_update_cache"
_DIRECTIVE = re.compile(r"([\w-]+)(?:=\"?(\d+))?")
_REDIRECTS = frozenset({301, 302, 303, 307, 308})


def header_names() -> list[str]:
    styles = config().HEADERS
    has_draft = "draft-10" in styles or "draft-12" in styles
    return [
        "Retry-After",
        *(_X_NAMES if "x-ratelimit" in styles else ()),
        *(_DRAFT_NAMES if has_draft else ()),
    ]


def retry_seconds(wait: float) -> int:
    return max(1, math.ceil(wait))


def add_headers(permit: RequestPermit, response: object) -> None:
    decision, request = permit.decision, permit.request
    tightest = decision.tightest
    if (decision.allowed and tightest is None) or not isinstance(response, HttpResponseBase):
        return
    # Straight into Django's private table: its checks, which our ASCII does not need, are slow.
    table = response.headers._store
    if not decision.allowed:
        table["cache-control"] = "Cache-Control", "no-store"
        reset, wait = decision.retry_at, retry_seconds(decision.retry_after or 0)
        if decision.retry_after is not None:
            table["retry-after"] = "Retry-After", str(wait)
        vars(response)["_has_been_logged"] = True  # Or Django would log each 429 and email each 503.
    else:
        mentions_caching = (
            "cache-control" in table or "expires" in table or _WILL_BE_CACHED in request.__dict__
        )
        if mentions_caching and _may_be_shared(request, response):
            return
    of_units: list[str] = []
    if tightest is not None:
        counter, styles = tightest.charge.counter, config().HEADERS
        if decision.allowed:
            reset = counter.algorithm.reset_at(tightest)
            wait = -((tightest.now - reset) // SECOND)
        elif counter.algorithm.is_penalty:
            counter = _limit_behind(tightest, decision)
        if "x-ratelimit" in styles:
            table["x-ratelimit-limit"] = "X-RateLimit-Limit", counter.header_limit
            table["x-ratelimit-remaining"] = "X-RateLimit-Remaining", str(decision.remaining)
            if reset is not None:
                table["x-ratelimit-reset"] = "X-RateLimit-Reset", str(-(-reset // SECOND))
        limits = limits_in(decision)
        is_written = response.status_code not in _REDIRECTS if "draft-12" in styles else "draft-10" in styles
        if is_written:
            state = _state(counter, decision.remaining or 0, None if reset is None else wait, styles)
            table["ratelimit"] = "RateLimit", limits.names.get(counter, counter.header_name) + state
            table["ratelimit-policy"] = "RateLimit-Policy", limits.listed
        if limits.has_units:
            of_units = _add_units(decision, response, limits.names if is_written else {})
    if "HTTP_ORIGIN" in request.META:
        response[_EXPOSE] = ", ".join(filter(None, [response.get(_EXPOSE), *header_names(), *of_units]))


class Limits(NamedTuple):
    """What the headers say of a set of limits, whoever meets them."""

    names: Mapping[Counter, str]  # In quotes. No two are alike, in any letter case.
    listed: str
    has_units: bool


def limits_in(decision: Decision) -> Limits:
    return _limits(*[reading.charge.counter for reading in decision.readings if reading.now])


@lru_cache(maxsize=2048)
def _limits(*counters: Counter) -> Limits:
    names = _names(counters)
    listed = ", ".join(name + counter.header_terms for counter, name in names.items())
    return Limits(names, listed, not all(counter.counts_requests for counter in names))


def _names(counters: Iterable[Counter]) -> dict[Counter, str]:
    names = {counter: counter.header_name for counter in counters if counter.visible}
    if len({name.lower() for name in names.values()}) == len(names):
        return names
    # Stacked decorators share a name, and each knows only its own limit.
    shared, taken = [name.lower() for name in names.values()], set()
    for counter, name in names.items():
        stem = name[:-1] if shared.count(name.lower()) == 1 else f"{name[:-1]}-{counter.header_detail}"
        numbered = (f'{stem}-{number}"' if number > 1 else f'{stem}"' for number in range(1, len(names) + 2))
        names[counter] = next(one for one in numbered if one.lower() not in taken)
        taken.add(names[counter].lower())
    return names


def _state(counter: Counter, remaining: int, wait: int | None, styles: Collection[str]) -> str:
    """Draft 10 has r and t, and draft 12 has a and w. Each ignores the other's."""
    state = ""
    if "draft-10" in styles:
        state = f";r={remaining}" if wait is None else f";r={remaining};t={wait}"
    if "draft-12" in styles:
        state += (
            f";a={remaining};w={wait}"
            if wait and counter.algorithm.frees_only_at_reset
            else f";a={remaining}"
        )
    return state


def _add_units(decision: Decision, response: HttpResponseBase, names: Mapping[Counter, str]) -> list[str]:
    """The tightest limit of each unit. Returns the names of the headers that it adds."""
    added: dict[str, str] = {}
    for unit, reading in tightest_by_unit(decision.readings).items():
        counter, suffix = reading.charge.counter, unit.replace("_", "-").title()
        reset = counter.algorithm.reset_at(reading)
        if "x-ratelimit" in config().HEADERS:
            values = (counter.header_limit, reading.remaining, -(-reset // SECOND))
            added |= {f"{name}-{suffix}": str(one) for name, one in zip(_X_NAMES, values, strict=True)}
        if names and decision.tightest and unit != decision.tightest.charge.counter.unit:
            wait = -((reading.now - reset) // SECOND)
            response["RateLimit"] += (
                f", {names[counter]}{_state(counter, reading.remaining, wait, config().HEADERS)}"
            )
    for name, value in added.items():
        response[name] = value
    return list(added)


def _limit_behind(penalty: Reading, decision: Decision) -> Counter:
    """A penalty has no amount of its own to show."""
    counters = (reading.charge.counter for reading in decision.readings)
    own = penalty.charge.counter
    return next((counter for counter in counters if counter.visible and counter.group == own.group), own)


def _may_be_shared(request: HttpRequest, response: HttpResponseBase) -> bool:
    """A shared cache would show one caller's numbers to another."""
    directives = dict(_DIRECTIVE.findall(response.headers.get("Cache-Control", "").lower()))
    if "public" in directives:
        return True
    if "private" in directives or "no-store" in directives:
        return False
    lifetimes = [directives[name] for name in ("max-age", "s-maxage") if name in directives]
    if lifetimes:
        return any(lifetime.strip("0") for lifetime in lifetimes)
    will_be_cached = getattr(request, _WILL_BE_CACHED, False) and response.status_code in (200, 304)
    return "Expires" in response.headers or will_be_cached
