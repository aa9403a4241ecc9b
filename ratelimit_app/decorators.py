"""@ratelimit, for functions, classes and methods."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import TypeVar, cast

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.http import HttpRequest

from .callers.url_table import View
from .conf import config
from .core.errors import InvalidPolicy
from .http.guard import aguard, guard
from .policies.catalog import Catalog
from .policies.declared import fitted
from .policies.decorated import Decoration, KeyArgument, RateArgument, Shape
from .policies.discovery import DECORATION, STACK, Stacked, class_name, method_group, stack_on
from .policies.endpoints import endpoints, view_class_of
from .policies.request_rules import Deferred, RequestRule, Stage
from .runtime.limiter import limiter

__all__ = ["ALL", "UNSAFE", "ratelimit"]

AnyView = TypeVar("AnyView", bound=View)
ALL = (None,)
UNSAFE = ("DELETE", "PATCH", "POST", "PUT")


def ratelimit(
    group: str | None = None,
    key: KeyArgument = "user_or_ip",
    rate: RateArgument = None,
    method: str | Iterable[str | None] = ALL,
    block: bool = True,
    *,
    algorithm: str = "",
    burst: int | None = None,
    in_flight: int | None = None,
    unit: str = "",
    overage: int | str | None = None,
    cost: int | Mapping[str, int] | Callable[[HttpRequest], int | Mapping[str, int]] = 1,
    count: Sequence[str | int] = (),
    penalty: str = "",
    on_store_failure: str = "",
) -> Callable[[AnyView], AnyView]:
    """Limit a view by the admin's policy named `group`, or by `rate` until the admin has one."""
    if callable(group):
        raise TypeError('Call the decorator: @ratelimit("name") or @ratelimit(rate="10/m").')
    options = {"count": count, "penalty": penalty, "on_store_failure": on_store_failure}
    shape = Shape(algorithm, burst, in_flight, unit, overage)
    try:
        decoration = Decoration(group, key, rate, method, block, cost, shape, options)
    except InvalidPolicy as fault:
        fault.add_note(f"It is about the {fault.field} of @ratelimit.")
        raise

    def decorate(view: AnyView) -> AnyView:
        if isinstance(view, type):
            _decorate_class(view, decoration)
            return view
        return cast(AnyView, _decorate(view, decoration))

    return decorate


vars(ratelimit).update(ALL=ALL, UNSAFE=UNSAFE)


def _decorate_class(view_class: type, decoration: Decoration) -> None:
    as_view = inspect.getattr_static(view_class, "as_view").__func__
    decoration.declare(fitted(class_name(view_class)))

    @wraps(as_view)
    def limited_as_view(cls: type, *args: object, **initkwargs: object) -> View:
        return _decorate(as_view(cls, *args, **initkwargs), decoration)

    view_class.as_view = classmethod(limited_as_view)  # type: ignore[attr-defined]


def _decorate(view: View, decoration: Decoration) -> View:
    below = stack_on(view)
    if below:
        for other in below.decorations:
            decoration.check_beside(other)
            other.check_beside(decoration)
        limited = _LimitedView(below.view, (decoration, *below.decorations))
    else:
        limited = _LimitedView(view, (decoration,))

    async def call_async(*args: object, **kwargs: object) -> object:
        request, group = limited.find_request(args, kwargs)
        run: Callable[[], Awaitable[object]] = partial(limited.view, *args, **kwargs)  # type: ignore[assignment]
        if not config().ENABLED:
            return await run()
        catalog = await limiter().acatalog()
        if limited.chooses_rate:
            stage = await sync_to_async(limited.stage)(request, group, catalog)
        else:
            stage = limited.stage(request, group, catalog)
        return await aguard(request, catalog, stage, run)

    def call(*args: object, **kwargs: object) -> object:
        if limited.name == "dispatch" and args and _dispatches_async(args[0], limited.name):
            return call_async(*args, **kwargs)
        request, group = limited.find_request(args, kwargs)
        if not config().ENABLED:
            return limited.view(*args, **kwargs)
        catalog = limiter().catalog()
        stage = limited.stage(request, group, catalog)
        return guard(request, catalog, stage, partial(limited.view, *args, **kwargs))

    wrapper: View = wraps(view)(call_async) if limited.is_async else wraps(view)(call)
    vars(wrapper)[STACK] = Stacked(wrapper, limited.view, limited.group, limited.decorations)
    vars(wrapper)[f"{DECORATION}{id(decoration)}"] = decoration
    return wrapper


