"""A policy made ready to enforce: which counters a subject gets, and the charges for a request."""

import itertools
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import tzinfo

from .algorithms import ALGORITHMS
from .algorithms.concurrency import LEASE_SECONDS
from .clock import SECOND
from .counters import Charge, Counter
from .limits import MAX_LOG, Limit, longest_queue
from .policy import Policy
from .rates import DAY, Period, Rate, parse_period

_groups = itertools.count()
_tickets = random.SystemRandom()  # Not the shared generator, which a host project may seed.
_MAX_PLANS = 1000


class Rule:
    def __init__(self, policy: Policy, zone: tzinfo) -> None:
        self.policy = policy
        self.name = policy.name
        self.zone = zone
        self.tiers = frozenset(limit.tier for limit in policy.limits if limit.tier)
        self._group = next(_groups)
        self._plans: dict[object, tuple[Counter, ...]] = {}

    def limits(self, tier: str, overrides: Sequence[Limit] = ()) -> list[Limit]:
        """The limits that apply, each with its algorithm named."""
        tier = tier if tier in self.tiers else ""
        limits = [self.named(limit) for limit in self.policy.limits if limit.tier == tier]
        for override in sorted(overrides, key=lambda limit: not limit.unlimited):
            replaced = [limit for limit in limits if _replaces(override, limit)]
            limits = [limit for limit in limits if limit not in replaced]
            limits.append(self.named(_inheriting(override, replaced)))
        return [limit for limit in limits if not limit.unlimited]

    def counters(self, tier: str, overrides: tuple[Limit, ...] = ()) -> tuple[Counter, ...]:
        plan = (tier, overrides) if overrides else tier
        counters = self._plans.get(plan)
        if counters is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            counters = self._plans[plan] = tuple(self._build(self.limits(tier, overrides)))
        return counters

    def every_counter(self, overrides: tuple[Limit, ...] = ()) -> list[Counter]:
        """One for each state that a subject can have, whatever its tier has been."""
        plans = (self.counters(tier, extra) for tier in ("", *self.tiers) for extra in ((), overrides))
        return list({counter.name: counter for plan in plans for counter in plan}.values())

    def named(self, limit: Limit) -> Limit:
        if limit.algorithm or not limit.rate:
            return limit
        period = limit.rate.period
        if period.seconds >= DAY:
            return replace(limit, algorithm="fixed_window")
        rates = (other.rate for other in (limit, *self.policy.limits))
        large = any(rate and rate.period == period and rate.amount > MAX_LOG for rate in rates)
        return replace(limit, algorithm="sliding_counter" if large else "sliding_log")

    def _build(self, limits: list[Limit]) -> Iterable[Counter]:
        periods = [limit.period for limit in limits]
        for limit in limits:
            period = limit.period or Period(LEASE_SECONDS)
            amount = limit.rate.amount if limit.rate else limit.in_flight or 0
            label = [self.name]
            if len(limits) > 1 and limit.rate:
                label.append(period.code)
            if len(limits) > 1 and (not limit.rate or periods.count(period) > 1):
                label.append(limit.algorithm)
            yield self.counter(limit.algorithm, period, amount, limit.burst or amount or -1, "-".join(label))
        if self.policy.penalty and limits:
            yield self.counter("penalty", parse_period(self.policy.penalty, "penalty"), 1, 1, self.name)

    def counter(self, kind: str, period: Period, amount: int, room: int, label: str) -> Counter:
        periodic = kind not in ("concurrency", "penalty")
        return Counter(
            policy=self.policy,
            kind=kind,
            algorithm=ALGORITHMS[kind],
            period=period,
            zone=self.zone,
            amount=amount,
            span=period.seconds * SECOND,
            room=room,
            name=f"{self.name}:{kind}:{period.code if periodic else ''}",
            label=label,
            group=self._group,
            shadow=self.policy.mode == "shadow",
            visible=self.policy.mode != "shadow" and kind != "penalty",
            on_calendar=kind == "fixed_window" and period.follows_calendar,
            steady=kind == "penalty" or (periodic and not self.policy.count),
        )


def without_slots(counters: Iterable[Counter]) -> list[Counter]:
    """For where no request is running, to take a slot and return it."""
    return [counter for counter in counters if counter.kind != "concurrency"]


def charges_for(counters: Iterable[Counter], subject: str, cost: int) -> list[Charge]:
    charges = []
    for counter in counters:
        if counter.kind == "concurrency":
            charges.append(Charge(counter, subject, 1, counter.room, _tickets.getrandbits(52) + 1))
        else:
            charges.append(Charge(counter, subject, 1 if counter.kind == "penalty" else cost, counter.room))
    return charges


def _replaces(override: Limit, limit: Limit) -> bool:
    if override.in_flight or limit.in_flight:
        return bool(override.in_flight and limit.in_flight)
    return override.unlimited or override.period == limit.period


def _inheriting(override: Limit, replaced: list[Limit]) -> Limit:
    """An override that names no algorithm keeps the one it replaces, and so keeps the counter."""
    if override.algorithm or not override.rate or not replaced:
        return override
    rate: Rate = override.rate
    old = replaced[0]
    if old.algorithm == "sliding_log" and rate.amount > MAX_LOG:
        return replace(override, algorithm="sliding_counter")
    queue = (
        min(old.burst or 1, longest_queue(rate)) if old.algorithm == "leaky_bucket" and rate.amount else None
    )
    return replace(override, algorithm=old.algorithm, burst=queue)
