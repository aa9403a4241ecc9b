"""One atomic operation over several counters, for stores that run Python. redis.lua is its twin."""

from .counters import DECIDE, RESET, RESTORE, SETTLE, Charge, State

# The state to keep and when it stops mattering; a state of None is a deletion.
Write = tuple[Charge, State | None, int]


def perform(operation: int, charges: list[Charge], stored: list[State | None], now: int) -> list[Write]:
    """Fill in each charge's answer, and return what the store must write."""
    states = []
    over = set()
    refused = False
    for charge, before in zip(charges, stored, strict=True):
        counter = charge.counter
        state = counter.algorithm.advance(before, counter, now)
        states.append(state)
        charge.now, charge.reading = now, counter.algorithm.read(state, charge)
        if not charge.fits:
            over.add(counter.group)
            refused = refused or not counter.shadow

    writes: list[Write] = []
    for charge, state in zip(charges, states, strict=True):
        counter, cost, charged_at = charge.counter, charge.cost, state[0]
        if operation == DECIDE:
            if counter.kind == "penalty":
                charge.taken = counter.group in over and charge.fits and cost > 0
            else:
                charge.taken = not refused and counter.group not in over
        elif operation == SETTLE:
            charge.taken, charged_at = True, charge.charged_at
        elif operation == RESTORE:
            cost -= charge.reading[1]
            charge.taken = cost > 0
        elif operation == RESET:
            writes.append((charge, None, 0))
        if charge.taken:
            state = counter.algorithm.add(state, charge, cost, charged_at)
            writes.append((charge, state, counter.algorithm.expiry(state, counter)))
    return writes
