"""One atomic operation over several counters, for stores that run Python. redis.lua is its twin."""

from collections.abc import Sequence

from .algorithms import PENALTY
from .clock import SECOND
from .counters import CARRIED, DECIDE, ENFORCED, RESET, RESTORE, SETTLE, SHADOW, Charge, Reading, State
from .values import Value

_LONGEST_STEP_BACK = 60 * SECOND  # A clock that steps back by less gives no quota, and is waited for.
_DECIDING = (ENFORCED, SHADOW)


class Write(Value, frozen=True):
    """What a store must keep under a key, and when that stops mattering. A state of None is a deletion."""

    key: str
    state: State | None
    expiry: int = 0


def perform(
    operation: int, charges: Sequence[Charge], stored: Sequence[State | None], now: int
) -> tuple[list[Reading], list[Write]]:
    """`stored` holds each charge's state. As in the script, all are read before any is written."""
    found = []
    objecting_groups = set()
    penalties: dict[int, int] = {}  # The longest that is due, by group.
    refused, carried = False, 0
    for index, charge in enumerate(charges):
        counter, before = charge.counter, stored[index]
        algorithm = counter.algorithm
        if before and before[0] > now + _LONGEST_STEP_BACK:
            before = algorithm.after_clock_jump(before, counter, now)
        state = algorithm.advance(before, counter, now)
        at, used, first, second = algorithm.read(state, counter, charge.room - charge.cost - carried)
        used += carried
        carried = used if counter.role == CARRIED else 0
        objects = False
        if used + charge.cost > charge.room and operation != SETTLE:
            objects = counter.role in _DECIDING
            if objects:
                objecting_groups.add(counter.group)
                refused = refused or counter.role == ENFORCED
            if charge.penalty > penalties.get(counter.group, 0):
                penalties[counter.group] = charge.penalty
        found.append((charge, state, at, used, (first, second), objects))

    readings, writes = [], []
    for charge, state, at, used, details, objects in found:
        counter, cost, charged_at, taken = charge.counter, charge.cost, at, False
        algorithm = counter.algorithm
        if operation == DECIDE and not algorithm.is_penalty:
            taken = not refused and counter.role in _DECIDING and counter.group not in objecting_groups
        elif operation == DECIDE:
            if not used and counter.group in objecting_groups and counter.group in penalties:
                state = PENALTY.lasting(now, penalties[counter.group])
                details, taken, objects = (state[2], state[3]), True, True
        elif operation == SETTLE:
            taken, charged_at = True, charge.mark
        elif operation == RESTORE:
            taken, cost = cost > used, cost - used
        elif operation == RESET:
            writes.append(Write(charge.key, None))
        if taken:
            state = algorithm.add(state, charge, cost, charged_at)
            writes.append(Write(charge.key, state, algorithm.expiry(state, counter)))
        readings.append(Reading(charge, now, at, used, details, taken, objects))
    return readings, writes
