"""Recent refusals, so that a flood is answered without the store, and an outage lets nobody back in."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from .clock import SECOND, Clock
from .counters import ENFORCED, Charge, Counter, Reading
from .decision import Decision, fits_at

_MOST = 2000
_MOST_STANDING = 20_000
_FIRST_SWEEP = 500

Question = tuple[tuple[object, ...], ...]


class _Standing(NamedTuple):
    """A counter's last refusal of a subject."""

    reading: Reading
    ends: int


class RefusalMemory:
    """A refusal stands until its retry time, but while the store is up it is trusted for a second at most."""

    def __init__(self, clock: Clock) -> None:
        self.known: dict[Question, tuple[int, Decision]] = {}
        self._clock = clock
        self._by_subject: dict[str, set[Question]] = {}
        self._standing: dict[str, dict[str, _Standing]] = {}  # By subject and counter.
        self._sweep_at = _FIRST_SWEEP

    def recall(self, charges: Sequence[Charge]) -> Decision | None:
        question = _question(charges)
        known = self.known.get(question)
        if known is None:
            return None
        answered, refusal = known
        age, wait = (self._clock() - answered) / SECOND, refusal.retry_after
        if not 0 <= age < min(1, wait or 1):
            self.known.pop(question, None)
            return None
        return refusal.after(age)

    def remember(self, charges: Sequence[Charge], refusal: Decision) -> None:
        for index, reading in enumerate(refusal.readings):
            if reading.objects and not reading.store_failed and _is_enforced_rate(reading.charge.counter):
                self._keep_for_an_outage(reading, fits_at(reading, refusal.readings[index - 1]))
        if not all(map(_would_stand, refusal.readings)):
            return
        if len(self.known) >= _MOST or len(self._by_subject) >= _MOST:
            self.known, self._by_subject = {}, {}
        question = _question(charges)
        self.known[question] = self._clock(), refusal
        for charge in charges:
            self._by_subject.setdefault(charge.subject, set()).add(question)

    def standing(self, charge: Charge) -> Reading | None:
        """For when the store is down: its last refusal by this counter, if that holds for the charge."""
        standing = self._standing.get(charge.subject, {}).get(charge.counter.name)
        if standing is None:
            return None
        last = standing.reading
        if not last.charge.cost <= charge.cost <= charge.room:
            return None
        if last.used + charge.cost <= charge.room or charge.counter.amount != last.charge.counter.amount:
            return None
        now = self._clock()
        if now >= standing.ends:
            return None
        return Reading(charge, now, last.at, last.used, last.details, objects=True, store_failed=True)

    def forget(self, subject: str) -> None:
        self._standing.pop(subject, None)
        for question in list(self._by_subject.pop(subject, ())):
            self.known.pop(question, None)

    def forget_after_edit(self, subjects: Collection[str] | None) -> None:
        """Any edit can end a refusal, but only a reset changes what is used. None stands for all subjects."""
        self.known, self._by_subject = {}, {}
        if subjects is None:
            self._standing = {}
        for subject in subjects or ():
            self._standing.pop(subject, None)

    def _keep_for_an_outage(self, reading: Reading, ends: int | None) -> None:
        if ends is None:  # A cost that can never fit says nothing of what is used.
            return
        if len(self._standing) >= self._sweep_at:
            self._sweep()
        charge = reading.charge
        self._standing.setdefault(charge.subject, {})[charge.counter.name] = _Standing(reading, ends)

    def _sweep(self) -> None:
        """Drop the refusals that have ended and, if that leaves little room, the oldest too."""
        now = self._clock()
        for subject, by_counter in self._standing.copy().items():
            refusals = by_counter.copy().values()
            if refusals and all(now >= refusal.ends for refusal in refusals):
                self._standing.pop(subject, None)
        if len(self._standing) > _MOST_STANDING * 0.75:
            for subject in list(self._standing.copy())[: _MOST_STANDING // 2]:
                self._standing.pop(subject, None)
        self._sweep_at = min(max(_FIRST_SWEEP, 2 * len(self._standing)), _MOST_STANDING)


def _question(charges: Sequence[Charge]) -> Question:
    return tuple([(one.counter, one.subject, one.cost, one.room, one.penalty) for one in charges])


def _would_stand(reading: Reading) -> bool:
    """Not if quota can come back early: a slot, a charge that `count` refunds, or an estimated cost."""
    charge = reading.charge
    counter = charge.counter
    if reading.store_failed:
        return False
    if not reading.objects or counter.role != ENFORCED or counter.algorithm.is_penalty:
        return True
    if charge.cost > counter.room:
        return True
    is_estimate = charge.cost > 1 or not counter.counts_requests
    return _is_enforced_rate(counter) and not counter.policy.count and not is_estimate


def _is_enforced_rate(counter: Counter) -> bool:
    return counter.role == ENFORCED and not counter.algorithm.holds_slot
