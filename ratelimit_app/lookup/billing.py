"""Statements for one subject or for all: the ledger's periods, and those that it does not have."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import islice

from ..core import clock
from ..core.rates import DAY
from ..core.rules import Rule
from ..runtime.limiter import flush_log, limiter
from ..usage import calendar, released_logs, statements
from ..usage.ledger import Quota
from ..usage.statements import Period, Row, Statement
from .quotas import quotas_of

_CALENDAR_SLACK = 7 * DAY  # A span counts 30 days to the month.
_PAGE = 300


def usage(rule: Rule, subject: str, on: date | None) -> list[Statement]:
    if on and not 1971 < on.year < 9000:
        raise ValueError(f"There are no statements for the year {on.year}.")
    now = clock.now()
    is_today = on is None or on == calendar.local(now // clock.SECOND).date()
    moment = now if on is None or is_today else calendar.midnight(on) * clock.SECOND
    current = {counter.name: counter for counter in quotas_of(rule, subject)}
    flush_log()
    released_logs.copy_late_rows(limiter().catalog(), policy=rule.policy.record, subject=subject)
    limiter().restorer.bring_up([Quota.at(counter, subject, now) for counter in current.values()])
    periods: list[Period] = []
    unrecorded: list[Period] = []
    for name in dict.fromkeys([*current, *statements.counters_of(rule.policy.record)]):
        counter = current.get(name)
        row = _unused(Quota.at(counter, subject, now), now) if counter else None
        period = statements.period_of(rule.policy.record, name, subject, moment, row)
        if period is None and counter:
            unrecorded += _outside_the_ledger([Quota.at(counter, subject, moment)]).values()
        elif period:
            periods.append(period)
    # Today's quotas stand in for the past only where it has no record of its own in that unit.
    recorded_units = {period.unit for period in periods if period.counter not in current}
    periods += [period for period in unrecorded if period.used or period.unit not in recorded_units]
    return statements.statements_of(rule.policy.record, subject, moment, periods)


def everyones_usage(record: str, rule: Rule | None, moment: int) -> Iterator[tuple[str, Statement]]:
    """The statements of every subject that used a quota. `rule` is None for a policy that was deleted."""
    released_logs.copy_late_rows(limiter().catalog(), policy=record)
    periods = statements.recorded_periods(record, moment)
    spans = [counter.span for counter in rule.every_counter() if counter.is_quota] if rule else []
    if rule and spans:
        since = (moment - max(spans)) // clock.SECOND - _CALENDAR_SLACK
        unrecorded = (
            Quota.at(counter, subject, moment)
            for subject in released_logs.subjects_since(record, since)
            for counter in quotas_of(rule, subject)
            if all(period.counter != counter.name for period in periods.get(subject, ()))
        )
        while page := list(islice(unrecorded, _PAGE)):
            for quota, period in _outside_the_ledger(page).items():
                if period.used:
                    periods[quota.subject].append(period)
    return statements.all_statements(record, moment, periods)


def _unused(quota: Quota, now: int) -> Row:
    return Row(
        start=quota.start,
        end=quota.end,
        included=quota.counter.amount,
        first_use=now,
        last_use=now,
        last_charge=0,
        used=0,
        day=quota.start,
    )


def _outside_the_ledger(quotas: Sequence[Quota]) -> dict[Quota, Period]:
    """Periods that had no use, or that only release 1.0.0 logged, on today's terms."""
    periods = {}
    for quota, used in released_logs.only_logged(quotas, limiter().catalog()).items():
        periods[quota] = Period(
            unit=quota.counter.unit,
            start=quota.start,
            end=quota.end,
            included=quota.counter.amount,
            used=used,
            full_length=quota.end - quota.start,
            counter=quota.counter.name,
            first_use=quota.end,
        )
    return periods
