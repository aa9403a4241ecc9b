"""The arguments of one @ratelimit, and the binding that they come to under the saved policies."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from django.utils import timezone

from ..core.digests import digest
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.matching import any_match
from ..core.policy import Policy, covers_method
from ..core.rules import Rule
from ..policies import declared
from ..policies.document import check_keys
from ..policies.snapshot import Snapshot
from ..runtime.complaints import complain_of_host_code
from .bindings import Binding, bind, checked_cost, report_missing
from .frameworks import routes, view_class_of
from .identity import imported
from .keys import callable_key
from .routing import path_spellings

MARK = "_ratelimit_spec_"  # Starts an attribute's name; method_decorator copies attributes to the method.
_UNLIMITED = (Limit(),)
_FALLBACK = Limit.parse("60/m")  # For a rate function that has never yet returned.


class Spec:
    def __init__(
        self,
        group: str | None,
        key: Any,
        rate: Any,
        method: Any,
        block: bool,
        cost: int | Callable[[Any], object],
        shape: dict[str, Any],
        options: dict[str, Any],
    ) -> None:
        self.group = declared.fitted(group.strip()) if group else None
        self._block, self._shape = block, shape
        self._cost = cost if callable(cost) else checked_cost(cost)
        self._key_function = _function(key)
        self._rate_function = _function(rate)
        self._fixed = not self._rate_function and (rate is not None or shape["in_flight"] is not None)
        self._names_policy = not self._fixed and not self._rate_function
        if self._names_policy and (any(shape.values()) or any(options.values())):
            raise InvalidPolicy(
                "rate", "Without a rate, the policy in the admin sets everything but key and cost."
            )
        self._policy = Policy.parse(
            self.group or "view",
            (self._limit(rate),) if self._fixed else _UNLIMITED,
            key=() if self._key_function else key or "user_or_ip",
            methods=[name for name in ([method] if isinstance(method, str) else method or ()) if name],
            cost=None if callable(cost) or cost == 1 else cost,
            **{name: value for name, value in options.items() if value},
        )
        check_keys(self._policy)
        self.methods = self._policy.methods
        self.runs_host_code = self._rate_function is not None
        key_name = _function_name(key) if self._key_function else "+".join(self._policy.key)
        self._variant = " ".join(
            [key_name, *sorted(self.methods), *self._policy.count, *["soft"] * (not block)]
        )
        self._bound: dict[object, tuple[Snapshot, int, Binding | None]] = {}
        if self.group:
            self.declare(self.group)

    def declare(self, group: str) -> declared.Declaration:
        default = replace(self._policy, name=group) if self._fixed else None
        declaration = declared.Declaration(group, self._variant, default, self._names_policy)
        declared.declare(declaration)
        return declaration

    def binding(self, group: str, request: Any, snapshot: Snapshot) -> Binding | None:
        binding = self._cached(group, None, snapshot)
        methods = (binding and binding.rule.policy.methods) or self.methods
        if methods and not covers_method(methods, request.method):
            return None
        if binding is None:
            if self._rate_function and not self._saved(group, snapshot):
                return self._dynamic(self._rate_function, group, request, snapshot)
            if not self._saved(group, snapshot):
                report_missing(group)
            return None
        exclude = binding.rule.policy.exclude
        return None if exclude and any_match(exclude, path_spellings(request.path_info)) else binding

    def _dynamic(
        self, rate_of: Callable[..., Any], group: str, request: Any, snapshot: Snapshot
    ) -> Binding | None:
        try:
            rate = rate_of(group, request)
            return None if rate is None else self._cached(group, rate, snapshot)
        except Exception as error:
            complain_of_host_code(
                f"The rate of {group}", error, "the strictest rate that it has given applies"
            )
        seen = [binding for _, _, binding in list(self._bound.values()) if binding]
        return min(seen, key=_strictness) if seen else self._cached(group, _FALLBACK, snapshot)

    def _cached(self, group: str, rate: Any, snapshot: Snapshot) -> Binding | None:
        known = self._bound.get(question := (group, rate))
        if known is None or known[0] is not snapshot or known[1] != declared.revision:
            if len(self._bound) > 1000:
                self._bound = {}
            binding = self._bind(group, rate, snapshot)
            known = self._bound[question] = snapshot, declared.revision, binding
        return known[2]

    def _saved(self, group: str, snapshot: Snapshot) -> Rule | None:
        name = declared.policy_name(group, self._variant)
        return snapshot.rules.get(name) or snapshot.rules.get(group)

    def _bind(self, group: str, rate: Any, snapshot: Snapshot) -> Binding | None:
        name = self.declare(group).name
        rule = self._saved(group, snapshot)
        if rule is None and (self._fixed or rate is not None):
            limits = self._policy.limits if self._fixed else (self._limit(rate),)
            rule = rule_for(replace(self._policy, name=name, limits=limits))
        if rule is None or rule.policy.mode == "off":
            return None
        only_flags = not self._block and rule.policy.mode == "enforce"
        if only_flags:
            rule = rule_for(replace(rule.policy, mode="shadow"))
        key = callable_key(self._key_function, group) if self._key_function else self._policy.key
        return bind(rule, key, self._cost, only_flags)

    def _limit(self, rate: Any) -> Limit:
        if isinstance(rate, Limit):
            return rate
        text = "{}/{}".format(*rate) if isinstance(rate, tuple) else "" if rate is None else str(rate)
        return Limit.parse(text, **self._shape)


def _strictness(binding: Binding) -> float:
    rate = binding.rule.policy.limits[0].rate
    return rate.amount / rate.period.seconds if rate else float("inf")


def _function(value: Any) -> Callable[..., Any] | None:
    """A callable, or its dotted path, which is imported on first use."""
    if inspect.iscoroutinefunction(value):
        raise TypeError("A key or rate function must be a plain function; under ASGI it runs in a thread.")
    if isinstance(value, str) and "." in value and all(part.isidentifier() for part in value.split(".")):
        return lambda *args: imported(value)(*args)
    return value if callable(value) else None


def _function_name(function: Any) -> str:
    if isinstance(function, str):
        return function
    name = getattr(function, "__name__", type(function).__name__)
    if name != "<lambda>":
        return name
    code = function.__code__
    return f"lambda-{digest(repr((code.co_names, [c for c in code.co_consts if isinstance(c, str)])))[:6]}"


def rule_for(policy: Policy) -> Rule:
    return _rule_in_zone(policy, timezone.get_default_timezone())


_rule_in_zone = lru_cache(maxsize=4096)(Rule)


def class_name(view_class: type) -> str:
    # DRF's @api_view renames its class, but not the qualified name.
    name = (
        view_class.__qualname__
        if view_class.__qualname__.endswith(view_class.__name__)
        else view_class.__name__
    )
    return f"{view_class.__module__}.{name}"


@lru_cache(maxsize=4096)
def method_group(view_class: Any, method: str) -> str:
    """A method's default group. All its decorators are declared at once, so that names are stable."""
    group = declared.fitted(f"{class_name(view_class)}.{method}")
    for base in view_class.__mro__:
        for spec in _specs_on(vars(base).get(method)):
            spec.declare(spec.group or group)
    return group


