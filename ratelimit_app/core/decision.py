"""What a store's answers mean: the verdict, what remains and how long to wait."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .algorithms import leaky_bucket
from .clock import SECOND
from .counters import Charge


@dataclass(slots=True)
class Decision:
    allowed: bool = True
    remaining: int | None = None  # Of the tightest limit; None when nothing limits the subject.
    retry_after: float | None = 0  # Seconds; None when it can never pass.
    delay: float = 0  # Seconds that a shaper asks the caller to wait before starting.
    violated: tuple[str, ...] = ()  # The policies that refused.
    shadowed: tuple[str, ...] = ()  # The shadow policies that would have.
    unavailable: bool = False  # Refused because the store failed and a policy fails closed.
    tightest: Charge | None = field(default=None, repr=False)  # The refusal with the longest wait.
    charges: Sequence[Charge] = field(default=(), repr=False)
    slots: tuple[Charge, ...] = field(default=(), repr=False)  # The concurrency slots that were taken.


NOTHING_TO_DECIDE = Decision()


def judge(charges: Sequence[Charge]) -> Decision:
    decision = Decision()
    decision.charges = charges
    for charge in charges:
        counter = charge.counter
        left = charge.room - charge.reading[1] - charge.cost
        if charge.ticket and charge.taken:
            decision.slots += (charge,)
        if charge.store_failed and counter.policy.on_store_failure != "local":
            if counter.policy.on_store_failure == "closed" and not counter.shadow:
                return Decision(
                    allowed=False, retry_after=1, violated=(counter.policy.name,), unavailable=True
                )
        elif left < 0 or (counter.kind == "penalty" and charge.taken):
            _refuse(decision, charge)
        elif counter.visible and decision.allowed:
            left += 0 if charge.taken else charge.cost
            if decision.remaining is None or left < decision.remaining:
                decision.remaining = left
            if counter.kind == "leaky_bucket":
                decision.delay = max(decision.delay, leaky_bucket.delay(charge) / SECOND)
    return decision


def remaining(charge: Charge) -> int:
    return max(0, charge.counter.room - charge.used)


def wait_for(charge: Charge) -> float | None:
    """Seconds until a charge that did not fit will, or None if it never can."""
    if charge.cost > charge.counter.room:
        return None
    return (charge.counter.algorithm.retry_at(charge) - charge.now) / SECOND


def _refuse(decision: Decision, charge: Charge) -> None:
    name = charge.counter.policy.name
    if charge.counter.shadow:
        if name not in decision.shadowed:
            decision.shadowed += (name,)
        return
    if name not in decision.violated:
        decision.violated += (name,)
    wait, longest = wait_for(charge), decision.retry_after
    if longest is not None and (wait is None or wait > longest):
        decision.retry_after, decision.tightest = wait, charge
        decision.remaining = remaining(charge)
    decision.allowed, decision.delay = False, 0
