"""Keeps a subject refused after it went over another limit of the policy.

State and reading: time, 1 while it lasts, its end, 0. A charge fits only while there is none.
One of cost 1 starts it if its policy refuses; one of cost 0 only looks.
"""

from ..counters import Charge, Counter, Reading, State


def advance(state: State | None, counter: Counter, now: int) -> State:
    return state if state and now < state[2] else (now, 0, now + counter.span, 0)


def read(state: State, charge: Charge) -> Reading:
    return state


def add(state: State, charge: Charge, cost: int, charged_at: int) -> State:
    return state[0], 1, state[2], 0


def expiry(state: State, counter: Counter) -> int:
    return state[2]


def retry_at(charge: Charge) -> int:
    return charge.reading[2]


reset_at = retry_at
