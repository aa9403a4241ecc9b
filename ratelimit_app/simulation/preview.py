"""What other limits would have done to a policy's recorded traffic."""

import math
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ..core.clock import SECOND
from ..core.counters import PEEK, Counter
from ..core.decision import remaining
from ..core.limits import Limit
from ..core.rules import Rule, charges_for
from .lab import Lab

# Second, subject, tier, the cost of one request, how many there were, status. In order of time.
Recorded = tuple[int, str, str, int, int, int]
Overrides = Callable[[str], tuple[Limit, ...]]
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Suggestion:
    """The smallest amount (for a bucket, burst) that leaves 99% and 99.9% of subjects untouched."""

    limit: Limit
    subjects: int
    for_99: int
    for_999: int


def refusals(rule: Rule, traffic: Sequence[Recorded], overrides: Overrides) -> Tally[str]:
    """Refused requests, by subject."""
    lab, refused = Lab(), Tally[str]()
    for second, subject, tier, cost, count, status in traffic:
        lab.now = second * SECOND
        counters = [one for one in rule.counters(tier, overrides(subject)) if one.kind != "concurrency"]
        fitting = count
        if count > 1 and cost:  # They arrive together, so one charge stands for as many as fit.
            lab.store.run(PEEK, probe := charges_for(counters, subject, cost))
            spare = [remaining(one) // cost if one.cost else count * one.fits for one in probe]
            fitting = min([count, *spare]) if _is_billed(rule, status) else count * all(spare)
        for requests in filter(None, (fitting, count - fitting)):
            billed = _is_billed(rule, status)
            decision = lab.decide(
                charges := charges_for(counters, subject, cost * requests if billed else cost)
            )
            if decision.violated or decision.shadowed:
                refused[subject] += requests
            elif not billed:
                lab.give_back(charges)
    return refused


def suggestions(rule: Rule, traffic: Sequence[Recorded]) -> list[Suggestion]:
    """Runs each limit with its ceiling lifted, to see how high every subject goes."""

    @cache
    def lifted(tier: str) -> list[tuple[Limit, Counter]]:
        pairs = zip(rule.limits(tier), rule.counters(tier), strict=False)
        return [
            (limit, replace(counter, room=_NO_LIMIT))
            for limit, counter in pairs
            if limit.rate and counter.amount
        ]

    lab = Lab()
    peaks: dict[Limit, Tally[str]] = defaultdict(Tally)
    for second, subject, tier, cost, count, status in traffic:
        lab.now = second * SECOND
        spent = cost * count if _is_billed(rule, status) else 0
        lab.decide(charges := charges_for((counter for _, counter in lifted(tier)), subject, spent))
        for (limit, _), charge in zip(lifted(tier), charges, strict=True):
            by_subject = peaks[limit]
            by_subject[subject] = max(by_subject[subject], charge.used if spent else charge.used + cost)
    return [_suggest(limit, sorted(by_subject.values())) for limit, by_subject in peaks.items()]


def _is_billed(rule: Rule, status: int) -> bool:
    # What a refused request would have answered is not known, and neither is whether a login failed.
    return not rule.policy.count or status == 429 or rule.policy.keeps_charge(status, login_failed=True)


def _suggest(limit: Limit, peaks: list[int]) -> Suggestion:
    for_99, for_999 = (peaks[math.ceil(len(peaks) * share / 1000) - 1] for share in (990, 999))
    return Suggestion(limit, len(peaks), for_99, for_999)
