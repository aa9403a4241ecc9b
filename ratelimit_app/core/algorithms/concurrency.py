from itertools import chain

from ..clock import SECOND
from ..counters import Algorithm, Charge, Counter, Reading, State

LEASE_SECONDS = 12


class Concurrency(Algorithm):
    """Leases slots to running work. A cost of 1 takes a slot, 0 renews it and -1 returns it.

    State: time, then an expiry and a ticket for each slot. It has no details.
    """

    name = "concurrency"
    number = 6
    counts_cost = False
    holds_slot = True

    def advance(self, state: State | None, counter: Counter, now: int) -> State:
        return _state(now, {ticket: until for ticket, until in _leases(state or ()).items() if until > now})

    def after_clock_jump(self, state: State, counter: Counter, now: int) -> State:
        return state  # Slots come back when their work ends.

    def read(self, state: State, counter: Counter, spare: int) -> State:
        return state[0], len(state) // 2, 0, 0

    def add(self, state: State, charge: Charge, cost: int, charged_at: int) -> State:
        leases, ticket = _leases(state), charge.mark
        if cost < 0:
            leases.pop(ticket, None)
        elif cost > 0 or ticket in leases:
            leases[ticket] = state[0] + charge.counter.span
        return _state(state[0], leases)

    def expiry(self, state: State, counter: Counter) -> int:
        return state[0] + counter.span

    def reset_at(self, reading: Reading) -> int:
        return reading.at + SECOND  # A hint: nobody knows when running work will end.


def _leases(state: State) -> dict[int, int]:
    return dict(zip(state[2::2], state[1::2], strict=True))


def _state(now: int, leases: dict[int, int]) -> State:
    return now, *chain.from_iterable((until, ticket) for ticket, until in leases.items())
