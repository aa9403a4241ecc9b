"""Prometheus counters, when prometheus-client is installed."""

import threading
from collections import Counter
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..core.error_log import log_error
from ..models.usage import Outcome
from . import notices
from .rows import Tally

if TYPE_CHECKING:
    from prometheus_client import Counter as Metric

available = find_spec("prometheus_client") is not None
_registering = threading.Lock()  # A name can be registered only once.


@cache
def _counters() -> "dict[str, Metric]":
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
    if not available:
        return
    totals: Counter[tuple[str, str, int, bool]] = Counter()
    for event, (requests, _wait) in tally.items():
        if not event.is_request:
            continue
        for verdict in event.verdicts:
            totals[verdict.policy, verdict.tier, verdict.outcome, verdict.store_failed] += int(requests)
    for (policy, tier, outcome, failed), total in totals.items():
        add("requests", total, policy, tier, Outcome(outcome).name.lower())
        if failed:
            add("unshared", total, policy)


def add(name: str, total: int, *labels: str) -> None:
    try:
        with _registering:
            metric = _counters().get(name) if available else None
        if metric and labels:
            metric.labels(*labels).inc(total)
        elif metric:
            metric.inc(total)
    except Exception as error:  # Such as a missing PROMETHEUS_MULTIPROC_DIR, which must not stop the log.
        log_error("%s could not be updated: %s", "Metrics", error)
