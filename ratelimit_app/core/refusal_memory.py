"""Recent refusals, so that a flood is answered without the store."""

from collections.abc import Sequence

from .clock import SECOND, Clock
from .counters import ENFORCED, Charge, Reading
from .decision import Decision

_MOST = 2000

Question = tuple[tuple[object, ...], ...]


class RefusalMemory:
    """A refusal stands until its retry time, but is trusted for a second at most."""

    def __init__(self, clock: Clock) -> None:
        self.known: dict[Question, tuple[int, Decision]] = {}
        self._clock = clock
        self._by_subject: dict[str, set[Question]] = {}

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
        if not all(map(_would_stand, refusal.readings)):
            return
        if len(self.known) >= _MOST or len(self._by_subject) >= _MOST:
            self.forget_all()
        question = _question(charges)
        self.known[question] = self._clock(), refusal
        for charge in charges:
            self._by_subject.setdefault(charge.subject, set()).add(question)

    def forget(self, subject: str) -> None:
        for question in list(self._by_subject.pop(subject, ())):
            self.known.pop(question, None)

    def forget_all(self) -> None:
        self.known, self._by_subject = {}, {}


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
    return not counter.algorithm.holds_slot and not counter.policy.count and charge.cost <= 1
