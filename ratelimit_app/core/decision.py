"""What a store's readings mean: the verdict, the tightest limit and how long to wait."""

from collections.abc import Sequence

from .clock import SECOND
from .counters import ENFORCED, Reading
from .values import Value

_PUBLIC_FIELDS = (
    "allowed",
    "remaining",
    "retry_after",
    "delay",
    "shadowed",
    "violated",
    "unavailable",
    "blocked",
)


class Decision(Value, frozen=True):
    """Whether a use may go ahead, and why."""

    allowed: bool = True
    remaining: int | None = None  # Of the tightest limit, by choice a rate of requests.
    retry_after: float | None = 0  # Seconds; None when it can never pass.
    delay: float = 0  # Seconds that a shaper asks the caller to wait before starting.
    readings: Sequence[Reading] = ()
    # The limit with the least left, or the refusal with the longest wait.
    tightest: Reading | None = None
    shadowed: tuple[str, ...] = ()  # The shadow policies that would have refused.
    violated: tuple[str, ...] = ()  # The policies that refused.
    retry_at: int | None = None  # On the store's clock.
    unavailable: bool = False  # Refused because the store failed and a policy fails closed.
    blocked: bool = False  # Refused by a deny entry.
    is_recalled: bool = False  # It repeats a refusal, and no store was asked.

    def __repr__(self) -> str:
        return f"Decision({', '.join(f'{name}={getattr(self, name)!r}' for name in _PUBLIC_FIELDS)})"

    @property
    def remaining_by_unit(self) -> dict[str, int]:
        return {unit: reading.remaining for unit, reading in tightest_by_unit(self.readings).items()}

    @property
    def exhausted_units(self) -> tuple[str, ...]:
        """Those that ran out."""
        refusing = (one for one in self.readings if one.objects and one.now and one.charge.counter.visible)
        return tuple(sorted({reading.charge.counter.unit for reading in refusing}))

    def after(self, seconds: float) -> "Decision":
        """The same refusal, that much later."""
        wait = None if self.retry_after is None else self.retry_after - seconds
        return self.replace(retry_after=wait, is_recalled=True)


UNLIMITED = Decision()
BLOCKED = Decision(allowed=False, retry_after=None, blocked=True)


class Refused(Exception):
    """There was no room, and none within the time allowed. `decision` says why."""

    def __init__(self, decision: Decision) -> None:
        # Without its readings, it can be pickled and sent between processes.
        super().__init__(decision.replace(readings=(), tightest=None))
        self.decision = decision

    def __reduce__(self) -> tuple[type["Refused"], tuple[object, ...]]:
        return type(self), self.args


def judge(readings: Sequence[Reading]) -> Decision:
    tightest, least, delay, has_others = None, None, 0, False
    shadowed: tuple[str, ...] = ()
    for reading in readings:
        charge = reading.charge
        counter = charge.counter
        if reading.objects:
            if counter.role == ENFORCED:
                return _refusal(readings)
            if counter.policy.name not in shadowed:
                shadowed += (counter.policy.name,)
        elif counter.visible and reading.now:
            used = reading.used + charge.cost if reading.taken else reading.used
            left = counter.room - used if used > 0 else counter.room
            if not counter.counts_requests or counter.algorithm.holds_slot:
                has_others = True
            elif least is None or left < least:
                tightest, least = reading, left
            if counter.algorithm.shapes:
                delay = max(delay, counter.algorithm.delay(reading))
    if has_others and not tightest:
        tightest = min(tightest_by_unit(readings).values(), key=_slack)
        least = tightest.remaining
    remaining = None if least is None else max(0, least)
    return Decision(True, remaining, 0, delay / SECOND, readings, tightest, shadowed)


def tightest_by_unit(readings: Sequence[Reading]) -> dict[str, Reading]:
    """For each unit, a limit that refused, or else the rate with the least left, or else a cap."""
    found: dict[str, Reading] = {}
    for reading in readings:
        counter = reading.charge.counter
        if reading.now and counter.visible:
            rival = found.get(counter.unit)
            if rival is None or _slack(reading) < _slack(rival):
                found[counter.unit] = reading
    return found


def _slack(reading: Reading) -> tuple[bool, bool, int]:
    return not reading.objects, reading.charge.counter.algorithm.holds_slot, reading.remaining


def would_only_queue(refusal: Decision) -> bool:
    """Whether all that stands against the use is that it would have to wait in a shaper's queue."""
    return all(
        reading.charge.counter.algorithm.shapes
        and reading.used + reading.charge.cost <= reading.charge.counter.room
        for reading in refusal.readings
        if reading.objects and reading.charge.counter.role == ENFORCED
    )


def _refusal(readings: Sequence[Reading]) -> Decision:
    refusing = [
        (index, reading)
        for index, reading in enumerate(readings)
        if reading.objects and reading.charge.counter.role == ENFORCED
    ]
    violated = tuple(sorted({reading.charge.counter.policy.name for _, reading in refusing}))
    if not all(reading.now for _, reading in refusing):
        return Decision(allowed=False, retry_after=1, readings=readings, violated=violated, unavailable=True)

    def severity(pair: tuple[int | None, Reading]) -> tuple[float, int]:
        time, reading = pair
        return float("inf") if time is None else time - reading.now, -reading.remaining

    retries = [(fits_at(reading, readings[index - 1]), reading) for index, reading in refusing]
    retry_at, tightest = max(retries, key=severity)
    return Decision(
        allowed=False,
        remaining=0 if tightest.charge.counter.algorithm.is_penalty else tightest.remaining,
        retry_after=None if retry_at is None else (retry_at - tightest.now) / SECOND,
        readings=readings,
        tightest=tightest,
        violated=violated,
        retry_at=retry_at,
    )


def fits_at(reading: Reading, preceding: Reading) -> int | None:
    """When a charge that did not fit will, or None if it never can."""
    charge = reading.charge
    if charge.cost > charge.counter.room:
        return None
    if charge.counter.predecessor and preceding.used:
        return _retry_at_while_carrying(reading, preceding)
    return charge.counter.algorithm.retry_at(reading)


def _retry_at_while_carrying(reading: Reading, carried: Reading) -> int:
    """Room comes back as the predecessor's usage fades, and as the counter's own does."""
    charge, own = reading.charge, reading.used - carried.used
    time, room = reading.now, charge.room - own
    if room < charge.cost:
        time, room = charge.counter.algorithm.retry_at(reading), charge.room
    if carried.used + charge.cost > room:
        faded = carried.replace(charge=carried.charge.replace(cost=charge.cost, room=room))
        time = max(time, carried.charge.counter.algorithm.retry_at(faded))
    return time
