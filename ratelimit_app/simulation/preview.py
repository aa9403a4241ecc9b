"""What other limits would have done to a policy's recorded traffic."""

import math
from collections import Counter as Tally
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.algorithms import SLIDING_LOG
from ..core.charges import charges_for
from ..core.clock import SECOND
from ..core.costs import REQUESTS, Cost, Units, amount_of, overlaid
from ..core.counters import CARRIED, DECIDE, ENFORCED, PEEK, SETTLE, SHADOW, Charge, Counter
from ..core.limits import Limit
from ..core.rules import Rule, without_slots
from ..core.terms import Terms
from .virtual import VirtualTime

_NO_LIMIT = 2**62


class Recorded(NamedTuple):
    """Identical requests within a second."""

    time: int
    subject: str
    tier: str
    status: int
    requests: int
    asked: int  # The cost of one, up front.
    cost: int  # What all of them paid in the end.
    view: str
    is_free: bool = False  # It was served and paid nothing, whatever its status.
    units: Units = ()  # What one of them paid in each other unit, if that is known.

    @property
    def each(self) -> int:
        return self.cost // self.requests or self.asked

    def estimate(self, rule: Rule) -> Cost:
        """What one is charged up front."""
        if not rule.units:
            return self.asked
        return overlaid(rule.policy.cost or 1, [self.asked])

    def owed(self, rule: Rule, unit: str) -> int:
        # What a refused request would have answered is not known, and neither is whether a login failed.
        billed = self.status == 429 or rule.policy.times_charged(self.status, failed_logins=1)
        if unit != REQUESTS:
            unknown = amount_of(self.estimate(rule), unit) if self.status == 429 else 0
            return dict(self.units).get(unit, unknown) if billed else 0
        return self.each if billed and not self.is_free else 0


@dataclass(frozen=True)
class Suggestion:
    """The smallest amount (for a bucket, burst) that leaves 99% and 99.9% of subjects untouched."""

    limit: Limit
    for_99: int
    for_999: int


def refusals(rule: Rule, traffic: Sequence[Recorded], terms: Callable[[str], Terms]) -> Tally[str]:
    """Refused requests, by subject. One charge stands for all of a row's requests that fit."""
    time, refused = VirtualTime(), Tally[str]()
    for row in traffic:
        time.now = row.time * SECOND
        counters = without_slots(rule.counters(row.tier, terms(row.subject)))
        charges = [
            charge
            for charge in charges_for(counters, row.subject, row.estimate(rule))
            if charge.counter.role != CARRIED
        ]
        probes = time.store.run(PEEK, charges)
        passed = 0 if any(probe.objects for probe in probes) else row.requests
        rates = [probe for probe in probes if passed and probe.charge.counter.algorithm.counts_cost]
        owing = [(probe, owed) for probe in rates if (owed := row.owed(rule, probe.charge.counter.unit))]
        for probe, owed in owing:
            passed = min(passed, (probe.charge.room - probe.used - probe.charge.cost) // owed + 1)
        time.store.run(SETTLE, [probe.adjustment(passed * owed) for probe, owed in owing])
        if passed < row.requests:
            refused[row.subject] += row.requests - passed
            if rule.policy.penalty:
                time.store.run(DECIDE, charges)
    return refused


def suggestions(rule: Rule, traffic: Sequence[Recorded]) -> list[Suggestion]:
    by_tier = defaultdict(list)
    for row in traffic:
        by_tier[row.tier if row.tier in rule.tiers else ""].append(row)
    suggested = []
    for tier, rows in sorted(by_tier.items()):
        for counter in rule.counters(tier):
            limit = counter.limit
            if limit and limit.rate and counter.amount and counter.role in (ENFORCED, SHADOW):
                peaks = sorted(_peaks(rule, counter, rows).values())
                suggested.append(Suggestion(limit, _per_mille(peaks, 990), _per_mille(peaks, 999)))
    return suggested


def _per_mille(ascending: Sequence[int], rank: int) -> int:
    return ascending[math.ceil(len(ascending) * rank / 1000) - 1]


def _peaks(rule: Rule, counter: Counter, traffic: Sequence[Recorded]) -> Tally[str]:
    """How high each subject goes with the ceiling lifted."""
    time, peaks, used = VirtualTime(), Tally[str](), Tally[str]()
    hits: deque[tuple[int, str, int]] = deque()  # A time, a subject and a cost; the oldest first.
    for row in traffic:
        time.now, spent = row.time * SECOND, row.owed(rule, counter.unit) * row.requests
        if counter.algorithm is SLIDING_LOG:  # The real one copies its log, which would be too slow.
            while hits and hits[0][0] + counter.span <= time.now:
                _, subject, expired = hits.popleft()
                used[subject] -= expired
            hits.append((time.now, row.subject, spent))
            used[row.subject] += spent
        else:
            (reading,) = time.store.run(DECIDE, [Charge(counter, row.subject, spent, _NO_LIMIT)])
            used[row.subject] = reading.used_after
        # A request that ends up free still needs room for its estimate.
        room_needed = 0 if spent else amount_of(row.estimate(rule), counter.unit)
        peaks[row.subject] = max(peaks[row.subject], used[row.subject] + room_needed)
    return peaks
