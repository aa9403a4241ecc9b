"""Refills continuously. It stores what is used, not the balance, so that it survives a new amount.

State: time, tokens used (rounded up), progress towards the next token in 1/span parts, when counting
began, the time of the last change. Reading: the first four.
"""

from ..counters import Charge, Counter, Reading, State

_LONGEST_LIFE = 100 * 365 * 86_400 * 1_000_000  # Keeps an absurd debt's expiry within 64 bits.


def advance(state: State | None, counter: Counter, now: int) -> State:
    if state is None:
        return now, 0, 0, now, now
    at, used, progress, born, changed = state
    refilled, progress = divmod(max(0, now - at) * counter.amount + progress, counter.span)
    if refilled >= used:
        return max(at, now), 0, 0, born, changed
    return max(at, now), used - refilled, progress, born, changed


def read(state: State, charge: Charge) -> Reading:
    return state[:4]


def add(state: State, charge: Charge, cost: int, charged_at: int) -> State:
    at, used, progress, born, changed = state
    if cost < 0:
        # Once others have spent, they may have spent this charge's refill: return only the rest.
        elapsed = max(0, at - charged_at) if changed != charged_at else 0
        refilled, part = divmod(elapsed * charge.counter.amount, charge.counter.span)
        if charged_at < born or refilled >= -cost:
            return state
        borrowed, progress = divmod(progress - part, charge.counter.span)
        cost += refilled - borrowed
    return (at, used + cost, progress, born, at) if used + cost > 0 else (at, 0, 0, born, at)


def expiry(state: State, counter: Counter) -> int:
    return state[0] + min(_LONGEST_LIFE, refill_time(state[1], state[2], counter))


def retry_at(charge: Charge) -> int:
    at, used, progress, _ = charge.reading
    return at + refill_time(used + charge.cost - charge.room, progress, charge.counter)


def reset_at(charge: Charge) -> int:
    return charge.reading[0] + refill_time(charge.used, charge.reading[2], charge.counter)


def refill_time(tokens: int, progress: int, counter: Counter) -> int:
    return -((progress - tokens * counter.span) // counter.amount)
