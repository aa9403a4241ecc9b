from ..counters import Algorithm, Charge, Counter, Reading, State


class SlidingCounter(Algorithm):
    """Estimates the last period from this window and the part of the previous one that it overlaps.

    State: time, this window's count, the previous window's, when counting began.
    What is used is the estimate, rounded up. Its details are the two counts.
    """

    name = "sliding_counter"
    number = 3

    def advance(self, state: State | None, counter: Counter, now: int) -> State:
        if state is None:
            return now, 0, 0, now
        at, current, previous, born = state
        passed = now // counter.span - at // counter.span
        if passed > 0:
            current, previous = 0, current if passed == 1 else 0
        return max(at, now), current, previous, born

    def read(self, state: State, counter: Counter, spare: int) -> State:
        at, current, previous, _born = state
        return at, current + previous - previous * (at % counter.span) // counter.span, current, previous

    def add(self, state: State, charge: Charge, cost: int, charged_at: int) -> State:
        at, current, previous, born = state
        age = at // charge.counter.span - charged_at // charge.counter.span
        if cost >= 0 or (charged_at >= born and age == 0):
            current = max(0, current + cost)
        elif charged_at >= born and age == 1:
            previous = max(0, previous + cost)
        return at, current, previous, born

    def expiry(self, state: State, counter: Counter) -> int:
        return (state[0] // counter.span + 2) * counter.span

    def reset_at(self, reading: Reading) -> int:
        span = reading.charge.counter.span
        return (reading.at // span + 1) * span

    def retry_at(self, reading: Reading) -> int:
        current, previous = reading.details
        span, spare = reading.charge.counter.span, reading.charge.room - reading.charge.cost
        if current <= spare:
            return self.reset_at(reading) - (spare - current) * span // previous
        return self.reset_at(reading) + span - spare * span // current
