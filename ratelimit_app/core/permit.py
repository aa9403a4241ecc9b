"""A permit is the life of one use: acquired in stages, then released. It knows nothing of HTTP."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from . import clock
from .charges import charges_for, once_each
from .costs import Cost, as_table
from .counters import Charge, Reading, refunds
from .decision import BLOCKED, UNLIMITED, Decision, judge, would_only_queue
from .engine import Engine
from .policy import Policy, trial_name
from .rules import Claim
from .settlement import adjustments_for
from .trials import openings, second_opinion
from .uses import Ending, TrueCosts, Use

_WITHOUT_STATUS = Ending()


class Journal(Protocol):
    """Where released permits are reported."""

    def record(self, permit: "Permit") -> bool:
        """Never blocks. Returns whether the permit should be announced too."""

    def announce(self, permit: "Permit") -> None: ...

    async def aannounce(self, permit: "Permit") -> None: ...


class Permit:
    """What a use has claimed and been charged. `origin` tells the journal where it came from."""

    decision = UNLIMITED  # The refusal, or else the admission over all the stages.
    claims: Sequence[Claim] = ()  # Of the stages that were admitted.
    readings: Sequence[Reading] = ()  # Of those stages too.
    slots: Sequence[Reading] = ()
    refused_claims: Sequence[Claim] = ()
    blocked_subject = ""
    waited = 0.0
    _ending = _WITHOUT_STATUS
    _true_costs: TrueCosts | None = None
    _objecting_trials: frozenset[str] = frozenset()

    def __init__(self, engine: Engine, journal: Journal | None = None, origin: object = None) -> None:
        self._engine = engine
        self._journal = journal
        self.origin = origin

    def reserve(self, claims: Sequence[Claim], patience: float | None = None) -> Decision:
        """One attempt, which never sleeps. Shapers admit a delay of up to `patience` seconds, or any."""
        charges = self._charges_for(claims, patience)
        return self._accept(claims, self._engine.decide(charges) if charges else UNLIMITED)

    async def areserve(self, claims: Sequence[Claim], patience: float | None = None) -> Decision:
        charges = self._charges_for(claims, patience)
        return self._accept(claims, await self._engine.adecide(charges) if charges else UNLIMITED)

    def acquire(self, claims: Sequence[Claim]) -> bool:
        """For a server's thread, which waits in a shaper's queue only if there is a seat for it."""
        decision = self.reserve(claims, patience=0)
        if decision.allowed or not any(map(_objects_to_waiting, decision.readings)):
            return decision.allowed
        # The seat comes first, because a place in a queue cannot be given back.
        needs_seat = would_only_queue(decision)
        if needs_seat and not self._engine.seats.acquire(blocking=False):
            return False
        try:
            decision = self.reserve(claims)
            time.sleep(decision.delay)
        finally:
            if needs_seat:
                self._engine.seats.release()
        return decision.allowed

    async def aacquire(self, claims: Sequence[Claim]) -> bool:
        decision = await self.areserve(claims)
        if decision.delay:
            await asyncio.sleep(decision.delay)
        return decision.allowed

    def peek(self, claims: Sequence[Claim]) -> Decision:
        """What `reserve` would decide."""
        decision = self._engine.peek(self._charges_for(claims, None))
        return self.decision if self.blocked_subject else decision

    def block(self, subject: str, until: int = 0) -> None:
        """Until a time in microseconds, or 0 for no end."""
        self.blocked_subject = subject
        self.decision = (
            BLOCKED.replace(retry_after=(until - clock.now()) / clock.SECOND) if until else BLOCKED
        )

    def set_true_cost(self, cost: Cost, policies: Iterable[str | None] = (None,)) -> None:
        """To be settled at the release. None stands for every policy that is not named."""
        names = list(policies)
        names += [trial_name(name) for name in names if name]
        amounts = {(name, unit): amount for name in names for unit, amount in as_table(cost).items()}
        self._true_costs = {**(self._true_costs or {}), **amounts}

    def withdraw(self, is_free: Callable[[Policy], bool]) -> None:
        """Give back at once what these policies charged, as if they had never been claimed."""
        freed = [reading for reading in self.readings if is_free(reading.charge.counter.policy)]
        self.readings = [reading for reading in self.readings if reading not in freed]
        self.claims = [claim for claim in self.claims if not is_free(claim.rule.policy)]
        self.decision = judge(self.readings)
        self._engine.settle(refunds(freed))

    def release(self, ending: Ending = _WITHOUT_STATUS) -> None:
        """Settle what is owed, return the slots and report the use."""
        adjustments = self._end(ending)
        if self.refused_claims and (charges := self._second_opinion()):
            adjustments += self._note_trials(self._engine.decide(charges).readings, self.decision.readings)
        if adjustments:
            self._show_settlement(self._engine.settle(adjustments))
        # Only now, or the record could be ahead of the store, and be taken for usage that it had lost.
        if self._journal and self._journal.record(self):
            self._journal.announce(self)

    async def arelease(self, ending: Ending = _WITHOUT_STATUS) -> None:
        try:
            adjustments = self._end(ending)
            if self.refused_claims and (charges := self._second_opinion()):
                tried = await self._engine.adecide(charges)
                adjustments += self._note_trials(tried.readings, self.decision.readings)
            if adjustments:
                self._show_settlement(await self._engine.asettle(adjustments))
        finally:  # A disconnect can cancel the wait.
            should_announce = self._journal and self._journal.record(self)
        if self._journal and should_announce:
            await self._journal.aannounce(self)

    def as_use(self) -> Use:
        """For once it has ended."""
        return Use(
            self.decision,
            self.claims,
            self.readings,
            self.refused_claims,
            self.blocked_subject,
            self._ending,
            self.waited,
            self._true_costs,
            self._objecting_trials,
        )

    def _charges_for(self, claims: Sequence[Claim], patience: float | None) -> list[Charge]:
        charges = []
        for claim in claims:
            if claim.denied:
                self.block(claim.subject, claim.denied_until)
            charges += charges_for(claim.counters, claim.subject, claim.cost, patience)
        if self.blocked_subject:
            return []
        return once_each(charges, self.readings) if self.readings or len(claims) > 1 else charges

    def _accept(self, claims: Sequence[Claim], decision: Decision) -> Decision:
        if self.blocked_subject:
            return self.decision
        if not decision.allowed:
            self.decision, self.refused_claims = decision, claims
            return decision
        self.refused_claims = ()
        if decision.delay:
            self.waited += decision.delay
        if self.claims:
            self.claims = [*self.claims, *claims]
            self.readings = [*self.readings, *decision.readings]
            self.decision = judge(self.readings)
        else:
            self.claims, self.readings, self.decision = claims, decision.readings, decision
        for reading in decision.readings:
            if reading.charge.counter.algorithm.holds_slot and reading.taken and reading.charge.cost:
                self.slots = [*self.slots, reading]
                self._engine.leases.hold(self, self.slots)
        return decision

    def _end(self, ending: Ending) -> list[Charge]:
        """Returns the adjustments that the counters need."""
        self._ending = ending
        if self.slots:
            self._engine.leases.drop(self)
        if self._owes_what_it_paid():
            return refunds(self.slots) if self.slots else []
        if not self.readings:
            return []
        adjustments = adjustments_for(self.readings, self.as_use().price)
        for claim in self.claims:
            if claim.rule.trial_of:
                return adjustments + self._note_trials(self.readings, self.readings)
        return adjustments

    def _owes_what_it_paid(self) -> bool:
        for claim in self.claims:
            if claim.rule.may_change_price:
                return False
        return self.decision.allowed and not self._true_costs

    def _second_opinion(self) -> list[Charge]:
        return second_opinion(self.decision, self.refused_claims, self.readings)

    def _note_trials(self, tried: Sequence[Reading], real: Sequence[Reading]) -> list[Charge]:
        """Returns the adjustments that give a trial's new windows the usage so far."""
        opened = openings(tried, real)
        objecting = [reading for reading in tried if reading.objects]
        objecting += [reading for reading, used in opened if used + reading.charge.cost > reading.charge.room]
        self._objecting_trials |= {reading.charge.counter.policy.name for reading in objecting}
        return [reading.adjustment(used) for reading, used in opened]

    def _show_settlement(self, settled: Sequence[Reading]) -> None:
        """Make the admission say what remains after the settlement. A slot shows as it was while held."""
        if self.decision.allowed and not self._owes_what_it_paid():
            latest = {}
            for reading in settled:
                if reading.now and reading.charge.counter.algorithm.counts_cost:
                    latest[reading.charge.key] = reading
            readings = [latest.get(reading.charge.key, reading) for reading in self.readings]
            self.decision = judge(readings).replace(delay=self.decision.delay)


def _objects_to_waiting(reading: Reading) -> bool:
    counter = reading.charge.counter
    return reading.objects and counter.algorithm.shapes and reading.charge.room < counter.room
