"""One stream of requests against each rate algorithm."""

import heapq
import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC
from functools import cached_property

from ..core.charges import charges_for
from ..core.clock import SECOND
from ..core.counters import DECIDE, SETTLE, Charge, Counter
from ..core.decision import judge
from ..core.errors import InvalidPolicy, gettext_noop, require_choice, require_number
from ..core.limits import BUCKETS, RATE_ALGORITHMS, Limit, longest_queue
from ..core.policy import Policy
from ..core.rates import MAX_PERIOD, Period, Rate, parse_rate
from ..core.rules import Rule
from .traffic import PATTERNS
from .virtual import VirtualTime

CLIENTS = {
    "give_up": gettext_noop("Give up"),
    "retry": gettext_noop("Retry at once"),
    "backoff": gettext_noop("Honour Retry-After, with jittered backoff"),
}
MAX_REQUESTS = 10_000
MAX_ATTEMPTS = 100_000
MAX_CAP = 200
COLUMNS = 100
_TOO_LARGE = gettext_noop(
    "That is too large: up to 10,000 requests may pass, in up to 100,000 attempts. "
    "Use a lower rate or a shorter run; the shapes stay the same."
)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A limit, the traffic that meets it, and what refused clients do."""

    rate: Rate
    burst: int | None = None
    traffic: str = "boundary"
    # By default 20, or four periods if that is longer, or as many as may be simulated.
    seconds: int | None = None
    seed: int = 1
    duration: float = 0  # How long a request takes.
    in_flight: int | None = None
    clients: str = "give_up"
    deadline: float | None = None  # How long a client keeps trying; by default five periods.

    def __post_init__(self) -> None:
        require_choice("traffic", self.traffic, PATTERNS)
        require_choice("clients", self.clients, CLIENTS)
        for name, most in (("burst", MAX_REQUESTS), ("seconds", 5 * MAX_PERIOD), ("in_flight", MAX_CAP)):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), 1, most)
        for name in ("duration", "deadline"):
            if not 0 <= (getattr(self, name) or 0) <= MAX_PERIOD:
                raise InvalidPolicy(name, gettext_noop("Give a number of seconds, from 0 to a year."))
        if self.rate.amount * max(1, self.length / self.period) > MAX_REQUESTS:
            raise InvalidPolicy("rate", _TOO_LARGE)
        if not self.arrivals:
            raise InvalidPolicy("seconds", gettext_noop("No request arrives in so short a run."))
        if self.clients != "give_up" and len(self.arrivals) * self.patience / self.pause > MAX_ATTEMPTS:
            raise InvalidPolicy("deadline", _TOO_LARGE)

    @property
    def period(self) -> int:
        return self.rate.period.seconds * SECOND

    @property
    def length(self) -> int:
        if self.seconds:
            return self.seconds * SECOND
        most_periods = max(2, MAX_REQUESTS // self.rate.amount)
        return min(max(20 * SECOND, 4 * self.period), most_periods * self.period)

    @property
    def patience(self) -> int:
        return 5 * self.period if self.deadline is None else round(self.deadline * SECOND)

    @property
    def pause(self) -> int:
        """The shortest time between a client's attempts."""
        return max(self.period // 20, SECOND if self.clients == "backoff" else 0)

    @cached_property
    def arrivals(self) -> list[int]:
        times = PATTERNS[self.traffic].times(
            self.rate.amount, self.length / self.period, random.Random(self.seed)
        )
        return sorted(moment for time in times if (moment := round(time * self.period)) < self.length)


def simulated_rate(text: str) -> Rate:
    rate = parse_rate(text)
    if rate is None or rate.amount == 0:
        raise InvalidPolicy("rate", gettext_noop("Give a rate above zero, such as 10/s."))
    # Months of 30 days, so that all periods are alike.
    return replace(rate, period=Period(rate.period.seconds))


@dataclass
class Run:
    """What one algorithm made of a scenario. Times are microseconds from its start."""

    scenario: Scenario
    algorithm: str
    passed: list[int] = field(default_factory=list)  # When each started, if at once.
    delayed: list[int] = field(default_factory=list)  # When each started, after a shaper's wait.
    refused: list[int] = field(default_factory=list)  # Each refused attempt.
    waited: int = 0  # From first attempt to start, summed.

    @cached_property
    def starts(self) -> list[int]:
        return sorted(self.passed + self.delayed)

    def busiest(self, span: int) -> int:
        return max(
            (bisect_left(self.starts, start + span) - index for index, start in enumerate(self.starts)),
            default=0,
        )

    def figures(self) -> dict[str, float]:
        scenario, served = self.scenario, len(self.starts)
        requests = len(scenario.arrivals)
        return {
            "requests": requests,
            "passed": len(self.passed),
            "delayed": len(self.delayed),
            "refused": len(self.refused),
            "share_through": round(served / requests, 4),
            "busiest_second": self.busiest(SECOND),
            "limit_per_second": round(scenario.rate.amount / scenario.rate.period.seconds, 4),
            "busiest_period": self.busiest(scenario.period),
            "average_wait": round(self.waited / (served or 1) / SECOND, 3),
            "most_in_flight": self.busiest(round(scenario.duration * SECOND)) if scenario.duration else 0,
            "load_multiplier": round((served + len(self.refused)) / requests, 2),
        }

    def timeline(self, length: int) -> list[dict[str, float]]:
        width, duration = length / COLUMNS, round(self.scenario.duration * SECOND)
        series = {name: sorted(getattr(self, name)) for name in ("passed", "delayed", "refused")}
        columns = []
        for index in range(COLUMNS):
            start, end = round(index * width), round((index + 1) * width)
            counts = {
                name: bisect_left(times, end) - bisect_left(times, start) for name, times in series.items()
            }
            running = bisect_right(self.starts, end - 1) - bisect_right(self.starts, end - 1 - duration)
            columns.append({"second": start / SECOND, **counts, "in_flight": running})
        return columns

    def sentence(self, translate: Callable[[str], str] = str) -> str:
        figures = self.figures()
        ratio = figures["busiest_period"] / self.scenario.rate.amount
        if ratio > 1:
            peak = gettext_noop(
                "At its busiest it admitted %(busiest_period)s in a period, %(ratio).1f times the limit."
            )
        else:
            peak = gettext_noop("It never admitted more than the limit in a period.")
        parts = [self._outcome(), peak]
        if self.waited:
            parts.append(gettext_noop("Requests waited %(average_wait).2f s on average."))
        if figures["most_in_flight"]:
            parts.append(gettext_noop("Up to %(most_in_flight)s ran at once."))
        if figures["load_multiplier"] > 1:
            parts.append(gettext_noop("Retries multiplied the load by %(load_multiplier).1f."))
        values = {**figures, "ratio": ratio, "share": self.percent_through}
        return " ".join(translate(part) % values for part in parts)

    @property
    def percent_through(self) -> int:
        """Rounded down, so that 100 means all."""
        return len(self.starts) * 100 // len(self.scenario.arrivals)

    def _outcome(self) -> str:
        if self.percent_through < 100:
            return gettext_noop("Let %(share)s%% through.")
        if self.refused:
            return gettext_noop("Let every request through in the end, after refusing %(refused)s attempts.")
        return gettext_noop("Let every request through.")


def simulate(scenario: Scenario) -> list[Run]:
    return [_run(scenario, algorithm) for algorithm in RATE_ALGORITHMS]


def common_length(runs: list[Run]) -> int:
    """Long enough for the last wait or retry of any run."""
    latest = 0
    for run in runs:
        for times in (run.starts, run.refused):
            if times:
                latest = max(latest, times[-1])
    return max(runs[0].scenario.length, (latest // SECOND + 1) * SECOND)


def _counters(scenario: Scenario, algorithm: str) -> list[Counter]:
    rate, burst = scenario.rate, scenario.burst or scenario.rate.amount
    if algorithm == "leaky_bucket":
        burst = min(burst, longest_queue(rate))
    limit = Limit(rate=rate, algorithm=algorithm, burst=burst if algorithm in BUCKETS else None)
    counters = list(Rule(Policy(name="simulated", limits=(limit,)), UTC).counters(""))
    if scenario.in_flight:
        cap = Limit(algorithm="concurrency", in_flight=scenario.in_flight)
        (slots,) = Rule(Policy(name="simulated", limits=(cap,)), UTC).counters("")
        # Nothing renews leases here, so they are made to last.
        counters.append(replace(slots, period=Period(10 * MAX_PERIOD)))
    return counters


def _run(scenario: Scenario, algorithm: str) -> Run:
    run, virtual, dice = Run(scenario, algorithm), VirtualTime(), random.Random(scenario.seed)
    counters = _counters(scenario, algorithm)
    origin = counters[0].windows.holding(10 * MAX_PERIOD * SECOND).start  # So that time 0 starts a window.
    # Two heaps. An attempt is its time, that of the client's first, and the number of failures so far.
    attempts = [(time, time, 0) for time in scenario.arrivals]
    # A running request is its end, its ticket, and the charge that returns its slot.
    running: list[tuple[int, int, Charge]] = []
    while attempts:
        time, first, failures = heapq.heappop(attempts)
        virtual.now = origin + time
        while running and running[0][0] <= time:
            _end, _ticket, slot_returned = heapq.heappop(running)
            virtual.store.run(SETTLE, [slot_returned])
        decision = judge(virtual.store.run(DECIDE, charges_for(counters, "client", 1)))
        if decision.allowed:
            start = time + round(decision.delay * SECOND)
            if decision.delay:
                run.delayed.append(start)
            else:
                run.passed.append(start)
            run.waited += start - first
            if scenario.in_flight:
                slot, end = decision.readings[-1], start + round(scenario.duration * SECOND)
                heapq.heappush(running, (end, slot.charge.mark, slot.adjustment(-1)))
            continue
        run.refused.append(time)
        pause = scenario.pause
        if scenario.clients == "backoff":
            told = math.ceil(decision.retry_after or 1) * SECOND
            pause = max(pause, told + round(dice.random() * SECOND * 2 ** min(failures, 5)))
        if scenario.clients != "give_up" and time + pause <= first + scenario.patience:
            heapq.heappush(attempts, (time + pause, first, failures + 1))
    return run
