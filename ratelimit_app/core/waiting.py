"""Acquiring a permit for a caller that is willing to wait for room."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence

from .clock import SECOND
from .decision import Decision, judge
from .permit import Permit
from .rules import Claim

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5
_LONGEST_SLEEP = 15
_jitter = random.SystemRandom()


def acquire_within(seconds: float, permit: Permit, claims: Callable[[], Sequence[Claim]]) -> bool:
    """Wait for room, and for any shaper, unless that many seconds cannot be enough.

    The claims are made anew for each attempt, so that a waiter follows edits.
    """
    patience = _Patience(seconds)
    while not (decision := permit.reserve(claims(), patience.seconds_left)).allowed:
        if (pause := patience.pause_after(decision)) is None:
            return False
        permit.waited += pause
        time.sleep(pause)
    if decision.delay:
        time.sleep(decision.delay)
    return True


async def aacquire_within(
    seconds: float, permit: Permit, claims: Callable[[], Awaitable[Sequence[Claim]]]
) -> bool:
    patience = _Patience(seconds)
    while not (decision := await permit.areserve(await claims(), patience.seconds_left)).allowed:
        if (pause := patience.pause_after(decision)) is None:
            return False
        permit.waited += pause
        await asyncio.sleep(pause)
    if decision.delay:
        await asyncio.sleep(decision.delay)
    return True


class _Patience:
    """A deadline, and pauses that grow and scatter so that many waiters do not ask together."""

    def __init__(self, seconds: float) -> None:
        self.seconds_left = seconds
        self._deadline = time.monotonic() + seconds
        self._backoff = _FIRST_PAUSE

    def pause_after(self, refusal: Decision) -> float | None:
        """The seconds until the next attempt, or None if the time that is left cannot be enough."""
        certain, left = _certain_wait(refusal), self._deadline - time.monotonic()
        if certain is None or max(certain, _longest_queue(refusal)) >= left:
            return None
        pause = min(left, _LONGEST_SLEEP, certain + _jitter.uniform(0.5, 1) * self._backoff)
        self._backoff = min(_LONGEST_PAUSE, self._backoff * 2)
        self.seconds_left = max(left - pause, 1 / SECOND)  # Never none: the last attempt is patient too.
        return pause


def _certain_wait(refusal: Decision) -> float | None:
    """A slot can come back at any moment, so only the other limits are certain to take time."""
    if refusal.retry_after is None:
        return None
    if refusal.tightest is None or not refusal.tightest.charge.counter.algorithm.holds_slot:
        return refusal.retry_after
    return judge([one for one in refusal.readings if not one.charge.counter.algorithm.holds_slot]).retry_after


def _longest_queue(refusal: Decision) -> float:
    shapers = [reading for reading in refusal.readings if reading.charge.counter.visible and reading.used]
    return max((one.charge.counter.algorithm.delay(one) for one in shapers), default=0) / SECOND
