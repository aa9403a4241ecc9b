"""The arguments of one @ratelimit, and the rule that they come to under the saved policies."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

from django.http import HttpRequest

from ..callers.identity import imported, is_async
from ..callers.keys import DEFAULT_KEY, check_keys, function_key
from ..callers.routes import path_spellings
from ..core.costs import REQUESTS, Cost, amount_of, as_plain, checked_cost
from ..core.digests import digest
from ..core.error_log import log_host_error
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import Policy, covers_method
from . import declared
from .request_rules import CostFunction, RequestRule, SavedRules, report_missing

GroupFunction = Callable[[str, HttpRequest], object]
KeyArgument = str | Sequence[str] | GroupFunction | None
RateArgument = str | tuple[int, int] | GroupFunction | None

_FALLBACK = Limit.parse("60/m")  # For a rate function that has never yet returned.
_MAX_RATES = 1000


class Shape(NamedTuple):
    """The arguments that go with a rate to make a limit."""

    algorithm: str
    burst: int | None
    in_flight: int | None
    unit: str
    overage: int | str | None


class _Built(NamedTuple):
    """A rule, and what it was built from."""

    saved: SavedRules
    revision: int
    rule: RequestRule | None


class Decoration:
    """One call of the decorator, checked. It may be applied to views with different default groups."""

    def __init__(
        self,
        group: str | None,
        key: KeyArgument,
        rate: RateArgument,
        method: str | Iterable[str | None],
        block: bool,
        cost: object,
        shape: Shape,
        options: Mapping[str, object],
    ) -> None:
        self.group = declared.fitted(group.strip()) if group else None
        self._block, self._shape = block, shape
        self._key_function = _function("key", key)
        self._rate_function = _function("rate", rate)
        self._cost: Cost | CostFunction = _function("cost", cost) or checked_cost(cost)
        self.chooses_rate = self._rate_function is not None
        self._has_limit = not self.chooses_rate and (rate is not None or shape.in_flight is not None)
        self._names_policy = not self._has_limit and not self.chooses_rate
        if self._names_policy and (any(shape) or any(options.values())):
            raise InvalidPolicy(
                "rate", "Without a rate, the policy in the admin sets everything but key and cost."
            )
        methods = [method] if isinstance(method, str) else method
        self._policy = Policy.parse(
            self.group or "view",
            [self._limit(rate) if self._has_limit else Limit()],
            key=() if self._key_function else key or DEFAULT_KEY,
            methods=[name for name in methods or () if name],
            cost=None if callable(self._cost) or cost == 1 else as_plain(self._cost),
            **{name: value for name, value in options.items() if value},
        )
        check_keys(self._policy.key)
        if shape.unit.strip().lower() not in ("", REQUESTS) and isinstance(cost, int) and cost != 1:
            raise InvalidPolicy(
                "cost", f"A number is requests. For this limit, write cost={{{shape.unit!r}: {cost}}}."
            )
        key_name = _function_name(key) if self._key_function else "+".join(self._policy.key)
        self._variant = " ".join([key_name, *sorted(self._policy.methods), *self._policy.count])
        if not block:
            self._variant += " soft"
        self._built: dict[tuple[str, object], _Built] = {}
        if self.group:
            self.declare(self.group)

    def declare(self, default_group: str) -> declared.Declaration:
        group = self.group or default_group
        policy = replace(self._policy, name=group)
        declaration = declared.Declaration(group, self._variant, policy, self._has_limit, self._names_policy)
        declared.declare(declaration)
        return declaration

    def check_beside(self, other: "Decoration") -> None:
        """Stacked decorators that share a counter charge it the higher cost, against the stricter limit."""
        if self.group != other.group or self._variant != other._variant:
            return
        if not self._has_limit or not other._has_limit:
            return
        ours = self._policy.limits[0].with_algorithm()
        theirs = other._policy.limits[0].with_algorithm()
        is_shared = (ours.period, ours.algorithm, ours.unit) == (theirs.period, theirs.algorithm, theirs.unit)
        if not ours.rate or not is_shared:
            return
        cost = 0 if callable(other._cost) else amount_of(other._cost, ours.unit)
        if 0 < ours.capacity < cost:
            raise InvalidPolicy(
                "cost",
                f"These decorators share a counter, and a cost of {cost} never fits {ours.rate.text}. "
                'Give the second its own unit, such as unit="tokens".',
            )

    def covers_method(self, method: str | None) -> bool:
        return covers_method(self._policy.methods, method)

    def rule_for(self, default_group: str, saved: SavedRules, request: HttpRequest) -> RequestRule | None:
        """The rule that covers this request, if any."""
        group = self.group or default_group
        rule = self.rule(group, saved)
        if rule is not None:
            if rule.covers_all:
                return rule
            paths: Sequence[str] = ()
            if rule.policy.exclude:
                paths = path_spellings(request.path_info, match=request.resolver_match)
            return rule if rule.covers(request.method, paths) else None
        if not self.covers_method(request.method):
            return None
        if self._rate_function is None:
            report_missing(group)
            return None
        return self._chosen_rule(self._rate_function, group, saved, request)

    def rule(self, group: str, saved: SavedRules, rate: object = None) -> RequestRule | None:
        """None if only a request could tell, or if the policy that it names is missing."""
        built = self._built.get((group, rate))
        if built is None or built.saved is not saved or built.revision != declared.revision:
            if len(self._built) > _MAX_RATES:
                self._built = {}
            rule = self._build(group, saved, rate)
            built = self._built[group, rate] = _Built(saved, declared.revision, rule)
        return built.rule

    def _chosen_rule(
        self, rate_of: GroupFunction, group: str, saved: SavedRules, request: HttpRequest
    ) -> RequestRule | None:
        try:
            rate = rate_of(group, request)
            return None if rate is None else self.rule(group, saved, rate)
        except Exception as error:
            log_host_error(f"The rate of {group}", error, "the strictest rate that it has given applies")
        given = [
            built.rule
            for (its_group, rate), built in self._built.copy().items()
            if built.rule and rate is not None and its_group == group
        ]
        return min(given, key=_per_second) if given else self.rule(group, saved, _FALLBACK)

    def _build(self, group: str, saved: SavedRules, rate: object) -> RequestRule | None:
        declaration = self.declare(group)
        name, apart = declaration.name, declaration.name_apart
        candidates = (apart if apart != name else "", declared.policy_name(group, self._variant), group)
        if replacement := next(filter(None, map(saved.get, candidates)), None):
            policy = replace(replacement.policy, methods=replacement.policy.methods or self._policy.methods)
        elif self._has_limit:
            policy = saved.with_trial(replace(self._policy, name=name), apart)
        elif rate is not None:
            policy = saved.with_trial(replace(self._policy, name=name, limits=(self._limit(rate),)))
        else:
            return None
        only_flags = not self._block and policy.mode == "enforce"
        if only_flags:
            policy = replace(policy, mode="shadow")
        key = function_key(self._key_function, group) if self._key_function else self._policy.key
        return RequestRule(policy, key, self._cost, only_flags)

    def _limit(self, rate: object) -> Limit:
        if isinstance(rate, Limit):
            return rate
        if isinstance(rate, tuple):
            amount, seconds = rate
            rate = f"{amount}/{seconds}"
        return Limit.parse("" if rate is None else str(rate), **self._shape._asdict())


def _per_second(rule: RequestRule) -> float:
    rate = rule.policy.limits[0].rate
    return rate.amount / rate.period.seconds if rate else float("inf")


def _function(argument: str, value: object) -> Callable[..., object] | None:
    """A callable, or its dotted path, which is imported on first use."""
    if is_async(value):
        raise TypeError(f"A {argument} function must be a plain function; under ASGI it runs in a thread.")
    if isinstance(value, str) and "." in value and all(part.isidentifier() for part in value.split(".")):
        package = value.partition(".")[0]
        if package not in sys.modules and not find_spec(package):
            hint = " A key with a name has a colon, as in post:email." if argument == "key" else ""
            raise InvalidPolicy(argument, "There is no module %(name)r." + hint, name=package)
        return lambda *arguments: imported(value)(*arguments)
    return value if callable(value) else None


def _function_name(function: object) -> str:
    if isinstance(function, str):
        return function
    if inspect.isfunction(function) and function.__name__ == "<lambda>":
        code = function.__code__
        texts = [constant for constant in code.co_consts if isinstance(constant, str)]
        return f"lambda-{digest(repr((code.co_names, texts)))[:6]}"
    return getattr(function, "__name__", type(function).__name__)
