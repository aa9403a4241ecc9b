"""One subject's quotas: its statements, grants, usage that has already happened, and a new renewal date."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from itertools import islice

from django.db import IntegrityError, connections, transaction

from .. import models
from ..conf import config
from ..core import clock
from ..core.costs import REQUESTS, amount_of
from ..core.counters import SETTLE, Charge, Counter, Reading, refunds
from ..core.digests import digest
from ..core.policy import NO_STATUS
from ..core.rates import DAY
from ..core.rules import Claim, Rule, longest_quotas
from ..core.verdicts import ALLOWED, Verdict
from ..models.usage import usage_database
from ..policies.rows import policy_database, rows
from ..runtime.limiter import flush_log, limiter
from ..usage import calendar, ledger, released_logs, statements
from ..usage.batches import Batch
from ..usage.ledger import Quota, Sums
from ..usage.rows import Event
from ..usage.statements import Period, Row, Statement
from .subjects import tier_and_reason

# These subjects take their user's tier.
_SHARED_KINDS = ("header:", "get:", "post:", "url:", "key:", "ip:", "network:")
_CALENDAR_SLACK = 7 * DAY  # A span counts 30 days to the month.
_PAGE = 300


def quotas_of(rule: Rule, subject: str) -> list[Counter]:
    """Those that it has now, whether or not an entry exempts it."""
    catalog = limiter().catalog()
    tier = catalog.tier_of(subject, limiter().accounts.caller_behind(catalog, subject)).name
    if subject.startswith(_SHARED_KINDS):
        tier, _reason = tier_and_reason(subject)
    return [counter for counter in catalog.counters(rule, subject, tier) if counter.is_quota]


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


def grant(
    rule: Rule, subject: str, amount: int, unit: str, key: object, note: str = "", who: str = ""
) -> bool:
    """Returns whether the key was new. Raises ValueError if there is no quota to add to."""
    record, now = rule.policy.record, clock.now()
    receipt = _receipt(record, subject, key)
    if receipt and rows(models.Grant).filter(receipt=receipt).exists():
        return False
    counter = longest_quotas(quotas_of(rule, subject)).get(unit)
    if counter is None:
        raise ValueError(f"Under {rule.name!r}, that subject has no quota of {unit} to add to.")
    quota = Quota.at(counter, subject, now)
    try:
        with transaction.atomic(policy_database()):
            rows(models.Grant).create(
                policy=record,
                subject=subject,
                unit=unit,
                amount=amount,
                counter=counter.name,
                time=now,
                end=quota.end,
                receipt=receipt,
                note=note,
                who=who[:200],
            )
    except IntegrityError:
        return False
    _mark_periods([quota])
    return True


def record(claims: Sequence[Claim], key: object) -> bool:
    """Returns whether the key was new. The database has it when this returns, whatever the store does."""
    process, database = limiter(), connections[usage_database()]
    charges = [
        Charge(counter, claim.subject, cost, counter.room, mark=clock.now())
        for claim in claims
        for counter in claim.counters
        if counter.algorithm.counts_cost and (cost := amount_of(claim.cost, counter.unit))
    ]
    # The store is charged before the ledger shows it, or a worker could restore the same usage as well.
    readings: Sequence[Reading] = ()
    may_roll_back = process.has_threads and database.in_atomic_block
    try:
        with transaction.atomic(database.alias):
            if receipt := claims and _receipt(claims[0].rule.policy.record, claims[0].subject, key):
                models.Receipt.objects.create(id=receipt, time=calendar.now())
            readings = [Reading(charge) for charge in charges] if may_roll_back else _settle(charges)
            _batch(claims, readings).write(is_first=True)
    except Exception as error:
        if isinstance(error, IntegrityError) and not readings:
            return False
        _settle(refunds(readings))  # Or a retry would be charged twice.
        raise
    if may_roll_back:
        transaction.on_commit(lambda: process.journal.alert(_settle(charges)), database.alias, robust=True)
    else:
        process.journal.alert(readings)
    return True


def follow_renewal(subject: str) -> None:
    """Once the new date has been committed, so that the catalog has it."""
    if limiter().has_threads:
        transaction.on_commit(partial(limiter().follow_renewal, subject), policy_database(), robust=True)
    else:
        limiter().follow_renewal(subject)


def _settle(charges: Sequence[Charge]) -> list[Reading]:
    return limiter().store.run(SETTLE, charges) if charges else []


def _batch(claims: Sequence[Claim], readings: Sequence[Reading]) -> Batch:
    batch, tiers = Batch(), limiter().catalog().snapshot.saved.tier_records
    for reading in readings:
        if reading.charge.counter.is_quota:
            sums = batch.entries[ledger.entry_of(reading, clock.now())] = Sums(reading.used)
            sums.cost, sums.time = reading.charge.cost, limiter().recorder.next_time(clock.now())
    verdicts = []
    for claim in claims:
        requests = amount_of(claim.cost, REQUESTS)
        units = tuple((unit, paid, paid) for unit in claim.units if (paid := amount_of(claim.cost, unit)))
        policy, tier = claim.rule.logged_as, tiers.to_recorded(claim.tier)
        verdicts.append(Verdict(ALLOWED, requests, requests, policy, claim.subject, tier, False, units))
    if verdicts and config().LOG == "all":
        batch.tally[Event(calendar.now(), "", "api.record", "", NO_STATUS, tuple(verdicts))] = [1, 0]
    return batch


def _receipt(record: str, subject: str, key: object) -> str | None:
    if key is None:
        return None
    if not str(key).strip():
        raise ValueError("An idempotency key cannot be empty.")
    return digest(repr((record, subject, str(key))))


def _mark_periods(quotas: Sequence[Quota]) -> None:
    """So that the period has a statement, even if nothing is used in it."""
    limiter().recorder.post(ledger.markers(quotas))
    if not limiter().has_threads:
        flush_log()
