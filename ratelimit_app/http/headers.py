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
_X_UNIT_STARTS = tuple(f"{name}-" for name in _X_NAMES)
_DRAFT_NAMES = ("RateLimit", "RateLimit-Policy")
_EXPOSE = "Access-Control-Expose-Headers"
# Django's private mark of a request whose response a cache will give a lifetime, after we have seen it.
_WILL_BE_CACHED = "_cache_update_cache"
_DIRECTIVE = re.compile(r"([\w-]+)(?:=\"?(\d+))?")
_REDIRECTS = frozenset({301, 302, 303, 307, 308})

HeaderTable = dict[str, tuple[str, str]]  # From a name in lower case, to the name and the value.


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
    if not isinstance(response, HttpResponseBase):
        return
    decision, request = permit.decision, permit.request
    # Straight into Django's private table: its checks, which our ASCII does not need, are slow.
    table = response.headers._store
    if not decision.allowed:
        table["cache-control"] = "Cache-Control", "no-store"
        if decision.retry_after is not None:
            table["retry-after"] = "Retry-After", str(retry_seconds(decision.retry_after))
        vars(response)["_has_been_logged"] = True  # Or Django would log each 429 and email each 503.
    elif decision.tightest is None:
        return
    else:
        mentions_caching = (
            "cache-control" in table or "expires" in table or _WILL_BE_CACHED in request.__dict__
        )
        if mentions_caching and _may_be_shared(request, response):
            return
    if decision.tightest:
        _add_limits(table, decision, decision.tightest, response.status_code)
    if "HTTP_ORIGIN" in request.META:
        of_units = [name for name, _value in table.values() if name.startswith(_X_UNIT_STARTS)]
        response[_EXPOSE] = ", ".join(filter(None, [response.get(_EXPOSE), *header_names(), *of_units]))


def _add_limits(table: HeaderTable, decision: Decision, tightest: Reading, status: int) -> None:
    counter, remaining, styles = tightest.charge.counter, str(decision.remaining), config().HEADERS
    if decision.allowed:
        reset: int | None = counter.algorithm.reset_at(tightest)
    else:
        reset = decision.retry_at
        if counter.algorithm.is_penalty:
            counter = _limit_behind(tightest, decision)
    wait = None if reset is None else -((tightest.now - reset) // SECOND)  # Rounded up.
    if decision.retry_after:
        wait = retry_seconds(decision.retry_after)  # A remembered refusal is older than its readings.
    if "x-ratelimit" in styles:
        _add_x_headers(table, "", counter, remaining, reset)
    limits = limits_in(decision)
    has_draft = status not in _REDIRECTS if "draft-12" in styles else "draft-10" in styles
    state = limits.names.get(counter, counter.header_name) + _state(counter, remaining, wait, styles)
    if limits.has_units:
        state += _add_units(table, decision, tightest.charge.counter.unit, limits)
    if has_draft:
        table["ratelimit"] = "RateLimit", state
        table["ratelimit-policy"] = "RateLimit-Policy", limits.listed


def _add_units(table: HeaderTable, decision: Decision, unit_shown: str, limits: "Limits") -> str:
    """For the tightest limit of each unit. Returns the items that RateLimit does not have yet."""
    items, styles = "", config().HEADERS
    for unit, reading in tightest_by_unit(decision.readings).items():
        counter = reading.charge.counter
        remaining, reset = reading.remaining, counter.algorithm.reset_at(reading)
        if "x-ratelimit" in styles:
            _add_x_headers(table, unit, counter, str(remaining), reset)
        if unit != unit_shown:
            wait = -((reading.now - reset) // SECOND)
            items += f", {limits.names[counter]}{_state(counter, str(remaining), wait, styles)}"
    return items


def _add_x_headers(
    table: HeaderTable, unit: str, counter: Counter, remaining: str, reset: int | None
) -> None:
    limit_key, limit_name, remaining_key, remaining_name, reset_key, reset_name = _x_names(unit)
    table[limit_key] = limit_name, counter.header_limit
    table[remaining_key] = remaining_name, remaining
    if reset is not None:
        table[reset_key] = reset_name, str(-(-reset // SECOND))


@lru_cache(maxsize=256)
def _x_names(unit: str) -> tuple[str, ...]:
    """Each of the three in lower case, and as it is sent. With no unit, they are for the tightest limit."""
    suffix = f"-{unit.replace('_', '-').title()}" if unit else ""
    spellings: list[str] = []
    for name in _X_NAMES:
        spellings += [(name + suffix).lower(), name + suffix]
    return tuple(spellings)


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


def _state(counter: Counter, remaining: str, wait: int | None, styles: Collection[str]) -> str:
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
