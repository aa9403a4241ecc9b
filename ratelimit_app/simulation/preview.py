"""What other limits would have done to a policy's recorded traffic."""

import math
from collections import Counter as Tally
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.clock import SECOND
from ..core.counters import DECIDE, PEEK, Charge, Counter
from ..core.decision import remaining
from ..core.limits import Limit
from ..core.rules import Rule, charges_for, without_slots
from .lab import Lab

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

    @property
    def each(self) -> int:
        return self.cost // self.requests or self.asked

    def owed(self, rule: Rule) -> int:
        # What a refused request would have answered is not known, and neither is whether a login failed.
        billed = not rule.policy.count or self.status == 429 or rule.policy.keeps_charge(self.status, True)
        return self.each if billed else 0


@dataclass(frozen=True)
class Suggestion:
    """The smallest amount (for a bucket, burst) that leaves 99% and 99.9% of subjects untouched."""

    limit: Limit
    for_99: int
    for_999: int


def refusals(
    rule: Rule, traffic: Sequence[Recorded], overrides: Callable[[str], tuple[Limit, ...]]
) -> Tally[str]:
    """Refused requests, by subject. One charge stands for all of a row's requests that fit."""
    lab, refused = Lab(), Tally[str]()
    for row in traffic:
        lab.now, owed = row.time * SECOND, row.owed(rule)
        counters = without_slots(rule.counters(row.tier, overrides(row.subject)))
        lab.store.run(PEEK, probes := charges_for(counters, row.subject, row.asked))
        passed = row.requests if all(probe.fits for probe in probes) else 0
        if passed and owed:
            rates = [probe for probe in probes if probe.counter.counts_cost]
            passed = min([passed, *((remaining(probe) - row.asked) // owed + 1 for probe in rates)])
            lab.store.run(
                DECIDE, [Charge(one.counter, row.subject, passed * owed, _NO_LIMIT) for one in rates]
            )
        if passed < row.requests:
            refused[row.subject] += row.requests - passed
            if rule.policy.penalty:
                lab.decide(charges_for(counters, row.subject, row.asked))
    return refused


def suggestions(rule: Rule, traffic: Sequence[Recorded]) -> list[Suggestion]:
    by_tier = defaultdict(list)
    for row in traffic:
        by_tier[row.tier if row.tier in rule.tiers else ""].append(row)
    found = []
    for tier, rows in sorted(by_tier.items()):
        for limit, counter in zip(rule.limits(tier), rule.counters(tier), strict=False):
            if limit.rate and counter.amount:
                peaks = sorted(_peaks(rule, counter, rows).values())
                found.append(
                    Suggestion(limit, *(peaks[math.ceil(len(peaks) * n / 1000) - 1] for n in (990, 999)))
                )
    return found


def _peaks(rule: Rule, counter: Counter, traffic: Sequence[Recorded]) -> Tally[str]:
    """How high each subject goes with the ceiling lifted."""
    lab, peaks, used = Lab(), Tally[str](), Tally[str]()
    hits: deque[tuple[int, str, int]] = deque()
    for row in traffic:
        lab.now, spent = row.time * SECOND, row.owed(rule) * row.requests
        if counter.kind == "sliding_log":  # The real one copies its log, which without a ceiling is too slow.
            while hits and hits[0][0] + counter.span <= lab.now:
                _, subject, expired = hits.popleft()
                used[subject] -= expired
            hits.append((lab.now, row.subject, spent))
            used[row.subject] += spent
        else:
            lab.store.run(DECIDE, [charge := Charge(counter, row.subject, spent, _NO_LIMIT)])
            used[row.subject] = charge.used
        peaks[row.subject] = max(peaks[row.subject], used[row.subject] + (0 if spent else row.asked))
    return peaks
