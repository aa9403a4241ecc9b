"""Changes to one subject's quotas: grants, usage that has already happened, and a new renewal date."""

from collections.abc import Sequence
from functools import partial

from django.db import IntegrityError, connections, transaction

from .. import models
from ..conf import config
from ..core import clock
from ..core.costs import REQUESTS, amount_of
from ..core.counters import SETTLE, Charge, Counter, Reading, refunds
from ..core.digests import digest
from ..core.policy import NO_STATUS
from ..core.rules import Claim, Rule, longest_quotas
from ..core.verdicts import ALLOWED, Verdict
from ..models.usage import usage_database
from ..policies.rows import policy_database, rows
from ..runtime.limiter import flush_log, limiter
from ..usage import calendar, ledger
from ..usage.batches import Batch
from ..usage.ledger import Quota, Sums
from ..usage.rows import Event
from .subjects import tier_and_reason

# These subjects take their user's tier.
_SHARED_KINDS = ("header:", "get:", "post:", "url:", "key:", "ip:", "network:")


def quotas_of(rule: Rule, subject: str) -> list[Counter]:
    """Those that it has now, whether or not an entry exempts it."""
    catalog = limiter().catalog()
    tier = catalog.tier_of(subject, limiter().accounts.caller_behind(catalog, subject)).name
    if subject.startswith(_SHARED_KINDS):
        tier, _reason = tier_and_reason(subject)
    return [counter for counter in catalog.counters(rule, subject, tier) if counter.is_quota]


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
            sums.cost, sums.time = reading.charge.cost, limiter().recorder.time_after_all_uses()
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
