"""The real algorithms and a private store, on a clock that the caller moves."""

from ..core.counters import DECIDE, SETTLE, Charge, refunds
from ..core.decision import Decision, judge
from ..stores.memory import MemoryStore


class Lab:
    def __init__(self) -> None:
        self.now = 0
        self.store = MemoryStore(lambda: self.now)

    def decide(self, charges: list[Charge]) -> Decision:
        self.store.run(DECIDE, charges)
        return judge(charges)

    def give_back(self, charges: list[Charge]) -> None:
        self.store.run(SETTLE, refunds(charges))
