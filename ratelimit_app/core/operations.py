"""One atomic operation over several counters, for stores that run Python. redis.lua is its twin."""

from collections.abc import Sequence
from typing import NamedTuple

from .algorithms import PENALTY
from .clock import SECOND
from .counters import CARRIED, DECIDE, ENFORCED, RESET, RESTORE, SETTLE, SHADOW, Charge, Reading, State

_LONGEST_STEP_BACK = 60 * SECOND  # A clock that steps back by less gives no quota, and is waited for.


class Write(NamedTuple):
    """What a store must keep under a key, and when that stops mattering. A state of None is a deletion."""

    key: str
    state: State | None
    expiry: int = 0


def perform(
    operation: int, charges: Sequence[Charge], stored: Sequence[State | None], now: int
) -> tuple[list[Reading], list[Write]]:
    found = []
    objecting_groups = set()
    penalties: dict[int, int] = {}  # The longest that is due, by group.
    refused, carried = False, 0
    for charge, before in zip(charges, stored, strict=True):
        counter = charge.counter
        if before and before[0] > now + _LONGEST_STEP_BACK:
            before = counter.algorithm.after_clock_jump(before, counter, now)
        state = counter.algorithm.advance(before, counter, now)
        at, used, *details = counter.algorithm.read(state, counter, charge.room - charge.cost - carried)
        used += carried
        carried = used if counter.role == CARRIED else 0
        is_over = operation != SETTLE and used + charge.cost > charge.room
        objects = is_over and counter.role in (ENFORCED, SHADOW)
        if objects:
            objecting_groups.add(counter.group)
            refused = refused or counter.role == ENFORCED
        if is_over and charge.penalty > penalties.get(counter.group, 0):
            penalties[counter.group] = charge.penalty
        found.append((charge, state, at, used, details, objects))

    readings, writes = [], []
    for charge, state, at, used, details, objects in found:
        counter, cost, charged_at, taken = charge.counter, charge.cost, at, False
        if operation == DECIDE and counter.algorithm.is_penalty:
            if not used and counter.group in objecting_groups and counter.group in penalties:
                state = PENALTY.lasting(now, penalties[counter.group])
                details, taken, objects = list(state[2:]), True, True
        elif operation == DECIDE:
            taken = (
                counter.role in (ENFORCED, SHADOW) and not refused and counter.group not in objecting_groups
            )
        elif operation == SETTLE:
            taken, charged_at = True, charge.mark
        elif operation == RESTORE:
            taken, cost = cost > used, cost - used
        elif operation == RESET:
            writes.append(Write(charge.key, None))
        if taken:
            state = counter.algorithm.add(state, charge, cost, charged_at)
            writes.append(Write(charge.key, state, counter.algorithm.expiry(state, counter)))
        readings.append(Reading(charge, now, at, used, (details[0], details[1]), taken, objects))
    return readings, writes
