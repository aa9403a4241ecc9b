from array import array

from ..counters import Algorithm, Charge, Counter, Reading, State


class SlidingLog(Algorithm):
    """Remembers each hit for one period.

    State: time, used, then a time and a cost for each hit, oldest first. Its details are the times of the
    oldest hit, and of the hit whose expiry lets the charge fit.

    For a large amount, a hit joins the one before it in the same thousandth of the period, at the later
    time. That bounds the log, and errs only towards refusing. The oldest hit is never joined, so that it
    still shows which refunds are from before a reset.
    """

    name = "sliding_log"
    number = 2
    frees_only_at_reset = True

    def advance(self, state: State | None, counter: Counter, now: int) -> State:
        if state is None:
            return array("q", (now, 0))
        at, used, first = max(state[0], now), state[1], 2
        while first < len(state) and state[first] + counter.span <= at:
            used -= state[first + 1]
            first += 2
        log = array("q", state[first - 2 :])
        log[0], log[1] = at, used
        return log

    def read(self, state: State, counter: Counter, spare: int) -> State:
        at, used = state[0], state[1]
        excess, index, freeing_hit = used - spare, 2, at
        while excess > 0 and spare >= 0:
            freeing_hit = state[index]
            excess -= state[index + 1]
            index += 2
        return at, used, state[2] if used else at, freeing_hit

    def add(self, state: State, charge: Charge, cost: int, charged_at: int) -> State:
        log, grain = array("q", state), charge.counter.grain
        if cost > 0:
            _append(log, cost, grain)
        elif cost < 0 and log[1] and log[2] <= charged_at:
            _refund(log, cost, charged_at, grain)
        return log

    def expiry(self, state: State, counter: Counter) -> int:
        return state[0] + counter.span

    def reset_at(self, reading: Reading) -> int:
        oldest_hit, _ = reading.details
        is_empty = not reading.used and not (reading.taken and reading.charge.cost)
        return oldest_hit if is_empty else oldest_hit + reading.charge.counter.span

    def retry_at(self, reading: Reading) -> int:
        _, freeing_hit = reading.details
        return freeing_hit + reading.charge.counter.span


def _append(log: "array[int]", cost: int, grain: int) -> None:
    at = log[0]
    if grain and log[1] and log[-2] != log[2] and log[-2] // grain == at // grain:
        log[-2] = at
        log[-1] += cost
    else:
        log.extend((at, cost))
    log[1] += cost


def _refund(log: "array[int]", cost: int, charged_at: int, grain: int) -> None:
    latest = (charged_at // grain + 1) * grain - 1 if grain else charged_at  # That the hit can have moved to.
    for index in range(len(log) - 2, 0, -2):
        if log[index] < charged_at:
            return
        if log[index] <= latest and log[index + 1] + cost >= 0:
            log[1] += cost
            log[index + 1] += cost
            if not log[index + 1]:
                del log[index : index + 2]
            return
