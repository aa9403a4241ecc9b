"""Counts within windows aligned to the clock or the calendar.

State and reading: time, used, the window's end, when this count began.
"""

from ..counters import Charge, Counter, Reading, State


def advance(state: State | None, counter: Counter, now: int) -> State:
    if state is None or now >= state[2]:
        return now, 0, counter.window(now)[1], now
    at, used, end, born = state
    return max(at, now), used, end, born


def read(state: State, charge: Charge) -> Reading:
    return state


def add(state: State, charge: Charge, cost: int, charged_at: int) -> State:
    at, used, end, born = state
    return (at, max(0, used + cost), end, born) if charged_at >= born else state


def expiry(state: State, counter: Counter) -> int:
    return state[2]


def retry_at(charge: Charge) -> int:
    return charge.reading[2]


reset_at = retry_at
