"""One limit, and what makes it valid."""

import re
from dataclasses import dataclass, replace

from .costs import REQUESTS, unit_named
from .errors import InvalidPolicy, gettext_noop, require_choice, require_number, shown
from .rates import DAY, MAX_AMOUNT, Period, Rate, parse_rate

RATE_ALGORITHMS = ("fixed_window", "sliding_log", "sliding_counter", "token_bucket", "leaky_bucket")
ALGORITHM_NAMES = (*RATE_ALGORITHMS, "concurrency")
BUCKETS = ("token_bucket", "leaky_bucket")
ANY_OVERAGE = 2**50  # Beyond any use, and still exact in the store.
MAX_IN_FLIGHT = 100_000
MAX_WAIT_SECONDS = 30
_WHOLE_NUMBER = re.compile(r"[0-9]{1,3}(,[0-9]{3}){1,4}|[0-9]{1,13}")


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A rate or a cap on concurrency, for one tier or for everyone else."""

    rate: Rate | None = None  # None: unlimited, or a concurrency limit.
    algorithm: str = ""  # Empty: the default for its period.
    burst: int | None = None
    in_flight: int | None = None
    tier: str = ""
    unit: str = REQUESTS
    overage: int | None = None  # How much more than a quota is admitted; ANY_OVERAGE for no end.

    @classmethod
    def parse(
        cls,
        rate: str = "",
        algorithm: str = "",
        burst: int | None = None,
        in_flight: int | None = None,
        tier: str = "",
        unit: str = "",
        overage: int | str | None = None,
    ) -> "Limit":
        algorithm = re.sub(r"[\s-]+", "_", algorithm.strip().lower())
        if not rate.strip() and not algorithm and in_flight is not None:
            algorithm = "concurrency"
        if algorithm == "concurrency" and rate.strip():
            raise InvalidPolicy("rate", gettext_noop("A concurrency limit takes in_flight and no rate."))
        if algorithm != "concurrency" and not rate.strip():
            raise InvalidPolicy("rate", gettext_noop("Give a rate, such as 60/min, or unlimited."))
        parsed = parse_rate(rate) if rate.strip() else None
        return cls(
            rate=parsed,
            algorithm=algorithm,
            burst=burst,
            in_flight=in_flight,
            tier=tier.strip(),
            unit=unit_named(unit) if unit.strip() else REQUESTS,
            overage=_overage(overage),
        )

    def __post_init__(self) -> None:
        if self.algorithm:
            require_choice("algorithm", self.algorithm, ALGORITHM_NAMES)
        if self.algorithm == "concurrency" and self.in_flight is None:
            raise InvalidPolicy(
                "in_flight", gettext_noop("A concurrency limit needs in_flight: how many may run at once.")
            )
        if self.algorithm == "concurrency":
            require_number("in_flight", self.in_flight, 1, MAX_IN_FLIGHT)
        elif self.in_flight is not None:
            raise InvalidPolicy("in_flight", gettext_noop("Only a concurrency limit takes in_flight."))
        elif self.algorithm and not self.rate:
            raise InvalidPolicy("algorithm", gettext_noop("An unlimited rate takes no algorithm."))
        if self.burst is not None:
            require_number("burst", self.burst, 1, MAX_AMOUNT)
            if self.algorithm not in BUCKETS:
                raise InvalidPolicy("burst", gettext_noop("Only token_bucket and leaky_bucket take a burst."))
        if self.in_flight and self.unit != REQUESTS:
            raise InvalidPolicy("unit", gettext_noop("A concurrency limit takes no unit."))
        if self.overage is not None and not self.is_quota:
            raise InvalidPolicy(
                "overage", gettext_noop("Only a quota, a fixed window of a day or longer, takes an overage.")
            )
        if self.rate:
            self._check_size(self.rate)

    def _check_size(self, rate: Rate) -> None:
        if rate.amount == 0:
            if self.burst:
                raise InvalidPolicy(
                    "burst", gettext_noop("A zero rate admits nothing, so it takes no burst.")
                )
        elif self.algorithm == "leaky_bucket":
            if not self.burst:
                template = gettext_noop("A leaky bucket needs a burst: how many it accepts at one instant.")
                raise InvalidPolicy("burst", template)
            if self.burst > longest_queue(rate):
                template = gettext_noop(
                    "A request would wait over 30 s; at this rate the burst is at most %(most)s."
                )
                raise InvalidPolicy("burst", template, most=longest_queue(rate))

    @property
    def unlimited(self) -> bool:
        return not self.rate and not self.in_flight

    @property
    def capacity(self) -> int:
        """The most that it admits at once, before any grant."""
        amount = self.rate.amount if self.rate else self.in_flight or 0
        return self.burst or amount + (self.overage or 0)

    @property
    def is_quota(self) -> bool:
        return bool(self.rate and self.rate.period.seconds >= DAY and self.algorithm in ("", "fixed_window"))

    @property
    def period(self) -> Period | None:
        return self.rate.period if self.rate else None

    def with_algorithm(self) -> "Limit":
        """The default depends on the period alone, so that a new amount keeps its counter."""
        if self.algorithm or not self.rate:
            return self
        return replace(self, algorithm="fixed_window" if self.rate.period.seconds >= DAY else "sliding_log")

    def fields(self) -> dict[str, str | int]:
        """What `parse` takes to make this limit again."""
        rate = self.rate.text if self.rate else ""
        named = {
            "tier": self.tier,
            "rate": "unlimited" if self.unlimited else rate,
            "algorithm": self.algorithm,
            "burst": self.burst,
            "in_flight": self.in_flight,
            "unit": "" if self.unit == REQUESTS else self.unit,
            "overage": "unlimited" if self.overage == ANY_OVERAGE else self.overage,
        }
        return {name: value for name, value in named.items() if value or value == 0}


def _overage(typed: int | str | None) -> int | None:
    text = "" if typed is None else str(typed).strip().lower()
    if not text:
        return None
    if text == "unlimited":
        return ANY_OVERAGE
    if _WHOLE_NUMBER.fullmatch(text) and (amount := int(text.replace(",", ""))) <= MAX_AMOUNT:
        return amount
    template = gettext_noop("%(value)s is not a whole number up to a trillion, nor unlimited.")
    raise InvalidPolicy("overage", template, value=shown(typed))


def longest_queue(rate: Rate) -> int:
    return MAX_WAIT_SECONDS * rate.amount // rate.period.seconds + 1
