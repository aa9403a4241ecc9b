"""Policies from Python code: tasks, consumers, scripts."""

from datetime import datetime
from functools import lru_cache
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation

from . import models
from .conf import config
from .core.counters import RESET, Charge
from .core.decision import Decision
from .core.rules import Rule, charges_for, without_slots
from .http.bindings import checked_cost
from .http.closing import aclose, close
from .http.decorated import all_declarations, all_rules
from .http.guard import ledger_of
from .http.ledger import Entry, Ledger
from .http.refusals import refusal_status
from .policies import declared
from .policies.catalog import Catalog
from .policies.snapshot import Snapshot
from .policies.source import acatalog, announce, catalog
from .policies.storage import rows
from .policies.subjects import as_subject
from .runtime.engine import engine, store
from .stores.base import StoreError
from .usage import calendar

__all__ = [
    "Decision",
    "StoreError",
    "UnknownPolicy",
    "ahit",
    "assign_tier",
    "hit",
    "peek",
    "reset",
    "set_cost",
]


class UnknownPolicy(LookupError):
    pass


def hit(policy: str, subject: Any, cost: int = 1, tier: str | None = None) -> Decision:
    """Charge the subject. A shaper does not wait here: sleep for the decision's `delay`."""
    if not config().ENABLED:
        return Decision()
    ledger, charges = _open(catalog(), policy, subject, cost, tier)
    decision = ledger.accept(engine().decide(charges) if charges else Decision())
    close(ledger, 200 if decision.allowed else refusal_status(ledger))
    return decision


async def ahit(policy: str, subject: Any, cost: int = 1, tier: str | None = None) -> Decision:
    if not config().ENABLED:
        return Decision()
    known = await acatalog()
    try:
        ledger, charges = _open(known, policy, subject, cost, tier)
    except SynchronousOnlyOperation:  # A user whose groups are not known yet.
        ledger, charges = await sync_to_async(_open)(known, policy, subject, cost, tier)
    decision = ledger.accept(await engine().adecide(charges) if charges else Decision())
    await aclose(ledger, 200 if decision.allowed else refusal_status(ledger))
    return decision


def peek(policy: str, subject: Any, cost: int = 1, tier: str | None = None) -> Decision:
    """Whether `hit` would pass, and what remains now. Spends nothing."""
    if not config().ENABLED:
        return Decision()
    ledger, charges = _open(catalog(), policy, subject, cost, tier)
    return ledger.accept(engine().peek(charges))


def reset(policy: str, subject: Any) -> None:
    """Give the subject a fresh quota and lift any penalty. Raises StoreError if the store is down."""
    known, subject = catalog(), as_subject(subject)
    names = {policy, *(one.name for one in all_declarations() if one.group == policy)}
    rules = [rule for name, rule in all_rules(known.snapshot).items() if name in names]
    for rule in rules or [_rule(known, policy)]:
        charges = charges_for(without_slots(rule.every_counter(known.overrides(rule, subject))), subject, 0)
        store().run(RESET, charges)
        if any(charge.store_failed for charge in charges):
            raise StoreError("The store is down, so nothing was reset.")
        models.QuotaReset.objects.create(policy=rule.name, subject=subject, time=calendar.now())
    engine().forget_refusals()
    announce([subject])


def assign_tier(subject: Any, tier: str | None, until: datetime | None = None) -> None:
    """Replace the subject's assignment; a tier of None removes it."""
    subject = as_subject(subject)
    if tier is None:
        rows(models.TierAssignment).filter(subject=subject).delete()
    elif found := rows(models.Tier).filter(name=str(tier)).first():
        rows(models.TierAssignment).update_or_create(
            subject=subject, defaults={"tier": found, "until": until}
        )
    else:
        raise ValueError(f"There is no tier {tier!r}.")


def set_cost(request: Any, cost: int, policy: str | None = None) -> None:
    """Say what the request really cost, to one policy or to all. It is settled when the response ends."""
    cost = checked_cost(cost)
    if ledger := ledger_of(request):
        ledger.true_costs[policy] = cost


@lru_cache(maxsize=1)
def _all_rules(snapshot: Snapshot, revision: int) -> dict[str, Rule]:
    """Kept until a policy or a decorator changes, because finding them walks the URLconf."""
    return all_rules(snapshot)


def _rule(known: Catalog, name: str) -> Rule:
    if rule := known.snapshot.rules.get(name) or _all_rules(known.snapshot, declared.revision).get(name):
        return rule
    raise UnknownPolicy(f"There is no policy {name!r}.")


def _open(
    known: Catalog, policy: str, subject: Any, cost: int, tier: str | None
) -> tuple[Ledger, list[Charge]]:
    rule, subject, cost = _rule(known, policy), as_subject(subject), checked_cost(cost)
    if tier is not None and tier not in known.snapshot.tiers:
        raise ValueError(f"There is no tier {tier!r}.")
    if all(limit.in_flight for limit in rule.policy.limits):
        raise ValueError(f"Policy {policy!r} limits only concurrency, which needs a request with an end.")
    ledger = Ledger(None, known)
    if rule.policy.mode == "off":
        return ledger, []
    tier = tier or known.tier_outside_request(subject)[0]
    charges = ledger.add([Entry(rule, subject, tier, cost, known.access_of(subject))])
    return ledger, [charge for charge in charges if charge.counter.kind != "concurrency"]
