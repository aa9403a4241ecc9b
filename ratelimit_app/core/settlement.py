"""What a use owes once it has ended, and the adjustments that bring its counters to that."""

from collections.abc import Callable, Iterable, Iterator

from .counters import WITNESS, Charge, Reading, refunds
from .policy import Policy

# From a policy, what was charged up front, and its unit, to what is owed.
Price = Callable[[Policy, int, str], int]


def adjustments_for(readings: Iterable[Reading], price: Price) -> list[Charge]:
    """Slots come back, and each other counter comes to what is owed."""
    adjustments = []
    by_counter: dict[tuple[str, str], list[Reading]] = {}
    for reading in readings:
        counter = reading.charge.counter
        if counter.algorithm.holds_slot:
            adjustments += refunds([reading])
        elif counter.algorithm.counts_cost and (reading.taken or (counter.role == WITNESS and reading.now)):
            by_counter.setdefault((reading.charge.subject, counter.name), []).append(reading)
    for parts in by_counter.values():
        adjustments += _adjust(parts, price)
    return adjustments


def _adjust(parts: list[Reading], price: Price) -> Iterator[Charge]:
    """`parts` are one counter's charges: the first stage's, and any top-ups."""
    counter = parts[-1].charge.counter
    if counter.role == WITNESS:
        if kept := price(counter.policy, max(part.charge.cost for part in parts), counter.unit):
            yield parts[-1].adjustment(kept)
        return
    paid = sum(part.charge.cost for part in parts)
    change = price(counter.policy, paid, counter.unit) - paid
    if change > 0:
        yield parts[-1].adjustment(change)
    elif counter.algorithm.refundable:
        for part in reversed(parts):
            if refund := min(-change, part.charge.cost):
                change += refund
                yield part.adjustment(-refund)
