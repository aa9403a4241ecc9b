"""What the project's views say about themselves, read without importing DRF or Ninja."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol, runtime_checkable

from django.core.exceptions import ImproperlyConfigured

from ..callers.routes import class_names
from ..callers.url_table import Route, URLconf, View, routes


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """A view that authenticates its own callers: a DRF view, a Ninja operation or our usage endpoint."""

    methods: tuple[str, ...] = ()  # Empty: all.
    authenticators: tuple[type, ...] = ()
    throttled: bool  # It applies the policies that wait for the caller.
    scopes: tuple[str, ...] = ()  # The policies that its throttles name.
    is_free: bool = False  # A caller who is authenticated spends nothing.


@runtime_checkable
class _DrfThrottle(Protocol):
    """Our DRF throttle, which cannot be imported without DRF."""

    is_free: bool

    def see_every_request(self) -> None: ...


def anything_throttled(urlconf: URLconf) -> bool:
    return any(endpoint.throttled for route in routes(urlconf) for endpoint in endpoints(route.view))


def views_with_unseen_callers(kind: str, urlconf: URLconf = None) -> list[str]:
    """The names of those that take "token" or "basic" authentication, and lack our throttle."""
    return sorted({route.name for route in routes(urlconf) if kind in _unseen_callers(route)})


def _unseen_callers(route: Route) -> set[str]:
    """The authenticators that run inside a view that has no throttle to see their result."""
    if getattr(view_class_of(route.view), "__name__", "") == "ObtainAuthToken":
        return set()  # DRF's login view has no throttles, and its callers are anonymous anyway.
    kinds = set()
    for endpoint in endpoints(route.view):
        if endpoint.throttled:
            continue
        for authenticator in endpoint.authenticators:
            names = class_names(authenticator)
            if not any(name.startswith("SessionAuth") for name in names):
                kinds.add("basic" if "BasicAuthentication" in names else "token")
    return kinds


def view_class_of(view: object) -> type | None:
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def endpoint_for(view: View, method: str | None) -> Endpoint | None:
    for endpoint in endpoints(view):
        if not endpoint.methods or method in endpoint.methods:
            return endpoint
    return None


def endpoints(view: View) -> tuple[Endpoint, ...]:
    return _endpoints(view) if inspect.isroutine(view) else ()


@lru_cache(maxsize=4096)
def _endpoints(view: View) -> tuple[Endpoint, ...]:
    if endpoint := getattr(view, "ratelimit_endpoint", None):
        return (endpoint,)
    if hasattr(getattr(view, "cls", None), "throttle_classes"):
        return (_drf_endpoint(view),)
    return tuple(_ninja_endpoints(inspect.unwrap(view)))


def _drf_endpoint(view: View) -> Endpoint:
    def option(name: str) -> tuple[object, ...]:
        value = vars(view)["initkwargs"].get(name, getattr(vars(view)["cls"], name, None))
        if not value or isinstance(value, property):
            return ()
        return (value,) if isinstance(value, str) else tuple(value)

    ours = [cls for cls in option("throttle_classes") if isinstance(cls, _DrfThrottle)]
    for throttle in ours:
        throttle.see_every_request()
    throttled = bool(ours)
    return Endpoint(
        authenticators=tuple(cls for cls in option("authentication_classes") if isinstance(cls, type)),
        throttled=throttled,
        scopes=tuple(map(str, option("throttle_scope"))) if throttled else (),
        is_free=any(throttle.is_free for throttle in ours),
    )


def _ninja_endpoints(view: View) -> Iterator[Endpoint]:
    if getattr(view, "__module__", None) != "ninja.operation":
        return
    # Ninja has no public way from a URL's view to its operations.
    path_view = getattr(view, "__self__", None) or inspect.getclosurevars(view).nonlocals.get("self")
    if path_view is None:
        raise ImproperlyConfigured("django-ratelimit-app cannot find the operations of this Ninja version.")
    for operation in path_view.operations:
        ours = [
            throttle
            for throttle in operation.throttle_objects
            if getattr(throttle, "applies_policies", False)
        ]
        yield Endpoint(
            methods=tuple(operation.methods),
            authenticators=tuple(type(callback) for callback in operation.auth_callbacks),
            throttled=bool(ours),
            scopes=tuple(throttle.policy for throttle in ours if throttle.policy),
            is_free=any(throttle.is_free for throttle in ours),
        )
