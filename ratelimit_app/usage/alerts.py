"""Sends quota_nearly_used and quota_used_up, each once in a period across all workers."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from django.dispatch import Signal

from .. import signals
from ..core import clock
from ..core.algorithms import FIXED_WINDOW, SLIDING_LOG
from ..core.counters import DECIDE, ENFORCED, Charge, Counter, Reading
from ..stores.failover import Failover

_MOST_REMEMBERED = 10_000


class Threshold(NamedTuple):
    """The percentage at which a signal is sent, and how the name of its own counter ends."""

    percent: int
    ending: str


THRESHOLDS = {
    signals.quota_nearly_used: Threshold(80, "warned"),
    signals.quota_used_up: Threshold(100, "spent"),
}


class QuotaAlerts:
    """The sender of the quota signals.

    Each signal has a limit of its own in the store: one a period, and one more after each grant.
    """

    def __init__(self, store: Failover) -> None:
        self._store = store
        self._quiet_until: dict[tuple[Signal, str, int], int] = {}  # It saves asking the store again.

    def due(self, readings: Iterable[Reading]) -> list[tuple[Signal, Reading]]:
        """Those that this process does not know to have been reported."""
        return [
            (signal, reading)
            for reading in readings
            for signal, threshold in THRESHOLDS.items()
            if signal.receivers
            and _has_reached(reading, threshold.percent)
            and self._quiet_until.get(_occasion(signal, reading), 0) <= reading.now
        ]

    def send_once(self, signal: Signal, reading: Reading) -> None:
        quota, subject = reading.charge.counter, reading.charge.subject
        algorithm = FIXED_WINDOW if quota.algorithm is FIXED_WINDOW else SLIDING_LOG
        name = f"{quota.name}:{THRESHOLDS[signal].ending}{quota.granted or ''}"
        once = replace(quota, algorithm=algorithm, name=name, amount=1, room=1)
        (claimed,) = self._store.run(DECIDE, [Charge(once, subject, 1, 1)])
        if len(self._quiet_until) >= _MOST_REMEMBERED:
            self._quiet_until = {}
        if claimed.now:
            self._quiet_until[_occasion(signal, reading)] = algorithm.reset_at(claimed)
        if claimed.taken:
            signal.send_robust(
                QuotaAlerts,
                policy=quota.policy.name,
                subject=subject,
                used=reading.used_after,
                amount=_allowance(quota),
                period=quota.span // clock.SECOND,
                unit=quota.unit,
            )


def _occasion(signal: Signal, reading: Reading) -> tuple[Signal, str, int]:
    return signal, reading.charge.key, reading.charge.counter.granted


def _allowance(counter: Counter) -> int:
    """What can be used before any overage."""
    return counter.amount + counter.granted if counter.is_quota else counter.room


def _has_reached(reading: Reading, percent: int) -> bool:
    counter = reading.charge.counter
    is_a_rate = counter.role == ENFORCED and counter.algorithm.counts_cost and not counter.algorithm.shapes
    is_shared = reading.taken and not reading.store_failed
    return is_a_rate and is_shared and reading.used_after * 100 >= max(1, _allowance(counter)) * percent
