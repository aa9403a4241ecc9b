"""What a use costs: a number of requests, or a table of units."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TypeVar

from .errors import InvalidPolicy, gettext_noop, shown
from .rates import MAX_AMOUNT

REQUESTS = "requests"
MAX_UNIT = 30
_MOST_UNITS = 20
_UNIT = re.compile(rf"[a-z][a-z0-9_]{{0,{MAX_UNIT - 1}}}")

T = TypeVar("T")
Units = tuple[tuple[str, int], ...]  # In order of unit.
Cost = int | Units


class BadCost(ValueError):
    """A cost that is not a whole number or a table of them, or is negative."""


def unit_named(text: object, field: str = "unit") -> str:
    unit = str(text).strip().lower()
    if not _UNIT.fullmatch(unit):
        template = gettext_noop("%(value)s is not a unit such as tokens: up to 30 letters, digits and _.")
        raise InvalidPolicy(field, template, value=shown(text))
    return unit


def checked_cost(cost: object) -> Cost:
    """From what a program gives: a number, or a dict."""
    if type(cost) is int or not isinstance(cost, Mapping):  # The first test is far quicker.
        return _checked_amount(cost)
    try:
        units = {unit_named(unit): _checked_amount(amount) for unit, amount in cost.items()}
    except InvalidPolicy as fault:
        raise BadCost(str(fault)) from None
    if len(units) != len(cost) or len(units) > _MOST_UNITS:
        raise BadCost(f"A cost names each unit once, and at most {_MOST_UNITS}.")
    return tuple(sorted(units.items()))


def as_whole(amount: T) -> T | int:
    """12.0 is 12, as JSON, a division or a DecimalField gives it. Anything else is left as it is."""
    if isinstance(amount, float | Decimal) and math.isfinite(amount) and amount == int(amount):
        return int(amount)
    return amount


def _checked_amount(amount: object) -> int:
    if type(amount) is not int:
        amount = as_whole(amount)
    if not isinstance(amount, int) or isinstance(amount, bool) or amount < 0:
        what = repr(amount) if isinstance(amount, int | float) else f"a {type(amount).__name__}"
        raise BadCost(f"A cost must be a whole number, 0 or more, not {what}.")
    return min(amount, MAX_AMOUNT + 1)  # Above every limit, and still exact in the store.


def as_table(cost: Cost) -> dict[str, int]:
    """Only the units that it names."""
    return {REQUESTS: cost} if isinstance(cost, int) else dict(cost)


def as_plain(cost: Cost | None) -> int | dict[str, int] | None:
    """As files and JSON hold it."""
    return dict(cost) if isinstance(cost, tuple) else cost


def amount_of(cost: Cost, unit: str) -> int:
    """If left out, a use is one request and nothing of any other unit."""
    if isinstance(cost, int):
        return cost if unit == REQUESTS else 0
    for named, amount in cost:
        if named == unit:
            return amount
    return 1 if unit == REQUESTS else 0


def overlaid(base: Cost, costs: Iterable[Cost]) -> Cost:
    """For each unit, the highest that any of the costs names, or else the base's."""
    named: dict[str, int] = {}
    for cost in costs:
        for unit, amount in as_table(cost).items():
            named[unit] = max(amount, named.get(unit, 0))
    table = as_table(base) | named
    return table[REQUESTS] if table.keys() == {REQUESTS} else tuple(sorted(table.items()))


def in_text(cost: Cost | Mapping[str, int]) -> str:
    return (
        str(cost)
        if isinstance(cost, int)
        else ", ".join(f"{n} {unit}" for unit, n in sorted(dict(cost).items()))
    )