class _LimitedView:
    """A view under one or more decorators that touch, and what can be known of it before it is called."""

    def __init__(self, view: View, decorations: tuple[Decoration, ...]) -> None:
        self.view, self.decorations = view, decorations
        self.chooses_rate = any(decoration.chooses_rate for decoration in decorations)
        original = inspect.unwrap(view, stop=lambda inner: isinstance(inner, partial) or view_class_of(inner))
        instance = getattr(original.func if isinstance(original, partial) else original, "__self__", None)
        self.name = getattr(original, "__name__", type(original).__name__)
        self.is_async = iscoroutinefunction(view)
        self._has_throttle, self._instance = False, instance
        if instance is not None:  # method_decorator, which decorates anew on each call.
            self.group = method_group(instance.__class__, self.name)
            self.is_async |= _dispatches_async(instance, self.name)
            return
        if view_class := view_class_of(original):
            self.group = fitted(class_name(view_class))
            self._has_throttle = any(endpoint.throttled for endpoint in endpoints(view))
        else:
            self.group = fitted(f"{original.__module__}.{getattr(original, '__qualname__', self.name)}")
        is_method = inspect.isfunction(original) and original.__code__.co_varnames[:1] == ("self",)
        if not is_method and original.__module__ != "django.utils.decorators":
            decorations[0].declare(self.group)

    def find_request(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[HttpRequest, str]:
        """The request among the view's arguments, and the default group."""
        if args and hasattr(args[0], "META"):
            found, group = args[0], self.group
        elif self._instance is not None:  # Such as form_valid, under method_decorator.
            found, group = _request_of_method((self._instance, *args), kwargs), self.group
        else:
            view_class: type | None = args[0].__class__ if args else None
            found = _request_of_method(args, kwargs)
            group = method_group(view_class, self.name) if view_class else self.group
        request: HttpRequest = found  # type: ignore[assignment]
        request.__dict__["limited"] = getattr(request, "limited", False)  # Through DRF's wrapper too.
        return request, group

    def stage(self, request: HttpRequest, group: str, catalog: Catalog) -> Stage:
        saved = catalog.snapshot.rules
        if not self._has_throttle:
            rules: tuple[RequestRule, ...] = ()
            for decoration in self.decorations:
                if rule := decoration.rule_for(group, saved, request):
                    rules += (rule,)
            return Stage(rules)
        found: list[Deferred] = []
        for decoration in self.decorations:
            if decoration.chooses_rate:  # The rate may depend on the user.
                found.append(partial(decoration.rule_for, group, saved))
            elif rule := decoration.rule_for(group, saved, request):
                found.append(rule)
        return Stage.before_throttle(found)


def _request_of_method(args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """It is a later or a named argument; or the instance holds it, as a controller does in its context."""
    instance = args[0] if args else None
    holders = (instance, getattr(instance, "context", None))
    candidates = (
        *args[1:2],
        kwargs.get("request"),
        *(getattr(holder, "request", None) for holder in holders),
    )
    for candidate in candidates:
        if hasattr(candidate, "META"):
            return candidate
    raise TypeError("@ratelimit finds no request among the view's arguments.")


def _dispatches_async(instance: object, method: str) -> bool:
    """An async class's dispatch is a plain function that returns a coroutine."""
    return method == "dispatch" and getattr(instance, "view_is_async", False)
