"""Geometry for the one chart template: stacked columns, drawn without script or inline style."""

import math
from collections.abc import Sequence
from typing import Any

_HEIGHT = 100


def round_top(highest: float) -> int:
    """The next round number that halves evenly."""
    scale = 10 ** max(0, math.floor(math.log10(max(highest, 1))))
    return next(
        step * scale for step in (1, 2, 3, 4, 6, 8, 10) if step * scale >= highest and step * scale % 2 == 0
    )


def chart(
    columns: Sequence[tuple[str, dict[str, Any]]], ticks: Sequence[str], top: int | None = None
) -> dict[str, Any]:
    """Each column is its tooltip, and its counts by CSS class, from the bottom up."""
    top = top or round_top(max((sum(counts.values()) for _, counts in columns), default=0))
    drawn = []
    for index, (tooltip, counts) in enumerate(columns):
        bars, floor = [], float(_HEIGHT)
        for kind, count in counts.items():
            if count:
                height = count / top * _HEIGHT
                floor -= height
                bars.append((kind, f"{floor:.2f}", f"{height:.2f}"))
        if bars:
            drawn.append((f"{index + 0.1:.1f}", tooltip, bars))
    return {
        "width": str(len(columns)),
        "columns": drawn,
        "scale": [f"{top:,}", f"{top // 2:,}", "0"],
        "ticks": ticks,
    }
