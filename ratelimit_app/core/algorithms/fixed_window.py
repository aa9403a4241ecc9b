from ..counters import Algorithm, Charge, Counter, Reading, State


class FixedWindow(Algorithm):
    """Counts within windows aligned to the clock or the calendar.

    State: time, used, the window's end, when this count began. The last two are its details.
    """

    name = "fixed_window"
    number = 1
    follows_calendar = frees_only_at_reset = True

    def advance(self, state: State | None, counter: Counter, now: int) -> State:
        if state is None or now >= state[2]:
            return now, 0, counter.windows.holding(now).end, now
        at, used, end, born = state
        return max(at, now), used, end, born

    def after_clock_jump(self, state: State, counter: Counter, now: int) -> State:
        _at, used, _end, born = state
        return now, used, counter.windows.holding(now).end, min(born, now)

    def add(self, state: State, charge: Charge, cost: int, charged_at: int) -> State:
        at, used, end, born = state
        if cost < 0 and charged_at < born:
            return state
        return at, max(0, used + cost), end, born

    def expiry(self, state: State, counter: Counter) -> int:
        return state[2]

    def reset_at(self, reading: Reading) -> int:
        end, _born = reading.details
        return end
