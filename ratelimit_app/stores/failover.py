"""A store that never raises: what the shared store cannot answer follows its policy's on_store_failure."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..core.counters import DECIDE, ENFORCED, PEEK, RESET, SETTLE, Call, Charge, Reading, refunds
from ..core.decision import judge
from .base import Answer, Exchange, SpansSlots, Store, StoreError
from .batching import Batcher
from .breaker import Breaker, Listener
from .memory import MemoryStore

T = TypeVar("T")
MAX_LOCAL_COUNTERS = 100_000
_WHOLE_STORE = ""


class Failover:
    """The shared store, behind a breaker, with counters in memory to fall back on."""

    def __init__(
        self, shared: Store, listener: Listener, last_refusal: Callable[[Charge], Reading | None]
    ) -> None:
        self.shared = shared
        self._last_refusal = last_refusal
        self.breaker = Breaker(shared, listener)
        self._local = MemoryStore(most=MAX_LOCAL_COUNTERS)
        self._batcher = Batcher(self._start, self._give_up, self.run_many)
        self.arun = self._batcher.submit

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        if not self._is_plain(operation, charges):
            return self.run_many([Call(operation, charges)])[0]
        try:
            return self.shared.run(operation, charges)
        except StoreError as error:
            return self._give_up(Call(operation, charges), error)

    def run_many(self, calls: Sequence[Call]) -> list[list[Reading]]:
        """For each call, a reading for each charge. A cluster's come back grouped by subject."""
        answers: list[list[Reading]] = [[] for _ in calls]
        by_shard: dict[str, list[tuple[list[Reading], Call]]] = defaultdict(list)
        for answer, (operation, charges) in zip(answers, calls, strict=True):
            if operation == SETTLE:  # A refund goes only to the store that was charged.
                answer += self._run_locally(SETTLE, [charge for charge in charges if charge.local])
                charges = [charge for charge in charges if not charge.local]
            elif operation == RESET:
                self._run_locally(RESET, charges)
            parts = self._by_subject(charges)
            if operation == DECIDE and len(parts) > 1:
                answer += self._decide_in_turn(parts)
            else:
                for part in parts:
                    by_shard[self._shard(part[0].key)].append((answer, Call(operation, part)))
        for shard, batch in by_shard.items():
            found = self._send(shard, [call for _, call in batch])
            for (answer, _), readings in zip(batch, found, strict=True):
                answer += readings
        return answers

    def attempt(self, name: str, use_note: Callable[[Store], T]) -> T:
        """Work on a note. Raises StoreError, at once if its shard is known to be down."""
        if self._shard(name) in self.breaker.down:
            raise StoreError("the store is down")
        try:
            return use_note(self.shared)
        except StoreError as error:
            if not self.shared.sharded:  # Or a request that waited for this would wait again for itself.
                self.breaker.trip(_WHOLE_STORE, name, error)
            raise

    def close(self) -> None:
        self.breaker.close()
        self._batcher.close()
        self.shared.close()

    def _by_subject(self, charges: Sequence[Charge]) -> list[Sequence[Charge]]:
        if not self.shared.splits_subjects:
            return [charges] if charges else []
        parts = defaultdict(list)
        for charge in charges:
            parts[charge.subject].append(charge)
        return list(parts.values())

    def _decide_in_turn(self, parts: list[Sequence[Charge]]) -> list[Reading]:
        """No call spans a cluster's slots, so take one subject at a time and give back after a refusal."""
        parts.sort(key=lambda part: any(charge.counter.algorithm.shapes for charge in part))
        readings: list[Reading] = []
        for part in parts:
            readings += self.run(DECIDE if judge(readings).allowed else PEEK, part)
        if judge(readings).allowed:
            return readings
        self.run(SETTLE, refunds(readings))
        return [reading.replace(taken=False) for reading in readings]

    def _shard(self, key: str) -> str:
        if _WHOLE_STORE in self.breaker.down:
            return _WHOLE_STORE
        try:
            return self.shared.shard(key)
        except StoreError as error:
            self.breaker.trip(_WHOLE_STORE, key, error)
            return _WHOLE_STORE

    def _is_plain(self, operation: int, charges: Sequence[Charge]) -> bool:
        """Whether the call can go to the shared store as it is."""
        if self.breaker.down:
            return False
        if self.shared.splits_subjects and (self.shared.sharded or len(self._by_subject(charges)) != 1):
            return False
        if operation == SETTLE:
            for charge in charges:
                if charge.local:
                    return False
        return operation != RESET

    def _start(self, calls: Sequence[Call]) -> Exchange | None:
        return self.shared.start(calls) if all(self._is_plain(*call) for call in calls) else None

    def _send(self, shard: str, calls: list[Call]) -> list[list[Reading]]:
        if shard in self.breaker.down or (self.shared.sharded and shard == _WHOLE_STORE):
            return [self._fall_back(*call) for call in calls]
        answers: Sequence[Answer]
        try:
            answers = self.shared.run_many(calls)
        except StoreError as error:
            answers = [error] * len(calls)
        return [
            self._give_up(call, answer, shard) if isinstance(answer, StoreError) else answer
            for call, answer in zip(calls, answers, strict=True)
        ]

    def _give_up(self, call: Call, error: StoreError, shard: str = _WHOLE_STORE) -> list[Reading]:
        if isinstance(error, SpansSlots) and len(self._by_subject(call.charges)) > 1:
            return self.run(*call)
        self.breaker.trip(shard, call.charges[0].subject, error)
        return self._fall_back(*call)

    def _fall_back(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        readings = [Reading(charge, objects=_fails_closed(charge), store_failed=True) for charge in charges]
        # An unanswered refund or release is dropped: it may have run, and its window or lease will end.
        if operation != PEEK and (operation != DECIDE or any(reading.objects for reading in readings)):
            return readings
        own = [charge for charge in charges if _fails_over(charge)]
        refusals = [self._last_refusal(charge) for charge in own]
        counted = self._run_locally(PEEK if any(refusals) else operation, own)
        local = (refusal or reading for refusal, reading in zip(refusals, counted, strict=True))
        return [next(local) if _fails_over(reading.charge) else reading for reading in readings]

    def _run_locally(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        return [reading.replace(store_failed=True) for reading in self._local.run(operation, charges)]


def _fails_over(charge: Charge) -> bool:
    return charge.counter.policy.on_store_failure == "local"


def _fails_closed(charge: Charge) -> bool:
    return charge.counter.policy.on_store_failure == "closed" and charge.counter.role == ENFORCED
