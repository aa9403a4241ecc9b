"""A policy as a value. The admin, the policy file and the decorator are all validated here."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from .costs import Cost, as_plain, unit_named
from .errors import InvalidPolicy, gettext_noop, require_choice, require_number, shown
from .limits import Limit
from .rates import MAX_AMOUNT, parse_period

ANONYMOUS = "anonymous"
MODES = ("enforce", "shadow", "off")
FAILURE_MODES = ("local", "open", "closed")
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY")
LOGIN_FAILED = "login_failed"
TRIAL_LOG = "(trial "  # How the names under which trials are logged begin.
NO_STATUS = 0  # Of a call from code, or of a request whose end cannot be seen.
CLIENT_LEFT = 499
MAX_NAME = 150
MAX_ITEMS = 200
MAX_ITEM_LENGTH = 500

_KEY = re.compile(r"header:[\w-]+|(?!header:)[\w-]+(?::[^\s,|]+)?", re.ASCII)
_OUTCOME = re.compile(rf"[1-5](?:[0-9][0-9]|xx)|{LOGIN_FAILED}")


@dataclass(frozen=True)
class Trial:
    """Limits that run in shadow beside a policy's own. `code` tells its counters and figures from others'."""

    code: str
    limits: tuple[Limit, ...]

    @property
    def logged_as(self) -> str:
        return f"{TRIAL_LOG}{self.code})"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Which requests are covered, who is counted, and the limits."""

    name: str
    paths: tuple[str, ...] = ()
    views: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    key: tuple[str, ...] = ()  # Empty: the decorator's, else user_or_ip.
    cost: Cost | None = None  # None: the decorator's, else 1.
    costs: tuple[tuple[str, Cost], ...] = ()  # By pattern of URL names, in order of pattern.
    mode: str = "enforce"
    on_store_failure: str = "local"
    count: tuple[str, ...] = ()
    penalty: str = ""
    limits: tuple[Limit, ...]
    recorded_as: str = field(default="", compare=False)  # The name on its counters and usage, if not its own.
    trial: Trial | None = None

    @property
    def record(self) -> str:
        return self.recorded_as or self.name

    @classmethod
    def parse(cls, name: str, limits: Iterable[Limit], **typed: object) -> "Policy":
        """Build one from values as they were typed, in any letter case and spacing."""
        tidied: dict[str, Any] = {setting: _tidy(setting, value) for setting, value in typed.items()}
        return cls(name=name.strip(), limits=tuple(limits), **tidied)

    def __post_init__(self) -> None:
        require_name(self.name, MAX_NAME)
        require_choice("mode", self.mode, MODES)
        require_choice("on_store_failure", self.on_store_failure, FAILURE_MODES)
        for method in self.methods:
            require_choice("methods", method, METHODS)
        if self.cost is not None:
            _check_cost("cost", self.cost)
        _check_items("costs", tuple(pattern for pattern, _ in self.costs))
        for _, cost in self.costs:
            _check_cost("costs", cost)
        if self.penalty:
            parse_period(self.penalty, "penalty")
        for setting in _TIDY_ITEM:
            _check_items(setting, getattr(self, setting))
        _check_limits(self.limits)

    def times_charged(self, status: int, failed_logins: int = 0) -> int:
        """How many times over a use that ended so owes its cost. One request can try many passwords."""
        if failed_logins and LOGIN_FAILED in self.count:
            return failed_logins
        if not self.count or status in (NO_STATUS, CLIENT_LEFT):  # Hanging up must not make an attempt free.
            return 1
        return int(str(status) in self.count or f"{status // 100}xx" in self.count)

    def settings(self) -> dict[str, object]:
        """Everything but the name and the limits, as models and files hold it."""
        values = {name: getattr(self, name) for name in SETTINGS}
        lists = {name: list(value) for name, value in values.items() if isinstance(value, tuple)}
        costs = {view: as_plain(cost) for view, cost in self.costs}
        return {**values, **lists, "cost": as_plain(self.cost), "costs": costs}


SETTINGS = tuple(
    one.name for one in fields(Policy) if one.name not in ("name", "limits", "recorded_as", "trial")
)


def trial_name(name: str) -> str:
    return f"{name[: MAX_NAME - 8]} (trial)"


def require_name(name: str, longest: int) -> None:
    # Braces would move a counter to another Redis Cluster slot.
    if not 0 < len(name) <= longest or not name.isprintable() or "{" in name or "}" in name:
        template = gettext_noop(
            "A name is 1 to %(most)s printable characters, without braces; not %(value)s."
        )
        raise InvalidPolicy("name", template, most=longest, value=shown(name))


def covers_method(methods: tuple[str, ...], method: str | None) -> bool:
    if not methods:
        return True
    method = (method or "").upper()  # Middleware that overrides it may not have.
    return method in methods or (method == "HEAD" and "GET" in methods)


