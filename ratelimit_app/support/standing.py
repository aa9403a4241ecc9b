"""Where a subject stands: its live counters, read without spending anything."""

from dataclasses import dataclass

from ..core.clock import SECOND
from ..core.counters import PEEK, Charge
from ..core.decision import remaining
from ..core.limits import Limit
from ..core.rules import Rule, charges_for
from ..policies.catalog import Catalog
from ..runtime.engine import store


@dataclass(frozen=True)
class Gauge:
    limit: Limit
    capacity: int
    used: int
    remaining: int
    reset: int | None  # Unix seconds; None while nothing is used.


@dataclass(frozen=True)
class Standing:
    rule: Rule
    subject: str
    tier: str
    gauges: list[Gauge]
    penalty_until: int | None
    store_failed: bool


def standings(catalog: Catalog, claims: list[tuple[Rule, str, str]]) -> list[Standing]:
    """For each rule, subject and tier."""
    calls = [(PEEK, charges_for(catalog.counters(*claim), claim[1], 0)) for claim in claims]
    store().run_many(calls)
    found = []
    for (rule, subject, tier), (_, charges) in zip(claims, calls, strict=True):
        limits = rule.limits(tier, catalog.overrides(rule, subject))
        gauges = [
            Gauge(limit, max(0, charge.room), charge.used, remaining(charge), _reset(charge))
            for limit, charge in zip(limits, charges, strict=False)
        ]
        penalty = next((_reset(charge) for charge in charges if charge.counter.kind == "penalty"), None)
        found.append(
            Standing(rule, subject, tier, gauges, penalty, any(charge.store_failed for charge in charges))
        )
    return found


def _reset(charge: Charge) -> int | None:
    if not charge.used or charge.room < 0 or charge.counter.kind == "concurrency":
        return None
    return -(-charge.counter.algorithm.reset_at(charge) // SECOND)
