"""What a view says about itself, read without importing DRF or Ninja."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.urls import ResolverMatch, URLResolver, get_resolver


@dataclass(frozen=True)
class Endpoint:
    """A DRF view or a Ninja operation."""

    methods: tuple[str, ...]  # Empty: all.
    authenticators: tuple[type, ...]
    throttled: bool
    scopes: tuple[str, ...]


@dataclass(frozen=True)
class Route:
    pattern: str
    name: str
    view: Any


def routes() -> list[Route]:
    return (
        list(_walk(get_resolver().url_patterns, "/", "")) if getattr(settings, "ROOT_URLCONF", None) else []
    )


def _walk(patterns: Iterable[Any], prefix: str, namespace: str) -> Iterator[Route]:
    for entry in patterns:
        pattern = prefix + str(entry.pattern).removeprefix("^")
        if isinstance(entry, URLResolver):
            inner = f"{namespace}{entry.namespace}:" if entry.namespace else namespace
            yield from _walk(entry.url_patterns, pattern, inner)
        else:
            unnamed = ResolverMatch(entry.callback, (), {}).view_name
            yield Route(pattern, namespace + (entry.name or unnamed), entry.callback)


@lru_cache(maxsize=16)
def anything_throttled(resolver: URLResolver) -> bool:
    found = _walk(resolver.url_patterns, "", "")
    return any(endpoint.throttled for route in found for endpoint in endpoints(route.view))


def view_class_of(view: Any) -> Any:
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def endpoint_for(view: Any, method: str | None) -> Endpoint | None:
    return next((found for found in endpoints(view) if not found.methods or method in found.methods), None)


def endpoints(view: Any) -> tuple[Endpoint, ...]:
    return _endpoints(view) if inspect.isroutine(view) else ()


@lru_cache(maxsize=4096)
def _endpoints(view: Any) -> tuple[Endpoint, ...]:
    if _is_ours(view):
        return (Endpoint((), (), True, ()),)
    if hasattr(getattr(view, "cls", None), "throttle_classes"):

        def option(name: str) -> Any:
            value = view.initkwargs.get(name, getattr(view.cls, name, None))
            return None if isinstance(value, property) else value

        throttled = any(map(_is_ours, option("throttle_classes") or ()))
        if throttled:
            _always_consult_ours(view.cls)
        scopes = (option("throttle_scope"),) if throttled and option("throttle_scope") else ()
        return (Endpoint((), tuple(option("authentication_classes") or ()), throttled, scopes),)
    return tuple(
        Endpoint(
            tuple(operation.methods),
            tuple(type(callback) for callback in operation.auth_callbacks),
            any(map(_is_ours, operation.throttle_objects)),
            tuple(
                throttle.policy
                for throttle in operation.throttle_objects
                if _is_ours(throttle) and throttle.policy
            ),
        )
        for operation in _ninja_operations(inspect.unwrap(view))
    )


def _always_consult_ours(view_class: Any) -> None:
    """The middleware leaves policies to our throttle, so get_throttles() must not leave it out."""
    chosen = view_class.get_throttles
    if chosen.__module__ in ("rest_framework.views", __name__):
        return

    def get_throttles(view: Any) -> list[Any]:
        throttles = list(chosen(view))
        ours = [one() for one in view.throttle_classes if _is_ours(one)]
        return throttles if any(map(_is_ours, throttles)) else throttles + ours

    view_class.get_throttles = get_throttles


def _is_ours(throttle: Any) -> bool:
    return getattr(throttle, "applies_policies", False)


def _ninja_operations(view: Any) -> list[Any]:
    if getattr(view, "__module__", None) != "ninja.operation":
        return []
    path_view = getattr(view, "__self__", None) or inspect.getclosurevars(view).nonlocals.get("self")
    return getattr(path_view, "operations", [])
