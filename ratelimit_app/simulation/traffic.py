"""Streams of requests, scaled to a limit. Times are in periods of that limit."""

import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..core.errors import gettext_noop


def _even(start: float, end: float, per_period: float) -> Iterator[float]:
    return (start + index / per_period for index in range(round((end - start) * per_period)))


def steady(amount: int, length: float, dice: random.Random) -> Iterator[float]:
    return _even(0, length, amount * 1.5)


def spike(amount: int, length: float, dice: random.Random) -> Iterator[float]:
    yield from _even(0, length, amount / 2)
    yield from _even(length / 4, length / 4 + 0.2, amount * 20)


def boundary(amount: int, length: float, dice: random.Random) -> Iterator[float]:
    for edge in range(1, int(length) + 1, 4):
        yield from _even(edge - 0.1, edge, amount * 10)
        yield from _even(edge, edge + 0.1, amount * 10)


def burst_then_load(amount: int, length: float, dice: random.Random) -> Iterator[float]:
    yield from _even(0, 0.1, amount * 30)
    yield from _even(0.1, length, amount * 1.2)


def poisson(amount: int, length: float, dice: random.Random) -> Iterator[float]:
    time = 0.0
    while (time := time + dice.expovariate(amount)) < length:
        yield time


class Pattern(NamedTuple):
    """A stream of requests, and what the admin calls it."""

    times: Callable[[int, float, random.Random], Iterator[float]]
    label: str


PATTERNS = {
    "steady": Pattern(steady, gettext_noop("Steady, at 1.5 times the limit")),
    "spike": Pattern(spike, gettext_noop("Half the limit, with one spike")),
    "boundary": Pattern(boundary, gettext_noop("Bursts either side of a window boundary")),
    "burst": Pattern(burst_then_load, gettext_noop("A burst, then sustained load")),
    "random": Pattern(poisson, gettext_noop("Random, averaging the limit")),
}
