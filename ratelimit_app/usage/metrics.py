"""Prometheus counters, when prometheus-client is installed."""

from collections import Counter
from functools import cache
from importlib.util import find_spec
from typing import Any

from ..models.usage import Outcome
from . import notices
from .rows import Tally

available = find_spec("prometheus_client") is not None


@cache
def _counters() -> dict[str, Any]:
    from prometheus_client import Counter as Metric

    return {
        "requests": Metric(
            "ratelimit_requests", "Requests that each policy covered.", ["policy", "tier", "outcome"]
        ),
        "unshared": Metric("ratelimit_fallback_requests", "Requests decided without the store.", ["policy"]),
        "outages": Metric("ratelimit_store_outages", "Times that a worker found the store down."),
        notices.DROPPED: Metric("ratelimit_log_dropped", "Requests left out of the log."),
    }


def count(tally: Tally) -> None:
    if not available or not tally:
        return
    totals: Counter[tuple[str, str, int, bool]] = Counter()
    for event, (requests, _) in tally.items():
        for outcome, _, _, policy, _, tier, failed in event[5]:
            totals[policy, tier, outcome, failed] += int(requests)
    for (policy, tier, outcome, failed), total in totals.items():
        _counters()["requests"].labels(policy, tier, Outcome(outcome).name.lower()).inc(total)
        if failed:
            _counters()["unshared"].labels(policy).inc(total)


def count_notice(kind: str, total: int) -> None:
    if available and kind == notices.DROPPED:
        _counters()[kind].inc(total)


def count_outage() -> None:
    if available:
        _counters()["outages"].inc()
