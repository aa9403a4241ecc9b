"""What one subject has beyond its tier, and how overrides change a tier's limits."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from .algorithms import ALGORITHMS
from .costs import Units
from .limits import Limit, longest_queue
from .values import Value


class Terms(Value, frozen=True):
    """One subject's, under one policy."""

    overrides: tuple[Limit, ...] = ()
    renews: date | None = None  # A day on which its months start.
    granted: Units = ()  # For the current period of its longest quota of each unit.


NO_TERMS = Terms()


def overridden(limits: list[Limit], overrides: Sequence[Limit]) -> list[Limit]:
    for override in sorted(overrides, key=lambda limit: not limit.unlimited):
        replaced = [limit for limit in limits if _replaces(override, limit)]
        limits = [limit for limit in limits if limit not in replaced]
        limits.append(_inheriting(override, replaced).with_algorithm())
    return limits


def _replaces(override: Limit, limit: Limit) -> bool:
    if override.in_flight or limit.in_flight:
        return bool(override.in_flight and limit.in_flight)
    return override.unit == limit.unit and (override.unlimited or override.period == limit.period)


def _inheriting(override: Limit, replaced: list[Limit]) -> Limit:
    """An override that names no algorithm keeps the one it replaces, and so keeps the counter."""
    if not override.rate or not replaced:
        return override
    old = replaced[0]
    if override.overage is None and override.rate.amount and override.algorithm in ("", old.algorithm):
        override = replace(override, overage=old.overage)
    if override.algorithm or override.overage is not None:
        return override
    burst, rate = None, override.rate or old.rate
    if rate and rate.amount and ALGORITHMS[old.algorithm].shapes:
        burst = min(old.burst or 1, longest_queue(rate))
    elif rate and old.burst and old.rate and rate.amount >= old.rate.amount:
        burst = max(old.burst, rate.amount)  # A raise lowers nothing.
    return replace(override, algorithm=old.algorithm, burst=burst)
