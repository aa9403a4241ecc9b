from ..counters import Algorithm, Charge, Counter, Reading, State


class Penalty(Algorithm):
    """Keeps a subject refused after it went over another limit of the policy.

    State: time, 1 while it lasts, its end, 0. The last two are its details.
    A charge fits only while there is none.
    """

    name = "penalty"
    number = 7
    counts_cost = False
    refundable = False
    is_penalty = True

    def advance(self, state: State | None, counter: Counter, now: int) -> State:
        return state if state and now < state[2] else self.lasting(now, 0)

    def lasting(self, now: int, length: int) -> State:
        """The state of one that is yet to start."""
        return now, 0, now + length, 0

    def add(self, state: State, charge: Charge, cost: int, charged_at: int) -> State:
        return state[0], 1, state[2], 0

    def expiry(self, state: State, counter: Counter) -> int:
        return state[2]

    def reset_at(self, reading: Reading) -> int:
        end, _ = reading.details
        return end
