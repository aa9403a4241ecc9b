"""The rate limit headers."""

import math
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from django.conf import settings

from ..conf import config
from ..core.clock import SECOND
from ..core.counters import Counter
from ..core.decision import Decision
from ..runtime.process import per_process
from .ledger import Ledger

X_RATELIMIT = ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")
DRAFT = ("RateLimit", "RateLimit-Policy")
_EXPOSE = "Access-Control-Expose-Headers"
_DIRECTIVE = re.compile(r"([\w-]+)(?:=\"?(\d+))?")
_Header = tuple[str, str]
# The counters to list, the tightest, what remains of it, when it resets, and the seconds until then.
_Numbers = tuple[tuple[Counter, ...], Counter, int, int | None, int]


class _Style:
    def __init__(self) -> None:
        self.x_ratelimit = "x-ratelimit" in config().HEADERS
        self.draft = "draft-10" in config().HEADERS
        self.names = ("Retry-After", *X_RATELIMIT * self.x_ratelimit, *DRAFT * self.draft)
        # It gives responses a lifetime after ours has run.
        self.site_cache = "django.middleware.cache.UpdateCacheMiddleware" in (settings.MIDDLEWARE or ())


style = per_process(_Style)


def add_headers(ledger: Ledger, response: Any) -> None:
    # Straight into Django's table: its checks, which our ASCII does not need, cost a tenth of our time.
    table, refusal, wanted = response.headers._store, ledger.refusal, style()
    if refusal:
        table["cache-control"] = "Cache-Control", "no-store"
        if refusal.retry_after is not None:
            table["retry-after"] = "Retry-After", str(retry_seconds(refusal.retry_after))
        response._has_been_logged = True  # Or Django would log each 429 and email each 503.
        numbers = _of_refusal(refusal)
    elif ("cache-control" in table or "expires" in table or wanted.site_cache) and _may_be_shared(
        ledger.request, response
    ):
        return
    else:
        numbers = _of_admission(ledger)
    if numbers:
        counters, tightest, left, reset, wait = numbers
        limit, name, policies = _fixed_text(counters, tightest)
        if wanted.x_ratelimit:
            table["x-ratelimit-limit"] = limit
            table["x-ratelimit-remaining"] = "X-RateLimit-Remaining", str(left)
            if reset is not None:
                table["x-ratelimit-reset"] = "X-RateLimit-Reset", str(-(-reset // SECOND))
        if wanted.draft:
            table["ratelimit"] = (
                "RateLimit",
                f"{name};r={left}" if reset is None else f"{name};r={left};t={wait}",
            )
            table["ratelimit-policy"] = policies
    if "HTTP_ORIGIN" in ledger.request.META and (numbers or refusal):
        response[_EXPOSE] = ", ".join(filter(None, [response.get(_EXPOSE), *wanted.names]))


def retry_seconds(wait: float) -> int:
    return max(1, math.ceil(wait))


def _of_admission(ledger: Ledger) -> _Numbers | None:
    counters: tuple[Counter, ...] = ()
    tightest, least = None, 0
    for entry in ledger.entries:
        for charge in entry.charges:
            counter = charge.counter
            if charge.now and counter.visible:
                counters += (counter,)
                left = counter.room - charge.used
                if tightest is None or left < least:
                    tightest, least = charge, left
    if tightest is None:
        return None
    reset = tightest.counter.algorithm.reset_at(tightest)
    return counters, tightest.counter, least if least > 0 else 0, reset, -((tightest.now - reset) // SECOND)


def _of_refusal(refusal: Decision) -> _Numbers | None:
    tightest, wait = refusal.tightest, refusal.retry_after
    if tightest is None:
        return None
    counters = tuple([charge.counter for charge in refusal.charges if charge.now and charge.counter.visible])
    counter = tightest.counter
    if counter.kind == "penalty":
        counter = next((other for other in counters if other.group == counter.group), counter)
    reset = None if wait is None else tightest.counter.algorithm.retry_at(tightest)
    return counters, counter, refusal.remaining or 0, reset, retry_seconds(wait or 0)


@lru_cache(maxsize=4096)
def _fixed_text(counters: tuple[Counter, ...], tightest: Counter) -> tuple[_Header, str, _Header]:
    policies = {
        f"{_name(counter)};q={counter.amount};"
        + (
            'qu="concurrent-requests"' if counter.kind == "concurrency" else f"w={counter.period.seconds}"
        ): None
        for counter in counters
    }
    limit = str(max(0, tightest.room))
    return ("X-RateLimit-Limit", limit), _name(tightest), ("RateLimit-Policy", ", ".join(policies))


def _name(counter: Counter) -> str:
    return f'"{quote(counter.label, safe=" :/[]<>")}"'


def _may_be_shared(request: Any, response: Any) -> bool:
    """A shared cache would show one caller's numbers to another."""
    headers = response.headers
    directives = dict(_DIRECTIVE.findall(headers.get("Cache-Control", "").lower()))
    if "public" in directives:
        return True
    if "private" in directives or "no-store" in directives:
        return False
    lifetimes = [directives[name] for name in ("max-age", "s-maxage") if name in directives]
    if lifetimes:
        return any(lifetime.strip("0") for lifetime in lifetimes)
    cached_by_site = style().site_cache and getattr(request, "_cache_update_cache", False)
    return "Expires" in headers or (cached_by_site and response.status_code in (200, 304))
