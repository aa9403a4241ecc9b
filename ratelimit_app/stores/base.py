"""The interface that every store has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from ..core.clock import Clock
from ..core.counters import Call, Charge, Reading


class StoreError(Exception):
    """The store did not answer in time, or would not do the work. The call may or may not have run."""


class SpansSlots(StoreError):
    """The server turns out to be a cluster. The call did not run, and must be made a subject at a time."""


class BadAddress(ValueError):
    """Says what is wrong with a store's URL or options, and never repeats them: they may hold a password."""


Answer = list[Reading] | StoreError


class Exchange(Protocol):
    """Calls that have been sent, for an event loop to watch."""

    fileno: int
    timeout: float

    def receive(self, last_chance: bool) -> Sequence[Answer | None] | None:
        """Read what has arrived. Once that is all, or on the last chance, there is an answer for each call.

        An answer of None means that the call wrote nothing, and is to be made again.
        """

    def close(self) -> None: ...


class Store(ABC):
    """Keeps counters, and notes."""

    shared = True  # Whether other processes see the same counters.
    sharded = False  # Whether parts of it can fail alone.
    splits_subjects = False  # Whether a call can hold only one subject.
    clock: Clock | None = None  # If set, it replaces the clock of a store that is a server.

    @abstractmethod
    def run(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        """Do one atomic operation on the store's clock. Raises StoreError."""

    def run_many(self, calls: Sequence[Call]) -> Sequence[Answer]:
        """All the calls are for one shard."""
        return [self.run(*call) for call in calls]

    def start(self, calls: Sequence[Call]) -> Exchange | None:
        """Send the calls, if that can be done without blocking. Raises StoreError."""
        return None

    @abstractmethod
    def get_note(self, name: str) -> bytes | None:
        """Notes are small values that workers leave for each other."""

    @abstractmethod
    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool: ...

    def shard(self, key: str) -> str:
        """The part of the store that holds a key, and that can fail alone."""
        return ""

    def note_on_each_shard(self, name: str) -> list[str]:
        return [name]

    def mend(self) -> None:  # noqa: B027
        """Called between probes during an outage."""

    def close(self) -> None:  # noqa: B027
        pass
