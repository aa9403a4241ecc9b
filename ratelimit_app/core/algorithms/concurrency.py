"""Leases slots to running requests. A cost of 1 takes a slot, 0 renews it and -1 returns it.

State: time, then an expiry and a ticket for each slot. Reading: time, slots in use.
"""

from itertools import chain

from ..clock import SECOND
from ..counters import Charge, Counter, Reading, State

LEASE_SECONDS = 12


def advance(state: State | None, counter: Counter, now: int) -> State:
    return _state(now, {ticket: until for ticket, until in _leases(state or ()).items() if until > now})


def read(state: State, charge: Charge) -> Reading:
    return state[0], len(state) // 2, 0, 0


def add(state: State, charge: Charge, cost: int, charged_at: int) -> State:
    leases = _leases(state)
    if cost < 0:
        leases.pop(charge.ticket, None)
    elif cost > 0 or charge.ticket in leases:
        leases[charge.ticket] = state[0] + charge.counter.span
    return _state(state[0], leases)


def expiry(state: State, counter: Counter) -> int:
    return state[0] + counter.span


def retry_at(charge: Charge) -> int:
    return charge.reading[0] + SECOND  # A hint: nobody knows when a running request will end.


reset_at = retry_at


def _leases(state: State) -> dict[int, int]:
    return dict(zip(state[2::2], state[1::2], strict=True))


def _state(now: int, leases: dict[int, int]) -> State:
    return now, *chain.from_iterable((until, ticket) for ticket, until in leases.items())