def _tidy(field: str, value: object) -> object:
    if field == "recorded_as":
        return value
    if field == "cost":
        return _tidy_cost(field, value)
    if field == "costs":
        return _tidy_costs(value or {})
    if field in ("penalty", "count") and type(value) is int:
        value = str(value)
    if field not in _TIDY_ITEM:
        return value.strip().lower() if isinstance(value, str) else value
    if not isinstance(value, str | list | tuple):
        raise InvalidPolicy(field, gettext_noop("%(value)s is not a list."), value=shown(value))
    given = [value] if isinstance(value, str) else list(map(str, value))
    if field == "key":  # A pair may be written as the form has it.
        given = ",".join(given).split(",")
    items = (item.strip() for item in given)
    return tuple(dict.fromkeys(_TIDY_ITEM[field](item) for item in items if item))


def _tidy_cost(field: str, cost: object) -> object:
    if not isinstance(cost, dict):
        return cost
    units = {unit_named(unit, field): amount for unit, amount in cost.items()}
    if not units or len(units) < len(cost):
        raise InvalidPolicy(field, gettext_noop("A table of costs names one or more units, once each."))
    return tuple(sorted(units.items()))


def _check_cost(field: str, cost: Cost) -> None:
    amounts = dict(cost).values() if isinstance(cost, tuple) else [cost]
    for amount in amounts:
        require_number(field, amount, 0, MAX_AMOUNT)


def _tidy_costs(costs: object) -> tuple[tuple[str, object], ...]:
    if not isinstance(costs, dict):
        raise InvalidPolicy("costs", gettext_noop("%(value)s is not a table of costs."), value=shown(costs))
    tidied = {str(pattern).strip(): _tidy_cost("costs", cost) for pattern, cost in costs.items()}
    if len(tidied) < len(costs):
        raise InvalidPolicy("costs", gettext_noop("A URL name has two costs."))
    return tuple(sorted(tidied.items()))


def _tidy_key(key: str) -> str:
    kind, colon, name = (part.strip() for part in key.partition(":"))
    kind = kind.lower()
    return kind + colon + (name.lower().replace("_", "-") if kind == "header" else name)


_TIDY_ITEM: dict[str, Callable[[str], str]] = {
    "paths": str,
    "views": str,
    "exclude": str,
    "methods": str.upper,
    "key": _tidy_key,
    "count": str.lower,
}
_ITEM_FORMS = {
    "paths": (
        re.compile(r"[/*][^?]*"),
        gettext_noop(
            "%(value)s is not a path such as /api/*: start with / and leave out the host and query."
        ),
    ),
    "views": (
        re.compile(r"[^/].*"),
        gettext_noop("%(value)s is a path, not a URL name such as shop:search."),
    ),
    "key": (
        _KEY,
        gettext_noop("%(value)s is not a key such as ip, user_or_ip or header:X-Api-Key."),
    ),
    "count": (_OUTCOME, gettext_noop("%(value)s is not a status such as 401 or 2xx, nor login_failed.")),
}
_ITEM_FORMS["exclude"] = _ITEM_FORMS["paths"]
_ITEM_FORMS["costs"] = _ITEM_FORMS["views"]


def _check_items(field: str, items: tuple[str, ...]) -> None:
    if len(items) > MAX_ITEMS or any(len(item) > MAX_ITEM_LENGTH for item in items):
        raise InvalidPolicy(field, gettext_noop("At most 200 entries, of up to 500 characters each."))
    if field in _ITEM_FORMS:
        form, template = _ITEM_FORMS[field]
        for item in items:
            if not item.isprintable() or not form.fullmatch(item):
                raise InvalidPolicy(field, template, value=shown(item))


def _check_limits(limits: tuple[Limit, ...]) -> None:
    if len(limits) > MAX_ITEMS:
        raise InvalidPolicy("limits", gettext_noop("A policy holds at most 200 limits."))
    if all(limit.tier for limit in limits):
        template = gettext_noop(
            "Add a limit with no tier, for everyone whose tier is not listed. Its rate may be unlimited."
        )
        raise InvalidPolicy("limits", template)
    seen = Counter((limit.tier, limit.unit, limit.period, limit.algorithm) for limit in limits)
    for limit in limits:
        twins = seen[limit.tier, limit.unit, limit.period, limit.algorithm] > 1
        if limit.rate and limit.algorithm:  # An unnamed algorithm could turn out to be this one.
            twins |= (limit.tier, limit.unit, limit.period, "") in seen
        if twins or (limit.rate and (limit.tier, limit.unit, None, "") in seen):
            template = gettext_noop(
                "A tier's limits contradict each other at %(limit)s: keep one limit for each period, "
                "and no rate beside unlimited."
            )
            what = f"{limit.tier} {limit.fields().get('rate', limit.algorithm)}".strip()
            raise InvalidPolicy("limits", template, limit=what)
