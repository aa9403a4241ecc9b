"""A rule is a policy made ready to enforce. A claim is what one use asks of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, tzinfo

from .algorithms import ALGORITHMS, PENALTY, SLIDING_COUNTER, SLIDING_LOG
from .algorithms.concurrency import LEASE_SECONDS
from .clock import SECOND
from .costs import REQUESTS, Cost
from .counters import CARRIED, ENFORCED, SHADOW, WITNESS, Counter
from .limits import Limit
from .patterns import any_match
from .policy import Policy, Trial, covers_method, trial_name
from .rates import DAY, Period, Windows, parse_period
from .terms import NO_TERMS, Terms, overridden
from .values import Value

_MAX_PLANS = 2000
_NOTHING_FITS = -1  # The room of a zero rate, which refuses even a cost of 0.
_ONCE_A_SLIDING_COUNTER = 10_000  # Release 1.0.0 kept the usage of larger limits in a sliding counter.


class Rule:
    """Knows which requests a policy covers, and which counters each tier gets."""

    def __init__(self, policy: Policy, zone: tzinfo) -> None:
        self.policy = policy
        self.name = policy.name
        self.logged_as = policy.record
        self.zone = zone
        self.trial_of = ""  # For a trial's rule: the name of the real one.
        self.trial = _TrialRule(self, policy.trial) if policy.trial and policy.mode != "off" else None
        self.is_shadow = policy.mode == "shadow"
        self.may_change_price = self.is_shadow or bool(policy.count)  # Once it is known how a use ended.
        self.limits_only_concurrency = all(limit.in_flight for limit in policy.limits)
        self.covers_all = policy.mode != "off" and not policy.methods and not policy.exclude
        self.tiers = frozenset(limit.tier for limit in policy.limits if limit.tier)
        self.units = tuple(sorted({limit.unit for limit in policy.limits} - {REQUESTS}))
        quota_periods = [limit.period for limit in policy.limits if limit.is_quota and limit.period]
        self.months = {period.months for period in quota_periods if period.months}  # Its quotas' lengths.
        self._days = Windows(Period(DAY), zone)
        self._plans: dict[object, tuple[Counter, ...]] = {}

    def covers(self, method: str | None, paths: Sequence[str]) -> bool:
        """For a request that the policy matches, or that code names it for. `paths` spell one path."""
        policy = self.policy
        if policy.mode == "off" or not covers_method(policy.methods, method):
            return False
        return not policy.exclude or not any_match(policy.exclude, paths)

    def limits(self, tier: str, overrides: Sequence[Limit] = ()) -> list[Limit]:
        """The limits that apply, each with its algorithm named."""
        tier = tier if tier in self.tiers else ""
        limits = [limit.with_algorithm() for limit in self.policy.limits if limit.tier == tier]
        return [limit for limit in overridden(limits, overrides) if not limit.unlimited]

    def counters(self, tier: str, terms: Terms = NO_TERMS) -> tuple[Counter, ...]:
        plan = tier if terms is NO_TERMS else (tier, terms)
        counters = self._plans.get(plan)
        if counters is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            counters = self._plans[plan] = self._plan(tier, terms)
        return counters

    def every_counter(self, terms: Terms = NO_TERMS) -> list[Counter]:
        """One for each state that a subject can have, whatever its tier has been."""
        choices = (terms.replace(overrides=()), terms)
        plans = (self.counters(tier, choice) for tier in ("", *self.tiers) for choice in choices)
        return list({counter.name: counter for plan in plans for counter in plan}.values())

    def _plan(self, tier: str, terms: Terms) -> tuple[Counter, ...]:
        counters = list(self._build(self.limits(tier, terms.overrides), terms.renews))
        longest = longest_quotas(counters)
        topped_up = {longest[unit].name: amount for unit, amount in terms.granted if unit in longest}
        return tuple(
            _with_grant(counter, topped_up.get(counter.name.removesuffix(":kept"), 0)) for counter in counters
        )

    def _build(self, limits: list[Limit], renews: date | None) -> Iterator[Counter]:
        penalty = parse_period(self.policy.penalty, "penalty") if self.policy.penalty else None
        for limit in limits:
            counter = self._counter(limit, limits, renews)
            algorithm, length = counter.algorithm, penalty.seconds * SECOND if penalty else 0
            if length and self.policy.count and algorithm.counts_cost and algorithm.refundable:
                # The limit also holds charges that may yet be refunded, which are no cause for a penalty.
                yield counter
                yield replace(
                    counter, name=f"{counter.name}:kept", role=WITNESS, penalty=length, predecessor=None
                )
            else:
                yield replace(counter, penalty=length)
        if penalty and limits:
            yield self._penalty_counter(penalty)

    def _counter(self, limit: Limit, limits: list[Limit], renews: date | None) -> Counter:
        algorithm, period = ALGORITHMS[limit.algorithm], limit.period or Period(LEASE_SECONDS)
        amount = limit.rate.amount if limit.rate else limit.in_flight or 0
        unit = "" if limit.unit == REQUESTS else f"/{limit.unit}"
        counter = Counter(
            policy=self.policy,
            limit=limit,
            algorithm=algorithm,
            period=period,
            windows=Windows(period, self.zone, renews if limit.is_quota else None),
            days=self._days,
            is_on_trial=bool(self.trial_of),
            amount=amount,
            room=limit.capacity or _NOTHING_FITS,
            name=f"{self.policy.record}:{algorithm.name}:{period.code if limit.rate else ''}{unit}",
            label=self._label(limit, limits),
            role=SHADOW if self.is_shadow else ENFORCED,
        )
        if algorithm is SLIDING_LOG and not unit and self._was_a_sliding_counter(limit, limits):
            name = f"{self.policy.record}:{SLIDING_COUNTER.name}:{period.code}"
            predecessor = replace(counter, algorithm=SLIDING_COUNTER, name=name, role=CARRIED)
            return replace(counter, predecessor=predecessor)
        return counter

    def _penalty_counter(self, length: Period) -> Counter:
        return Counter(
            policy=self.policy,
            limit=None,
            algorithm=PENALTY,
            period=length,
            windows=Windows(length, self.zone),
            days=self._days,
            amount=1,
            room=1,
            name=f"{self.policy.record}:{PENALTY.name}:",
            label=self.name,
            role=SHADOW if self.is_shadow else ENFORCED,
        )

    def _label(self, limit: Limit, limits: list[Limit]) -> str:
        """The policy's name, and as much more as tells this limit from the others."""
        if len(limits) == 1:
            return self.name
        if limit.period is None:
            return f"{self.name}-{limit.algorithm}"
        label = f"{self.name}-{limit.period.code}" + ("" if limit.unit == REQUESTS else f"-{limit.unit}")
        twins = sum((other.period, other.unit) == (limit.period, limit.unit) for other in limits)
        return f"{label}-{limit.algorithm}" if twins > 1 else label

    def _was_a_sliding_counter(self, limit: Limit, limits: list[Limit]) -> bool:
        if any(other.period == limit.period and other.algorithm == SLIDING_COUNTER.name for other in limits):
            return False
        rates = (other.rate for other in (limit, *self.policy.limits) if other.period == limit.period)
        return any(rate and rate.amount > _ONCE_A_SLIDING_COUNTER for rate in rates)


