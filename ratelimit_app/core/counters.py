"""What a store is asked (a charge to a counter) and what it answers (a reading). All are immutable."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from .clock import SECOND
from .costs import REQUESTS
from .digests import digest
from .limits import ANY_OVERAGE, Limit
from .policy import Policy
from .rates import DAY, Period, Windows
from .values import Value

# The operations of a store. Each is atomic over all the charges of a call.
DECIDE = 0  # Take every cost if all fit, else none.
PEEK = 1
SETTLE = 2  # Add each cost, of either sign, to an earlier charge.
RESET = 3
RESTORE = 4  # Raise what is used to the cost.

# The roles of a counter in a decision.
ENFORCED = 0
SHADOW = 1  # It objects, and is not obeyed.
WITNESS = 2  # It counts only charges that were kept, and only says whether a penalty is due.
CARRIED = 3  # It is only read, and what it holds counts against the next charge of the call.

# What a store keeps for one counter. It starts with the time of the last write, which runs backwards
# only after the clock has jumped.
State = Sequence[int]

_SCRIPT_ARGUMENTS = struct.Struct("<BB4q")
_EXACT_UP_TO = 10_000
_SLICES = 1000


class Algorithm(ABC):
    """One way to count, as pure functions of a state. stores/redis.lua repeats all but the waits."""

    name: str
    number: int  # Its name in the script.
    counts_cost = True  # Otherwise each use counts as 1, whatever it costs.
    refundable = True
    shapes = False  # An admitted use may have to wait.
    holds_slot = False  # What is charged comes back when the use ends, rather than with time.
    is_penalty = False
    frees_only_at_reset = False  # Nothing comes back with time before `reset_at`.
    follows_calendar = False  # Its windows of a day or longer do.

    @abstractmethod
    def advance(self, state: State | None, counter: "Counter", now: int) -> State:
        """The state as of `now`."""

    def after_clock_jump(self, state: State, counter: "Counter", now: int) -> State | None:
        """What to go on with when a state is from so far ahead that the clock must have been wrong."""
        return None

    def read(self, state: State, counter: "Counter", spare: int) -> Sequence[int]:
        """The state's time, what is used, and two details. The charge fits if at most `spare` is used."""
        return state[:4]

    @abstractmethod
    def add(self, state: State, charge: "Charge", cost: int, charged_at: int) -> State:
        """Add to what was charged at `charged_at`; a negative cost is a refund."""

    @abstractmethod
    def expiry(self, state: State, counter: "Counter") -> int:
        """When the state stops mattering."""

    @abstractmethod
    def reset_at(self, reading: "Reading") -> int:
        """When spent quota comes back."""

    def retry_at(self, reading: "Reading") -> int:
        """When a charge that did not fit will."""
        return self.reset_at(reading)

    def delay(self, reading: "Reading") -> int:
        """How long the use must wait before it starts."""
        return 0


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Counter:
    """A limit of a policy, with all that does not depend on the request worked out."""

    policy: Policy
    limit: Limit | None  # None for a penalty.
    algorithm: Algorithm
    period: Period
    windows: Windows
    days: Windows
    amount: int
    room: int  # The most that may be used; -1 for a zero rate, which not even a cost of 0 fits.
    name: str  # With the subject and any renewal date, this identifies the stored state.
    label: str  # Its name in headers.
    role: int
    penalty: int = 0  # The length of the penalty that going over it starts.
    predecessor: "Counter | None" = None  # Where this limit's usage was kept under another algorithm.
    granted: int = 0  # What `room` holds beyond the amount and the overage.
    is_on_trial: bool = False
    stands_for: str = ""  # For a trial's: the name of the real counter that it would replace.

    unit: str = field(init=False)
    counts_requests: bool = field(init=False)
    span: int = field(init=False)  # The period in microseconds.
    grain: int = field(init=False)  # A sliding log merges the hits of one such slice of time; 0 for none.
    group: int = field(init=False)  # Shared by a policy's counters, which are charged together or not at all.
    visible: bool = field(init=False)  # To the caller, as a limit with something remaining.
    on_calendar: bool = field(init=False)
    is_quota: bool = field(init=False)  # A fixed window of a day or longer, which the database records.
    key_suffix: str = field(init=False)
    script_arguments: bytes = field(init=False)
    header_name: str = field(init=False)
    header_limit: str = field(init=False)
    header_terms: str = field(init=False)  # What follows its name in RateLimit-Policy.
    header_detail: str = field(init=False)  # For telling it from another of the same name.

    def __post_init__(self) -> None:
        algorithm, span = self.algorithm, self.period.seconds * SECOND
        grain = span // _SLICES if self.amount > _EXACT_UP_TO else 0
        group = int(digest(f"{self.policy.mode} {self.policy.name}")[:12], 16)
        header_name = f'"{quote(self.label, safe=" :/[]<>")}"'
        window = 'qu="concurrent-requests"' if algorithm.holds_slot else f"w={self.period.seconds}"
        unit = self.limit.unit if self.limit else REQUESTS
        if unit != REQUESTS:
            window += f';qu="{unit}"'
        has_end = not self.limit or self.limit.overage != ANY_OVERAGE
        quantity = max(0, self.room) if self.limit and self.limit.is_quota else self.amount
        derived = {
            "unit": unit,
            "counts_requests": unit == REQUESTS,
            "span": span,
            "grain": grain,
            "group": group,
            "visible": self.role == ENFORCED and not algorithm.is_penalty and has_end,
            "on_calendar": algorithm.follows_calendar and self.period.follows_calendar,
            "is_quota": algorithm.follows_calendar and self.period.seconds >= DAY and self.role != WITNESS,
            "key_suffix": f"}}:{self.name}{self.windows.anchor}",
            "script_arguments": _SCRIPT_ARGUMENTS.pack(
                algorithm.number, self.role, group, self.amount, span, grain
            ),
            "header_name": header_name,
            "header_limit": str(max(0, self.room)),
            "header_terms": f";q={quantity};{window}",
            "header_detail": self.name.rpartition(":")[2].replace("/", "-") or algorithm.name,
        }
        for name, worked_out in derived.items():
            object.__setattr__(self, name, worked_out)


