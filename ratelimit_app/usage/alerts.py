"""Sends quota_nearly_used, once in a period across all workers."""

from collections.abc import Iterable
from dataclasses import replace

from .. import signals
from ..core.algorithms import ALGORITHMS
from ..core.counters import DECIDE, Charge
from ..runtime.engine import store


def crossings(charges: Iterable[Charge]) -> list[Charge]:
    """The charges that took a quota to 80% or more."""
    return [
        charge
        for charge in charges
        if charge.taken
        and charge.reading[1] * 5 < charge.counter.room * 4 <= charge.used * 5
        and charge.counter.kind not in ("leaky_bucket", "concurrency")
        and not charge.counter.shadow
        and not charge.store_failed
    ]


def warn_once(charge: Charge) -> None:
    # Refunds and sliding windows let a subject cross again, so the warning has a limit of its own.
    quota = charge.counter
    kind = "fixed_window" if quota.kind == "fixed_window" else "sliding_log"
    once = replace(
        quota, kind=kind, algorithm=ALGORITHMS[kind], name=f"{quota.name}:warned", amount=1, room=1
    )
    store().run(DECIDE, [claim := Charge(once, charge.subject, 1, 1)])
    if claim.taken:
        signals.quota_nearly_used.send_robust(
            Charge,
            policy=quota.policy.name,
            subject=charge.subject,
            used=charge.used,
            amount=quota.room,
            period=quota.period.seconds,
        )
