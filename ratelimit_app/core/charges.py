"""From what a use claims to the charges that a store is asked, so that no counter is charged twice."""

import os
import random
from collections.abc import Iterable, Sequence

from .clock import SECOND
from .costs import Cost, amount_of
from .counters import CARRIED, WITNESS, Charge, Counter, Reading

_tickets = random.Random()  # Not the shared generator, which a host project may seed.
if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(after_in_child=_tickets.seed)


def charges_for(
    counters: Iterable[Counter], subject: str, total: Cost, patience: float | None = None
) -> list[Charge]:
    """With `patience`, shapers admit only what could leave within that many seconds.

    No penalty starts for that, nor for anything asked by a caller who is willing to wait.
    """
    charges = []
    for counter in counters:
        algorithm, room = counter.algorithm, counter.room
        cost = total if counter.counts_requests and type(total) is int else amount_of(total, counter.unit)
        if not cost and not counter.counts_requests:
            room -= 1  # Its true cost comes later, so something must remain.
        penalty = 0 if patience else counter.penalty
        if counter.predecessor:
            charges.append(Charge(counter.predecessor, subject, 0, 0))
        if algorithm.shapes and counter.visible and patience is not None:
            in_time = cost + int(patience * SECOND) * counter.amount // counter.span
            if in_time < room:
                room, penalty = in_time, 0
        if algorithm.counts_cost:
            charges.append(Charge(counter, subject, cost, room, penalty))
        else:
            ticket = _tickets.getrandbits(52) + 1 if algorithm.holds_slot else 0
            charges.append(Charge(counter, subject, 1, room, penalty, ticket))
    return charges


def once_each(charges: Iterable[Charge], earlier: Sequence[Reading]) -> list[Charge]:
    """A counter that is met twice is charged once, at the higher cost and against the stricter limit.

    `earlier` holds what the use's earlier stages were charged.
    """
    merged: dict[str, Charge] = {}
    for charge in charges:
        if charge.counter.role != CARRIED:
            key = charge.key
            merged[key] = _stricter(merged[key], charge) if key in merged else charge
    wanted = _top_ups(merged, earlier) if earlier else list(merged.values())
    result = []
    for charge in wanted:
        if charge.counter.predecessor:
            result.append(Charge(charge.counter.predecessor, charge.subject, 0, 0))
        result.append(charge)
    return result


def _strictness(charge: Charge) -> tuple[int, int, int, int]:
    """The lowest is the strictest."""
    has_spare = not charge.cost and not charge.counter.counts_requests
    return charge.counter.role, charge.room + has_spare, charge.counter.amount, -charge.penalty


def _stricter(one: Charge, other: Charge) -> Charge:
    stricter, cost = min(one, other, key=_strictness), max(one.cost, other.cost)
    had_spare = cost and not stricter.cost and not stricter.counter.counts_requests
    return stricter.replace(cost=cost, room=stricter.room + 1 if had_spare else stricter.room)


def _top_ups(merged: dict[str, Charge], earlier: Sequence[Reading]) -> list[Charge]:
    seen: dict[str, list[Reading]] = {}
    for reading in earlier:
        seen.setdefault(reading.charge.key, []).append(reading)
    wanted, penalties = [], []
    for key, charge in merged.items():
        if charge.counter.algorithm.is_penalty:
            penalties.append(charge)
        elif key not in seen:
            wanted.append(charge)
        elif top_up := _top_up(charge, seen[key]):
            wanted.append(top_up)
    groups = {charge.counter.group for charge in wanted}
    return wanted + [penalty for penalty in penalties if penalty.counter.group in groups]


def _top_up(charge: Charge, earlier: list[Reading]) -> Charge | None:
    """What is still to be asked of a counter that an earlier stage has met."""
    is_stricter = all(_strictness(charge) < _strictness(reading.charge) for reading in earlier)
    if charge.counter.role == WITNESS:
        costs_more = all(charge.cost > reading.charge.cost for reading in earlier)
        return charge if is_stricter or costs_more else None
    paid = [reading.charge.cost for reading in earlier if reading.taken]
    if not paid:
        return charge if is_stricter else None
    algorithm, rest = charge.counter.algorithm, max(0, charge.cost - sum(paid))
    if algorithm.holds_slot and is_stricter:
        return charge.replace(cost=0)  # Its slot is counted already.
    if algorithm.counts_cost and (rest or (is_stricter and not algorithm.shapes)):
        return charge.replace(cost=rest)
    return None