class _TrialRule(Rule):
    """A limit that the real rule lacks has the counter that it would have if adopted, to keep its usage."""

    def __init__(self, real: Rule, trial: Trial) -> None:
        policy = replace(real.policy, name=trial_name(real.name), recorded_as=real.policy.record, trial=None)
        super().__init__(replace(policy, mode="shadow", limits=trial.limits), real.zone)
        self.logged_as, self.trial_of = trial.logged_as, real.name
        self._real, self._code = real, trial.code

    def _plan(self, tier: str, terms: Terms) -> tuple[Counter, ...]:
        real = {counter.name for counter in self._real.counters(tier, terms)}
        counters = []
        for counter in super()._plan(tier, terms):
            if counter.name in real or counter.algorithm.is_penalty:
                own_name = f"{counter.name}:{self._code}"
                counter = replace(counter, name=own_name, stands_for=counter.name, predecessor=None)
            counters.append(counter)
        return tuple(counters)


class Claim(Value, frozen=True):
    """What one use asks of one rule."""

    rule: Rule
    subject: str
    tier: str  # Empty if the rule had no need of it.
    cost: Cost
    counters: Sequence[Counter]  # Empty for a subject that is exempt.
    denied: bool = False
    has_entry: bool = False  # An allow or deny entry took the place of the limits.
    units: tuple[str, ...] = ()  # Those, other than requests, that its policy or overrides name.
    denied_until: int = 0  # In microseconds; 0 for no end.

    def without_slots(self) -> "Claim":
        for counter in self.counters:
            if counter.algorithm.holds_slot:
                return self.replace(counters=without_slots(self.counters))
        return self


def _with_grant(counter: Counter, amount: int) -> Counter:
    return replace(counter, room=max(0, counter.room) + amount, granted=amount) if amount else counter


def without_slots(counters: Iterable[Counter]) -> list[Counter]:
    """For where nothing is running, to take a slot and return it."""
    return [counter for counter in counters if not counter.algorithm.holds_slot]


def longest_quotas(counters: Iterable[Counter]) -> dict[str, Counter]:
    """By unit. These are what grants add to."""
    quotas = sorted((counter for counter in counters if counter.is_quota), key=lambda counter: counter.span)
    return {counter.unit: counter for counter in quotas}
