"""What a process's permits share: the store, recent refusals, leases and seats for waiting."""

import asyncio
import threading
from collections.abc import Sequence
from typing import Protocol

from . import clock
from .counters import DECIDE, PEEK, SETTLE, Call, Charge, Reading, refunds
from .decision import Decision, judge
from .leases import Leases
from .refusal_memory import RefusalMemory


class Backend(Protocol):
    """A store that always answers."""

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Reading]: ...

    def arun(self, operation: int, charges: Sequence[Charge]) -> asyncio.Future[list[Reading]]: ...

    def run_many(self, calls: Sequence[Call]) -> Sequence[object]: ...


class Engine:
    """Puts charges to the store and says what came of them."""

    def __init__(self, store: Backend, max_waiting: int = 0, refusals: RefusalMemory | None = None) -> None:
        self.store = store
        self.leases = Leases(store.run_many)
        self.refusals = refusals or RefusalMemory(clock.now)
        self.seats = threading.Semaphore(max_waiting)  # For threads that sleep in a shaper's queue.

    def decide(self, charges: Sequence[Charge]) -> Decision:
        if self.refusals.known and (refusal := self.refusals.recall(charges)):
            return refusal
        decision = judge(self.store.run(DECIDE, charges))
        if not decision.allowed:
            self.refusals.remember(charges, decision)
        return decision

    async def adecide(self, charges: Sequence[Charge]) -> Decision:
        if self.refusals.known and (refusal := self.refusals.recall(charges)):
            return refusal
        answer = self.store.arun(DECIDE, charges)
        try:
            decision = judge(await answer)
        except asyncio.CancelledError:
            # The store gives back what is cancelled before it answers. This is for just afterwards.
            if not answer.cancelled() and (unwanted := refunds(answer.result())):
                self.store.arun(SETTLE, unwanted)
            raise
        if not decision.allowed:
            self.refusals.remember(charges, decision)
        return decision

    def peek(self, charges: Sequence[Charge]) -> Decision:
        return judge(self.store.run(PEEK, charges) if charges else ())

    def settle(self, adjustments: Sequence[Charge]) -> list[Reading]:
        readings = []
        for charges in self._rounds(adjustments):
            readings += self.store.run(SETTLE, charges)
        return readings

    async def asettle(self, adjustments: Sequence[Charge]) -> list[Reading]:
        # All are sent before any is awaited, because a disconnect can cancel the wait.
        answers = [self.store.arun(SETTLE, charges) for charges in self._rounds(adjustments)]
        return [reading for answer in answers for reading in await answer]

    def _rounds(self, adjustments: Sequence[Charge]) -> list[list[Charge]]:
        """A call can change a counter only once. Quota that comes back also ends a remembered refusal."""
        rounds: list[list[Charge]] = []
        changed = set()
        for charge in adjustments:
            counter, subject = charge.counter, charge.subject
            if charge.cost < 0 and counter.algorithm.counts_cost:
                self.refusals.forget(subject)
            if not rounds or (counter.name, subject) in changed:
                rounds.append([])
            changed.add((counter.name, subject))
            rounds[-1].append(charge)
        return rounds