class Charge(Value, frozen=True):
    """A cost put to one subject's counter. It fits when used + cost <= room."""

    counter: Counter
    subject: str
    cost: int
    room: int
    penalty: int = 0  # The length of the penalty that is due if it does not fit.
    mark: int = 0  # A slot's ticket; or, when settling, the time of the charge to change.
    local: bool = False  # It settles a charge that this process took while the store was down.

    @property
    def key(self) -> str:
        # Redis Cluster shards on what is in braces, so a subject's counters stay together.
        return "{@" + self.subject + self.counter.key_suffix


class Reading(Value, frozen=True):
    """A store's answer to a charge: the counter as it was before any write, and what was done."""

    charge: Charge
    now: int = 0  # The store's clock; 0 if no store answered.
    at: int = 0  # The counter's own time, which is later if the clock has stepped back.
    used: int = 0
    details: tuple[int, int] = (0, 0)  # Each algorithm says what they are.
    taken: bool = False
    objects: bool = False  # It stands against the use.
    store_failed: bool = False

    @property
    def used_after(self) -> int:
        return max(0, self.used + self.charge.cost) if self.taken else self.used

    @property
    def remaining(self) -> int:
        return max(0, self.charge.counter.room - self.used_after)

    def adjustment(self, cost: int) -> Charge:
        """What to settle to change this charge by `cost`, in the store and window that took it."""
        counter, subject = self.charge.counter, self.charge.subject
        mark = self.charge.mark if counter.algorithm.holds_slot else self.at
        return Charge(counter, subject, cost, counter.room, 0, mark, self.store_failed)


class Call(NamedTuple):
    """One atomic operation."""

    operation: int
    charges: Sequence[Charge]


def refunds(readings: Iterable[Reading]) -> list[Charge]:
    """What gives these charges back. A place in a shaper's queue and a penalty are never returned."""
    return [
        reading.adjustment(-reading.charge.cost)
        for reading in readings
        if reading.taken and reading.charge.cost and reading.charge.counter.algorithm.refundable
    ]
