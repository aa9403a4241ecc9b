"""Sends quota_nearly_used, once in a period across all workers."""

from collections.abc import Iterable
from dataclasses import replace

from .. import signals
from ..core import clock
from ..core.algorithms import FIXED_WINDOW, SLIDING_LOG
from ..core.counters import DECIDE, Charge, Reading
from ..stores.failover import Failover

_MOST_REMEMBERED = 10_000


class QuotaAlerts:
    """The warning has a limit of its own in the store: one a period."""

    def __init__(self, store: Failover) -> None:
        self._store = store
        self._quiet_until: dict[str, int] = {}  # By counter key; it saves asking the store again.

    def due(self, readings: Iterable[Reading]) -> list[Reading]:
        """Those at 80% of their limit or more, which this process does not know to have been reported."""
        return [
            reading
            for reading in readings
            if _is_nearly_used(reading) and self._quiet_until.get(reading.charge.key, 0) <= reading.now
        ]

    def send_once(self, reading: Reading) -> None:
        quota, subject = reading.charge.counter, reading.charge.subject
        algorithm = FIXED_WINDOW if quota.algorithm is FIXED_WINDOW else SLIDING_LOG
        warning = replace(quota, algorithm=algorithm, name=f"{quota.name}:warned", amount=1, room=1)
        (claimed,) = self._store.run(DECIDE, [Charge(warning, subject, 1, 1)])
        if len(self._quiet_until) >= _MOST_REMEMBERED:
            self._quiet_until = {}
        if claimed.now:
            self._quiet_until[reading.charge.key] = algorithm.reset_at(claimed)
        if claimed.taken:
            signals.quota_nearly_used.send_robust(
                QuotaAlerts,
                policy=quota.policy.name,
                subject=subject,
                used=reading.used_after,
                amount=quota.room,
                period=quota.span // clock.SECOND,
            )


def _is_nearly_used(reading: Reading) -> bool:
    counter = reading.charge.counter
    is_a_quota = counter.visible and counter.algorithm.counts_cost and not counter.algorithm.shapes
    is_shared = reading.taken and not reading.store_failed
    return is_a_quota and is_shared and reading.used_after * 5 >= counter.room * 4
