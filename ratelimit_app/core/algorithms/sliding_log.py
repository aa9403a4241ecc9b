"""Remembers each hit for one period.

State: time, used, then a time and a cost for each hit, oldest first.
Reading: time, used, the oldest hit's time, the time of the hit whose expiry lets the charge fit.
"""

from array import array

from ..counters import Charge, Counter, Reading, State


def advance(state: State | None, counter: Counter, now: int) -> State:
    if state is None:
        return array("q", (now, 0))
    at, used, first = max(state[0], now), state[1], 2
    while first < len(state) and state[first] + counter.span <= at:
        used -= state[first + 1]
        first += 2
    log = array("q", state[first - 2 :])
    log[0], log[1] = at, used
    return log


def read(state: State, charge: Charge) -> Reading:
    at, used = state[0], state[1]
    excess, index, frees = used + charge.cost - charge.room, 2, at
    while excess > 0 and index < len(state) and charge.cost <= charge.room:
        frees = state[index]
        excess -= state[index + 1]
        index += 2
    return at, used, state[2] if used else at, frees


def add(state: State, charge: Charge, cost: int, charged_at: int) -> State:
    log = array("q", state)
    if cost > 0:
        log.extend((log[0], cost))
        log[1] += cost
    elif cost < 0:
        for index in range(len(log) - 2, 0, -2):
            if log[index] < charged_at:
                break
            if log[index] == charged_at and log[index + 1] + cost >= 0:
                log[1] += cost
                log[index + 1] += cost
                if not log[index + 1]:
                    del log[index : index + 2]
                break
    return log


def expiry(state: State, counter: Counter) -> int:
    return state[0] + counter.span


def retry_at(charge: Charge) -> int:
    return charge.reading[3] + charge.counter.span


def reset_at(charge: Charge) -> int:
    return charge.reading[2] + (charge.counter.span if charge.used else 0)
