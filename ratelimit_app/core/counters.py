"""What the engine asks of a store: operations on counters."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Protocol

from .policy import Policy
from .rates import Period

# What a store keeps for one counter. It starts with the time of the last write, which never runs backwards.
State = Sequence[int]
# What a store reports: (time, units used, and two numbers that each algorithm defines), before any write.
Reading = Sequence[int]

DECIDE = 0  # Take every cost if all fit, else none.
PEEK = 1
SETTLE = 2  # Add each cost, of either sign, to an earlier charge.
RESET = 3
RESTORE = 4  # Raise what is used to the cost.


class Algorithm(Protocol):
    """A module of pure functions."""

    def advance(self, state: State | None, counter: "Counter", now: int) -> State:
        """The state as of `now`."""

    def read(self, state: State, charge: "Charge") -> Reading: ...

    def add(self, state: State, charge: "Charge", cost: int, charged_at: int) -> State:
        """Add to what was charged at `charged_at`; a negative cost is a refund."""

    def expiry(self, state: State, counter: "Counter") -> int:
        """When the state stops mattering."""

    def retry_at(self, charge: "Charge") -> int:
        """When a charge that did not fit will."""

    def reset_at(self, charge: "Charge") -> int:
        """When spent quota comes back."""


@dataclass(slots=True, eq=False, kw_only=True)
class Counter:
    """A limit of a policy, with all that does not depend on the request worked out."""

    policy: Policy
    kind: str
    algorithm: Algorithm
    period: Period
    zone: tzinfo
    amount: int
    span: int  # The period in microseconds.
    room: int  # The most that may be used; -1 for a zero rate, which not even a cost of 0 fits.
    name: str  # With the subject, this identifies the stored state.
    label: str  # Its name in headers.
    group: int  # Shared by the counters of one policy.
    shadow: bool
    steady: bool  # Quota comes back only with time, so a refusal may be remembered.
    visible: bool  # To the caller, as a limit with something remaining.
    on_calendar: bool
    last_window: tuple[int, int] = (0, 0)

    @property
    def counts_cost(self) -> bool:
        return self.kind not in ("concurrency", "penalty")

    @property
    def refundable(self) -> bool:
        return self.kind not in ("leaky_bucket", "penalty")

    def window(self, now: int) -> tuple[int, int]:
        window = self.last_window
        if not window[0] <= now < window[1]:
            window = self.last_window = self.period.window(now, self.zone)
        return window


@dataclass(slots=True, eq=False, weakref_slot=True)
class Charge:
    """A cost put to one subject's counter. It fits when used + cost <= room."""

    counter: Counter
    subject: str
    cost: int
    room: int
    ticket: int = 0  # Names a concurrency slot.
    charged_at: int = 0  # When settling: the time of the charge to change.
    # The store's answer:
    now: int = 0
    reading: Reading = (0, 0, 0, 0)
    taken: bool = False
    store_failed: bool = False

    @property
    def key(self) -> str:
        # Redis Cluster shards on what is in braces, so a subject's counters stay together.
        return f"{{@{self.subject}}}:{self.counter.name}"

    @property
    def fits(self) -> bool:
        return self.reading[1] + self.cost <= self.room

    @property
    def used(self) -> int:
        return self.reading[1] + self.cost if self.taken else self.reading[1]

    def adjustment(self, cost: int) -> "Charge":
        """What to settle to change this charge by `cost`, in the store and window that took it."""
        at, failed = self.reading[0], self.store_failed
        return Charge(self.counter, self.subject, cost, self.room, self.ticket, at, store_failed=failed)


Call = tuple[int, list[Charge]]


def refunds(charges: Sequence[Charge]) -> list[Charge]:
    """What gives these charges back. A place in a shaper's queue and a penalty are never returned."""
    return [
        charge.adjustment(-charge.cost)
        for charge in charges
        if charge.taken and charge.cost and charge.counter.refundable
    ]
