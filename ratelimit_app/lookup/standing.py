"""Where a subject stands: its live counters, read without spending anything."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from django.db import DatabaseError

from ..core import clock
from ..core.charges import charges_for
from ..core.clock import SECOND
from ..core.counters import ENFORCED, PEEK, SHADOW, Call, Reading
from ..core.limits import ANY_OVERAGE, Limit
from ..core.rules import Claim, Rule
from ..policies.catalog import Catalog
from ..runtime.limiter import limiter
from ..usage import calendar
from ..usage.ledger import Quota


@dataclass(frozen=True)
class Gauge:
    """How much of one limit is used."""

    limit: Limit
    counter: str  # Its name, by which it is reset.
    is_overridden: bool
    capacity: int  # With no end to its overage, what is included and granted.
    used: int
    remaining: int | None  # None if it has no end.
    granted: int
    period: tuple[date, date] | None  # Of a quota.
    reset: int | None  # Unix seconds; None while nothing is used.


@dataclass(frozen=True)
class Standing:
    """One subject's gauges under one policy."""

    rule: Rule
    subject: str
    tier: str
    gauges: list[Gauge]
    penalty_until: int | None
    store_failed: bool
    is_overridden: bool

    @property
    def is_refusing(self) -> bool:
        is_spent = any(gauge.used and gauge.remaining == 0 for gauge in self.gauges)
        return not self.rule.is_shadow and (is_spent or bool(self.penalty_until))


def standings(catalog: Catalog, claims: Sequence[Claim]) -> list[Standing]:
    """The counters are shown even for a subject that an entry exempts or denies."""
    calls = []
    for claim in claims:
        counters = catalog.counters(claim.rule, claim.subject, claim.tier)
        calls.append(Call(PEEK, charges_for(counters, claim.subject, 0)))
    _restore_quotas(calls)
    answers = limiter().store.run_many(calls)
    return [_standing(catalog, claim, readings) for claim, readings in zip(claims, answers, strict=True)]


def _restore_quotas(calls: Sequence[Call]) -> None:
    """Or the first look after the store has lost its data would show nothing used."""
    charges = [charge for call in calls for charge in call.charges if charge.counter.is_quota]
    if charges and limiter().log_probe.answers():
        with suppress(DatabaseError):
            limiter().restorer.bring_up([Quota.at(one.counter, one.subject, clock.now()) for one in charges])


def _standing(catalog: Catalog, claim: Claim, readings: list[Reading]) -> Standing:
    gauges, penalty_until = [], None
    overridden = {(limit.period, limit.unit) for limit in catalog.overrides(claim.rule, claim.subject)}
    for reading in readings:
        counter = reading.charge.counter
        if counter.limit is None:
            penalty_until = _reset(reading)
        elif counter.role in (ENFORCED, SHADOW):
            gauges.append(_gauge(reading, counter.limit, (counter.limit.period, counter.unit) in overridden))
    store_failed = any(reading.store_failed for reading in readings)
    return Standing(
        claim.rule, claim.subject, claim.tier, gauges, penalty_until, store_failed, bool(overridden)
    )


def _gauge(reading: Reading, limit: Limit, is_overridden: bool) -> Gauge:
    counter, period = reading.charge.counter, None
    has_end = limit.overage != ANY_OVERAGE
    if counter.is_quota:
        start, end = counter.windows.holding(reading.now or clock.now())
        period = calendar.local(start // SECOND).date(), calendar.local(end // SECOND).date()
    return Gauge(
        limit=limit,
        counter=counter.name,
        is_overridden=is_overridden,
        capacity=max(0, counter.room) if has_end else counter.amount + counter.granted,
        used=reading.used,
        remaining=reading.remaining if has_end else None,
        granted=counter.granted,
        period=period,
        reset=_reset(reading),
    )


def _reset(reading: Reading) -> int | None:
    counter = reading.charge.counter
    if not reading.used or counter.room < 0 or counter.algorithm.holds_slot:
        return None
    return -(-counter.algorithm.reset_at(reading) // SECOND)  # Rounded up.
