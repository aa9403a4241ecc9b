"""Giving a subject fresh counters."""

from collections.abc import Sequence
from datetime import date

from .. import models
from ..core.charges import charges_for
from ..core.clock import SECOND
from ..core.counters import PEEK, RESET, Counter, Reading
from ..core.rules import Rule, without_slots
from ..runtime.limiter import limiter
from ..stores.base import StoreError
from ..usage.ledger import Posting, entry_of, rows_of


def counters_of(rule: Rule, subject: str, only: str = "") -> list[Counter]:
    """With `only`, the counter of that name, and the penalty, which would keep the subject out anyway."""
    terms = limiter().catalog().terms(rule, subject, "")
    # A count under another renewal date would otherwise come back with that date.
    days = [date(2000, 1, day) for day in range(1, 32)] if rule.months or terms.overrides else []
    choices = [terms, *(terms.replace(renews=day) for day in days)]
    by_suffix: dict[str, Counter] = {}
    for real_or_trial in (rule, rule.trial) if rule.trial else (rule,):
        for choice in choices:
            for counter in real_or_trial.every_counter(choice):
                by_suffix[counter.key_suffix] = counter
    counters = without_slots(by_suffix.values())
    if not only:
        return counters
    named = [counter for counter in counters if f"{counter.name}:".startswith(f"{only}:")]
    if not named:
        return []
    return named + [counter for counter in counters if counter.algorithm.is_penalty and counter not in named]


def reset_counters(counters: Sequence[Counter], subject: str) -> None:
    """Raises StoreError. Its time is noted first, so that no worker takes the empty counters for a loss."""
    process = limiter()
    charges = charges_for(counters, subject, 0)
    quotas = list({counter.name: counter for counter in counters if counter.is_quota}.values())

    def run(operation: int) -> list[Reading]:
        readings = process.store.run(operation, charges)
        if any(reading.store_failed for reading in readings):
            raise StoreError("The store is down, so nothing was reset.")
        return readings

    if not charges:
        return
    for quota in quotas:
        process.restorer.note_reset(quota, subject, run(PEEK)[0].now)
    cleared = run(RESET)
    second, microsecond = divmod(cleared[0].now, SECOND)
    _cancel_counts_of_this_instant(cleared)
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


def _cancel_counts_of_this_instant(cleared: Sequence[Reading]) -> None:
    """A reset voids the counts that began before it. On a test's clock, one can begin at the same time."""
    for reading in cleared:
        if not reading.charge.counter.is_quota or not reading.used:
            continue
        _end, began = reading.details
        if began == reading.now:
            limiter().recorder.flush()
            entry = entry_of(reading, reading.now)
            if used := rows_of([entry.quota])[entry.quota].get(entry.began):
                limiter().recorder.post([Posting(entry, -used, 0)])
