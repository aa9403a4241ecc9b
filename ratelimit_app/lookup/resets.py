"""Giving a subject fresh counters."""

from collections.abc import Sequence

from .. import models
from ..core.charges import charges_for
from ..core.clock import SECOND
from ..core.counters import PEEK, RESET, Counter
from ..core.rules import Rule, without_slots
from ..runtime.limiter import limiter
from ..stores.base import StoreError


def counters_of(rule: Rule, subject: str, only: str = "") -> list[Counter]:
    """With `only`, the counter of that name, and the penalty, which would keep the subject out anyway."""
    overrides = limiter().catalog().overrides(rule, subject)
    counters = [
        one for each in (rule, rule.trial) if each for one in without_slots(each.every_counter(overrides))
    ]
    if not only:
        return counters
    named = [one for one in counters if f"{one.name}:".startswith(f"{only}:")]
    return named and named + [one for one in counters if one.algorithm.is_penalty and one not in named]


def reset_counters(counters: Sequence[Counter], subject: str) -> None:
    """Raises StoreError. Its time is noted first, so that no worker takes the empty counters for a loss."""
    process = limiter()
    charges = charges_for(counters, subject, 0)
    quotas = [counter for counter in counters if counter.is_quota and process.keeps_ledger()]

    def run(operation: int) -> int:
        readings = process.store.run(operation, charges)
        if any(reading.store_failed for reading in readings):
            raise StoreError("The store is down, so nothing was reset.")
        return readings[0].now

    if not charges:
        return
    for quota in quotas:
        process.restorer.note_reset(quota, subject, run(PEEK))
    second, microsecond = divmod(run(RESET), SECOND)
    for quota in quotas:
        process.recorder.note_reset(
            models.QuotaReset(
                policy=quota.policy.record,
                counter=quota.name,
                subject=subject,
                time=second,
                microsecond=microsecond,
            )
        )
    if quotas and process.log_probe.answers():
        process.recorder.flush()
    process.engine.refusals.forget(subject)
    process.source.announce([subject])
