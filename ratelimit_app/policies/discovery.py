"""Finding the decorators on the project's views, and the rules that they come to."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..callers.url_table import View, routes
from . import declared
from .decorated import Decoration
from .endpoints import endpoints, view_class_of
from .request_rules import RequestRule
from .snapshot import Snapshot

# Attributes of a decorated view. method_decorator copies them to the method, so each decoration has its own.
DECORATION = "_ratelimit_decoration_"
STACK = "_ratelimit_stack"


class Stacked(NamedTuple):
    """Decorators that touch each other. They make one stage, and so one call to the store."""

    wrapper: Callable[..., object]
    view: Callable[..., object]
    group: str
    decorations: tuple[Decoration, ...]


def stack_on(view: object) -> Stacked | None:
    stack: Stacked | None = getattr(view, STACK, None)
    return stack if stack and stack.wrapper is view else None  # Wrapping copies it to other functions.


def class_name(view_class: type) -> str:
    # DRF's @api_view renames its class, but not the qualified name.
    is_renamed = not view_class.__qualname__.endswith(view_class.__name__)
    return f"{view_class.__module__}.{view_class.__name__ if is_renamed else view_class.__qualname__}"


@lru_cache(maxsize=4096)
def method_group(view_class: type, method: str) -> str:
    """A method's default group. All its decorators are declared at once, so that names are stable."""
    group = declared.fitted(f"{class_name(view_class)}.{method}")
    for base in view_class.__mro__:
        for decoration in _decorations_on(vars(base).get(method)):
            decoration.declare(group)
    return group


def all_declarations() -> list[declared.Declaration]:
    """Imports the project's views, so that every decorator has run."""
    for view_class in {view_class_of(route.view) or object for route in routes()}:
        for base in view_class.__mro__:
            for name, function in list(vars(base).items()):
                if _decorations_on(function):
                    method_group(view_class, name)
    return declared.declarations()


def decorations_of(view: View, method: str) -> Iterator[tuple[Decoration, str]]:
    """The decorators that a request would meet, each with its group."""
    inner: object = view
    while inner is not None:
        if stack := stack_on(inner):
            yield from ((decoration, decoration.group or stack.group) for decoration in stack.decorations)
        inner = getattr(inner, "__wrapped__", None)
    if view_class := view_class_of(view):
        handler = "get" if method == "HEAD" else method.lower()
        for name in ("dispatch", getattr(view, "actions", {}).get(handler, handler)):
            for decoration in _decorations_on(getattr(view_class, name, None)):
                yield decoration, decoration.group or method_group(view_class, name)


def scopes_in_code() -> set[str]:
    """The policies that DRF views and Ninja operations name through a throttle."""
    return {scope for route in routes() for endpoint in endpoints(route.view) for scope in endpoint.scopes}


def missing_policies(saved: Collection[str]) -> list[str]:
    """The names that decorators use and nothing defines."""
    wanted = {declaration.group for declaration in all_declarations() if declaration.needs_saved_policy}
    return sorted(name for name in wanted if name not in saved)


def all_rules(snapshot: Snapshot) -> dict[str, RequestRule]:
    """The saved policies, and the decorators' that none replaces."""
    return _all_rules(snapshot, declared.revision)


def rules_named(snapshot: Snapshot, name: str) -> list[RequestRule]:
    """The policy of that name, or else those of the decorators in that group."""
    if rule := snapshot.rules.get(name) or all_rules(snapshot).get(name):
        return [rule]
    rules = all_rules(snapshot)
    return [rules[member] for member in declared.names_in(name) if member in rules]


@lru_cache(maxsize=1)
def _all_rules(snapshot: Snapshot, revision: int) -> dict[str, RequestRule]:
    """Kept until a policy or a decorator changes, because finding them walks the URLconf."""
    replaced = {declaration.name for declaration in all_declarations() if declaration.group in snapshot.rules}
    defaults = declared.declared_policies()
    in_code = {
        name: RequestRule(snapshot.rules.with_trial(policy))
        for name, policy in defaults.items()
        if name not in replaced
    }
    return in_code | snapshot.rules


def _decorations_on(function: object) -> Sequence[Decoration]:
    attributes = vars(function) if inspect.isfunction(function) else {}
    return [value for name, value in attributes.items() if name.startswith(DECORATION)]
