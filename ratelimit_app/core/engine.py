"""Puts charges to the store and says what came of them."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from . import clock
from .counters import DECIDE, PEEK, SETTLE, Call, Charge
from .decision import Decision, judge
from .leases import Leases
from .waiting import WaitingRoom

_MAX_REFUSALS = 2000


class Backend(Protocol):
    @property
    def submit(self) -> Callable[[Call], Awaitable[None]]: ...

    def run(self, operation: int, charges: list[Charge]) -> None: ...

    def run_many(self, calls: Sequence[Call]) -> None: ...


class Engine:
    def __init__(self, store: Backend, max_waiting: int) -> None:
        self.store = store
        self.leases = Leases(store.run_many)
        self._room = WaitingRoom(max_waiting)
        self._refusals: dict[object, tuple[int, Decision]] = {}

    def decide(self, charges: list[Charge]) -> Decision:
        if self._refusals and (refusal := self._recall(charges)):
            return refusal
        self.store.run(DECIDE, charges)
        return self._conclude(charges)

    async def adecide(self, charges: list[Charge]) -> Decision:
        if self._refusals and (refusal := self._recall(charges)):
            return refusal
        await self.store.submit((DECIDE, charges))
        return self._conclude(charges)

    def decide_and_wait(self, charges: list[Charge]) -> Decision:
        """For a thread: sleeps out a shaper's delay, or refuses it when too many threads sleep already."""
        for charge in charges:
            if charge.counter.kind == "leaky_bucket":
                break
        else:
            return self.decide(charges)
        if not self._room.book():
            return self.decide(without_waiting(charges))
        delay = 0.0
        try:
            decision = self.decide(charges)
            delay = decision.delay
        finally:
            self._room.confirm(needed=delay > 0)
        if delay:
            try:
                time.sleep(delay)
            finally:
                self._room.leave()
        return decision

    def peek(self, charges: list[Charge]) -> Decision:
        self.store.run(PEEK, charges)
        return judge(charges)

    def settle(self, adjustments: list[Charge]) -> None:
        self.store.run(SETTLE, adjustments)

    async def asettle(self, adjustments: list[Charge]) -> None:
        await self.store.submit((SETTLE, adjustments))

    def forget_refusals(self) -> None:
        self._refusals = {}

    def close(self) -> None:
        self.leases.close()

    def _conclude(self, charges: list[Charge]) -> Decision:
        decision = judge(charges)
        if decision.slots:
            self.leases.hold(decision.slots)
        elif not decision.allowed and all(_refusal_would_stand(charge) for charge in charges):
            if len(self._refusals) >= _MAX_REFUSALS:
                self.forget_refusals()
            self._refusals[_question(charges)] = clock.now(), decision
        return decision

    def _recall(self, charges: list[Charge]) -> Decision | None:
        """A refusal stands until its retry time, but is trusted for a second at most."""
        question = _question(charges)
        known = self._refusals.get(question)
        if known is None:
            return None
        answered, refusal = known
        now, wait = clock.now(), refusal.retry_after
        if not answered <= now < answered + min(1, wait or 1) * clock.SECOND:
            self._refusals.pop(question, None)
            return None
        wait = wait and wait - (now - answered) / clock.SECOND
        return Decision(
            allowed=False,
            remaining=refusal.remaining,
            retry_after=wait,
            violated=refusal.violated,
            tightest=refusal.tightest,
            charges=refusal.charges,
        )


def without_waiting(charges: list[Charge]) -> list[Charge]:
    """Make enforced shapers admit only what could leave at once. That is no fault to be penalised."""
    shaped = set()
    for charge in charges:
        if charge.counter.kind == "leaky_bucket" and not charge.counter.shadow:
            charge.room = min(charge.room, charge.cost)
            shaped.add(charge.counter.group)
        elif charge.counter.kind == "penalty" and charge.counter.group in shaped:
            charge.cost = charge.room = 0
    return charges


def _question(charges: list[Charge]) -> object:
    return tuple([(charge.counter, charge.subject, charge.cost, charge.room) for charge in charges])


def _refusal_would_stand(charge: Charge) -> bool:
    return not charge.store_failed and (charge.counter.steady or charge.fits)
