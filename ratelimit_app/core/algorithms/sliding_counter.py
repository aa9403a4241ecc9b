"""Estimates the last period from this window and the part of the previous one that it overlaps.

State: time, this window's count, the previous window's, when counting began.
Reading: time, the estimate rounded up, this window's count, the previous window's.
"""

from ..counters import Charge, Counter, Reading, State


def advance(state: State | None, counter: Counter, now: int) -> State:
    if state is None:
        return now, 0, 0, now
    at, current, previous, born = state
    passed = now // counter.span - at // counter.span
    if passed > 0:
        current, previous = 0, current if passed == 1 else 0
    return max(at, now), current, previous, born


def read(state: State, charge: Charge) -> Reading:
    at, current, previous, _ = state
    span = charge.counter.span
    return at, current + previous - previous * (at % span) // span, current, previous


def add(state: State, charge: Charge, cost: int, charged_at: int) -> State:
    at, current, previous, born = state
    age = at // charge.counter.span - charged_at // charge.counter.span
    if charged_at >= born and age == 0:
        current = max(0, current + cost)
    elif charged_at >= born and age == 1:
        previous = max(0, previous + cost)
    return at, current, previous, born


def expiry(state: State, counter: Counter) -> int:
    return (state[0] // counter.span + 2) * counter.span


def retry_at(charge: Charge) -> int:
    _, _, current, previous = charge.reading
    span, spare = charge.counter.span, charge.room - charge.cost
    if current <= spare:
        return reset_at(charge) - (spare - current) * span // previous
    return reset_at(charge) + span - spare * span // current


def reset_at(charge: Charge) -> int:
    return (charge.reading[0] // charge.counter.span + 1) * charge.counter.span
