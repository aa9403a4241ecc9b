"""The rate limit headers."""

import math
import re

from django.http import HttpRequest, HttpResponseBase

from ..conf import config
from ..core.clock import SECOND
from ..core.counters import Counter, Reading
from ..core.decision import Decision, tightest_by_unit
from .request_permit import RequestPermit

_NAMES = {
    "x-ratelimit": ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"),
    "draft-10": ("RateLimit", "RateLimit-Policy"),
}
_EXPOSE = "Access-Control-Expose-Headers"
# Django's private mark of a request whose response a cache will give a lifetime, after we have seen it.
_WILL_BE_CACHED = "_cache_update_cache"
_DIRECTIVE = re.compile(r"([\w-]+)(?:=\"?(\d+))?")


def header_names() -> list[str]:
    names = ["Retry-After"]
    for style in dict.fromkeys(config().HEADERS):
        names += _NAMES[style]
    return names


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
        if "draft-10" in styles:
            is_alone = len(decision.readings) == 1
            item = f"{counter.header_name};r={decision.remaining}"
            table["ratelimit"] = "RateLimit", item if reset is None else f"{item};t={wait}"
            table["ratelimit-policy"] = (
                "RateLimit-Policy",
                counter.header_policy if is_alone else _policies(decision),
            )
    of_units: list[str] = []
    for reading in decision.readings if tightest is not None else ():
        if not reading.charge.counter.counts_requests:
            of_units = _add_units(decision, response)
            break
    if "HTTP_ORIGIN" in request.META:
        response[_EXPOSE] = ", ".join(filter(None, [response.get(_EXPOSE), *header_names(), *of_units]))


def _add_units(decision: Decision, response: HttpResponseBase) -> list[str]:
    """The tightest limit of each unit. Returns the names of the headers that it adds."""
    added: dict[str, str] = {}
    styles = config().HEADERS
    for unit, reading in tightest_by_unit(decision.readings).items():
        counter, suffix = reading.charge.counter, unit.replace("_", "-").title()
        reset = counter.algorithm.reset_at(reading)
        if "x-ratelimit" in styles:
            values = (counter.header_limit, reading.remaining, -(-reset // SECOND))
            added |= {
                f"{name}-{suffix}": str(one) for name, one in zip(_NAMES["x-ratelimit"], values, strict=True)
            }
        if "draft-10" in styles and decision.tightest and unit != decision.tightest.charge.counter.unit:
            wait = -((reading.now - reset) // SECOND)
            response["RateLimit"] += f", {counter.header_name};r={reading.remaining};t={wait}"
    for name, value in added.items():
        response[name] = value
    return list(added)


def _policies(decision: Decision) -> str:
    items: dict[str, None] = {}  # In order, and once each.
    for reading in decision.readings:
        if reading.now and reading.charge.counter.visible:
            items[reading.charge.counter.header_policy] = None
    return ", ".join(items)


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
