from ..counters import Algorithm, Charge, Counter, Reading, State

_LONGEST_LIFE = 100 * 365 * 86_400 * 1_000_000  # Keeps an absurd debt's expiry within 64 bits.


class TokenBucket(Algorithm):
    """Refills continuously. It stores what is used, not the balance, so that it survives a new amount.

    State: time, tokens used (rounded up), progress towards the next token in 1/span parts, when counting
    began, the time of the last change. Its details are the progress and when counting began.
    """

    name = "token_bucket"
    number = 4

    def advance(self, state: State | None, counter: Counter, now: int) -> State:
        if state is None:
            return now, 0, 0, now, now
        at, used, progress, born, changed = state
        refilled, progress = divmod(max(0, now - at) * counter.amount + progress, counter.span)
        if refilled >= used:
            return max(at, now), 0, 0, born, changed
        return max(at, now), used - refilled, progress, born, changed

    def add(self, state: State, charge: Charge, cost: int, charged_at: int) -> State:
        at, used, progress, born, changed = state
        if cost < 0:
            # Once others have spent, they may have spent this charge's refill: return only the rest.
            elapsed = max(0, at - charged_at) if changed != charged_at else 0
            refilled, part = divmod(elapsed * charge.counter.amount, charge.counter.span)
            if charged_at < born or refilled >= -cost:
                return state
            borrowed, progress = divmod(progress - part, charge.counter.span)
            cost += refilled - borrowed
        if used + cost <= 0:
            return at, 0, 0, born, at
        return at, used + cost, progress, born, at

    def expiry(self, state: State, counter: Counter) -> int:
        at, used, progress, _born, _changed = state
        return at + min(_LONGEST_LIFE, time_to_refill(used, progress, counter))

    def reset_at(self, reading: Reading) -> int:
        progress, _born = reading.details
        return reading.at + time_to_refill(reading.used_after, progress, reading.charge.counter)

    def retry_at(self, reading: Reading) -> int:
        progress, _born = reading.details
        charge = reading.charge
        return reading.at + time_to_refill(reading.used + charge.cost - charge.room, progress, charge.counter)


def time_to_refill(tokens: int, progress: int, counter: Counter) -> int:
    return -((progress - tokens * counter.span) // counter.amount)