def _specs_on(function: Any) -> Sequence[Spec]:
    attributes = vars(function) if inspect.isfunction(function) else {}
    return [spec for name, spec in attributes.items() if name.startswith(MARK)]


def all_declarations() -> list[declared.Declaration]:
    """Imports the project's views, so that every decorator has run."""
    for view_class in {view_class_of(route.view) or object for route in routes()}:
        for base in view_class.__mro__:
            for name, function in list(vars(base).items()):
                if _specs_on(function):
                    method_group(view_class, name)
    return declared.declarations()


def specs_of_view(view: Any, method: str) -> Iterator[tuple[declared.Declaration, tuple[str, ...]]]:
    """The decorators that a request would meet, with their methods."""
    found, inner = [], view
    while inner is not None:
        stack = getattr(inner, "_ratelimit_stack", None)
        if stack and stack.wrapper is inner:  # Wrapping copies the attribute to other functions.
            found += [(spec, stack.group) for spec in stack.specs]
        inner = getattr(inner, "__wrapped__", None)
    if view_class := view_class_of(view):
        handler = "get" if method == "HEAD" else method.lower()
        for name in ("dispatch", getattr(view, "actions", {}).get(handler, handler)):
            found += [
                (spec, method_group(view_class, name)) for spec in _specs_on(getattr(view_class, name, None))
            ]
    for spec, group in found:
        yield spec.declare(spec.group or group), spec.methods


def missing_policies(saved: Any) -> Iterator[str]:
    """The names that decorators use and nothing defines."""
    wanted = {declaration.group for declaration in all_declarations() if declaration.needs_saved_policy}
    yield from sorted(name for name in wanted if name not in saved)


def all_rules(snapshot: Snapshot) -> dict[str, Rule]:
    """The saved policies, and the decorators' that none replaces."""
    replaced = {one.name for one in all_declarations() if one.group in snapshot.rules}
    defaults = declared.declared_policies()
    return {
        name: rule_for(policy) for name, policy in defaults.items() if name not in replaced
    } | snapshot.rules
