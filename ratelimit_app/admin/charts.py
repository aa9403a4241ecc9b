"""Geometry for the one chart template: stacked columns, drawn without script or inline style."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_HEIGHT = 100


class Column(NamedTuple):
    """What one column shows: its counts are by CSS class, from the bottom up."""

    tooltip: str
    counts: Mapping[str, float]


class Bar(NamedTuple):
    """One count's rectangle. Its numbers are text, so that the template does not localize them."""

    kind: str
    y: str
    height: str


def round_top(highest: float) -> int:
    """The next round number that halves evenly."""
    scale = 10 ** max(0, math.floor(math.log10(max(highest, 1))))
    round_numbers = (step * scale for step in (1, 2, 3, 4, 6, 8, 10))
    return next(number for number in round_numbers if number >= highest and number % 2 == 0)


def chart(columns: Sequence[Column], ticks: Sequence[str], top: int | None = None) -> dict[str, object]:
    if not top:
        totals = [sum(column.counts.values()) for column in columns]
        top = round_top(max(totals, default=0))
    drawn = []
    for index, column in enumerate(columns):
        if bars := _stack(column.counts, top):
            drawn.append((f"{index + 0.1:.1f}", column.tooltip, bars))
    return {
        "width": str(len(columns)),
        "columns": drawn,
        "scale": [f"{top:,}", f"{top // 2:,}", "0"],
        "ticks": ticks,
    }


def _stack(counts: Mapping[str, float], top: int) -> list[Bar]:
    bars = []
    y = float(_HEIGHT)
    for kind, count in counts.items():
        if count:
            height = count / top * _HEIGHT
            y -= height
            bars.append(Bar(kind, f"{y:.2f}", f"{height:.2f}"))
    return bars
