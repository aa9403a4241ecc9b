"""The rate limit headers."""

import math
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from django.conf import settings

from ..conf import config
from ..core.clock import SECOND
from ..core.counters import Charge, Counter
from ..core.decision import Decision, remaining
from ..runtime.process import per_process
from .ledger import Ledger

X_RATELIMIT = ("X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset")
DRAFT = ("RateLimit", "RateLimit-Policy")
_EXPOSE = "Access-Control-Expose-Headers"
_DIRECTIVE = re.compile(r"([\w-]+)(?:=\"?(\d+))?")


class _Style:
    def __init__(self) -> None:
        self.x_ratelimit = "x-ratelimit" in config().HEADERS
        self.draft = "draft-10" in config().HEADERS
        self.names = ("Retry-After", *X_RATELIMIT * self.x_ratelimit, *DRAFT * self.draft)
        # It gives responses a lifetime after ours has run.
        self.site_cache = "django.middleware.cache.UpdateCacheMiddleware" in (settings.MIDDLEWARE or ())


style = per_process(_Style)


def add_headers(ledger: Ledger, response: Any) -> None:
    headers, refusal = response.headers, ledger.refusal
    if refusal:
        headers["Cache-Control"] = "no-store"
        if refusal.retry_after is not None:
            headers["Retry-After"] = str(retry_seconds(refusal.retry_after))
        response._has_been_logged = True  # Or Django would log each 429 and email each 503.
        added = _describe_refusal(refusal, headers)
    elif _may_be_shared(ledger.request, response):
        return
    else:
        added = _describe_admission(ledger, headers)
    if (added or refusal) and "HTTP_ORIGIN" in ledger.request.META:
        headers[_EXPOSE] = ", ".join(filter(None, [headers.get(_EXPOSE), *style().names]))


def retry_seconds(wait: float) -> int:
    return max(1, math.ceil(wait))


def _is_shown(charge: Charge) -> bool:
    counter = charge.counter
    return not counter.shadow and counter.kind != "penalty" and charge.now > 0


def _describe_admission(ledger: Ledger, headers: Any) -> bool:
    counters, tightest, least = [], None, 0
    for entry in ledger.entries:
        for charge in entry.charges:
            if _is_shown(charge):
                counters.append(charge.counter)
                left = remaining(charge)
                if tightest is None or left < least:
                    tightest, least = charge, left
    if tightest is None:
        return False
    reset = tightest.counter.algorithm.reset_at(tightest)
    _write(headers, tuple(counters), tightest.counter, least, reset, -((tightest.now - reset) // SECOND))
    return True


def _describe_refusal(refusal: Decision, headers: Any) -> bool:
    tightest, wait = refusal.tightest, refusal.retry_after
    if tightest is None:
        return False
    counters = tuple([charge.counter for charge in refusal.charges if _is_shown(charge)])
    counter = tightest.counter
    if counter.kind == "penalty":
        counter = next(other for other in counters if other.group == counter.group)
    reset = None if wait is None else tightest.counter.algorithm.retry_at(tightest)
    _write(headers, counters, counter, refusal.remaining or 0, reset, retry_seconds(wait or 0))
    return True


def _write(
    headers: Any, counters: tuple[Counter, ...], tightest: Counter, left: int, reset: int | None, wait: int
) -> None:
    wanted = style()
    limit, name, policies = _fixed_text(counters, tightest)
    if wanted.x_ratelimit:
        headers["X-RateLimit-Limit"] = limit
        headers["X-RateLimit-Remaining"] = str(left)
        if reset is not None:
            headers["X-RateLimit-Reset"] = str(-(-reset // SECOND))
    if wanted.draft:
        headers["RateLimit"] = f"{name};r={left}" if reset is None else f"{name};r={left};t={wait}"
        headers["RateLimit-Policy"] = policies


@lru_cache(maxsize=4096)
def _fixed_text(counters: tuple[Counter, ...], tightest: Counter) -> tuple[str, str, str]:
    policies = {
        f"{_name(counter)};q={counter.amount};"
        + (
            'qu="concurrent-requests"' if counter.kind == "concurrency" else f"w={counter.period.seconds}"
        ): None
        for counter in counters
    }
    return str(max(0, tightest.room)), _name(tightest), ", ".join(policies)


def _name(counter: Counter) -> str:
    return f'"{quote(counter.label, safe=" :/[]<>")}"'


def _may_be_shared(request: Any, response: Any) -> bool:
    """A shared cache would show one caller's numbers to another."""
    headers = response.headers
    if "Cache-Control" not in headers and "Expires" not in headers and not style().site_cache:
        return False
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
