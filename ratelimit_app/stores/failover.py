"""A store that never raises: what the shared store cannot answer follows its policy's on_store_failure."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..core.counters import DECIDE, PEEK, RESET, SETTLE, Call, Charge, refunds
from ..core.decision import judge
from .base import Exchange, Store, StoreError
from .batching import Batcher
from .breaker import Breaker, Listener
from .memory import MemoryStore

T = TypeVar("T")
MAX_LOCAL_COUNTERS = 100_000


class Failover:
    def __init__(self, shared: Store, listener: Listener) -> None:
        self.shared = shared
        self.breaker = Breaker(shared, listener)
        self._local = MemoryStore(most=MAX_LOCAL_COUNTERS)
        self._batcher = Batcher(self._start, self._give_up, self.run_many)
        self.submit = self._batcher.submit

    def run(self, operation: int, charges: list[Charge]) -> None:
        if not self._is_plain(operation, charges):
            self.run_many([(operation, charges)])
            return
        try:
            self.shared.run(operation, charges)
        except StoreError as error:
            self._give_up([(operation, charges)], error)

    def run_many(self, calls: Sequence[Call]) -> None:
        by_shard = defaultdict(list)
        for operation, charges in calls:
            if operation == SETTLE:  # A refund goes only to the store that was charged.
                self._local.run(SETTLE, [charge for charge in charges if charge.store_failed])
                charges = [charge for charge in charges if not charge.store_failed]
            elif operation == RESET:
                self._local.run(RESET, [charge.adjustment(0) for charge in charges])
            parts = self._by_subject(charges)
            if operation == DECIDE and len(parts) > 1:
                self._decide_in_turn(parts)
            else:
                for part in parts:
                    by_shard[self._shard(part[0].key)].append((operation, part))
        for shard, batch in by_shard.items():
            self._send(shard, batch)

    def attempt(self, name: str, use_note: Callable[[Store], T]) -> T:
        """Work on a note. Raises StoreError, at once if its shard is known to be down."""
        if self._shard(name) in self.breaker.down:
            raise StoreError("the store is down")
        return use_note(self.shared)

    def close(self) -> None:
        self.breaker.close()
        self._batcher.close()
        self.shared.close()

    def _by_subject(self, charges: list[Charge]) -> list[list[Charge]]:
        if not self.shared.sharded:
            return [charges] if charges else []
        parts = defaultdict(list)
        for charge in charges:
            parts[charge.subject].append(charge)
        return list(parts.values())

    def _decide_in_turn(self, parts: list[list[Charge]]) -> None:
        """No call spans a cluster's slots, so take one subject at a time and give back after a refusal."""
        parts.sort(key=lambda part: any(charge.counter.kind == "leaky_bucket" for charge in part))
        taken: list[Charge] = []
        allowed = True
        for part in parts:
            self.run(DECIDE if allowed else PEEK, part)
            allowed = allowed and judge(part).allowed
            taken += (charge for charge in part if charge.taken and charge.counter.kind != "penalty")
        if not allowed:
            self.run(SETTLE, refunds(taken))
            for charge in taken:
                charge.taken = False

    def _shard(self, key: str) -> str:
        if "" in self.breaker.down:  # The whole store.
            return ""
        try:
            return self.shared.shard(key)
        except StoreError as error:
            self.breaker.trip("", key, error)
            return ""

    def _is_plain(self, operation: int, charges: list[Charge]) -> bool:
        """Whether the call can go to the shared store as it is."""
        if self.breaker.down or self.shared.sharded:
            return False
        return operation == DECIDE or (operation == SETTLE and not any(one.store_failed for one in charges))

    def _start(self, calls: Sequence[Call]) -> Exchange | None:
        return self.shared.start(calls) if all(self._is_plain(*call) for call in calls) else None

    def _send(self, shard: str, calls: list[Call]) -> None:
        if shard in self.breaker.down or (self.shared.sharded and not shard):
            self._give_up(calls, None, shard)
            return
        try:
            self.shared.run_many(calls)
        except StoreError as error:
            self._give_up(calls, error, shard)

    def _give_up(self, calls: Sequence[Call], error: StoreError | None, shard: str = "") -> None:
        if error:
            self.breaker.trip(shard, calls[0][1][0].subject, error)
        for operation, charges in calls:
            if not charges[0].now:
                self._fall_back(operation, charges)

    def _fall_back(self, operation: int, charges: list[Charge]) -> None:
        for charge in charges:
            charge.store_failed = True
        # An unanswered refund or release is dropped: it may have run, and its window or lease will end.
        if operation == PEEK or (operation == DECIDE and not judge(charges).unavailable):
            local = [charge for charge in charges if charge.counter.policy.on_store_failure == "local"]
            self._local.run(operation, local)
