"""@ratelimit, for functions, classes and methods."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction, sync_to_async

from .conf import config
from .http.bindings import Stage
from .http.decorated import MARK, Spec, class_name, method_group
from .http.frameworks import endpoints, view_class_of
from .http.guard import aguard, guard
from .policies.catalog import Catalog
from .policies.declared import fitted
from .policies.source import acatalog, catalog

__all__ = ["ALL", "UNSAFE", "ratelimit"]

View = TypeVar("View", bound=Callable[..., Any])
ALL = (None,)
UNSAFE = ("DELETE", "PATCH", "POST", "PUT")


def ratelimit(
    group: str | None = None,
    key: str | Sequence[str] | Callable[[str, Any], object] | None = "user_or_ip",
    rate: str | tuple[int, int] | Callable[[str, Any], Any] | None = None,
    method: str | Iterable[str | None] = ALL,
    block: bool = True,
    *,
    algorithm: str = "",
    burst: int | None = None,
    in_flight: int | None = None,
    cost: int | Callable[[Any], int] = 1,
    count: Sequence[str | int] = (),
    penalty: str = "",
    on_store_failure: str = "",
) -> Callable[[View], View]:
    """Limit a view by the admin's policy named `group`, or by `rate` until the admin has one."""
    if callable(group):
        raise TypeError('Call the decorator: @ratelimit("name") or @ratelimit(rate="10/m").')
    shape = {"algorithm": algorithm, "burst": burst, "in_flight": in_flight}
    options = {"count": count, "penalty": penalty, "on_store_failure": on_store_failure}
    spec = Spec(group, key, rate, method, block, cost, shape, options)

    def decorate(view: View) -> View:
        return cast(View, _decorate_class(view, spec) if isinstance(view, type) else _decorate(view, spec))

    return decorate


ratelimit.ALL, ratelimit.UNSAFE = ALL, UNSAFE  # type: ignore[attr-defined]


def _decorate_class(view_class: Any, spec: Spec) -> Any:
    as_view = inspect.getattr_static(view_class, "as_view").__func__
    spec.declare(spec.group or fitted(class_name(view_class)))

    @wraps(as_view)
    def limited_as_view(cls: type, *args: Any, **initkwargs: Any) -> Any:
        return _decorate(as_view(cls, *args, **initkwargs), spec)

    view_class.as_view = classmethod(limited_as_view)
    return view_class


class _Stack:
    """Decorators that touch each other make one stage, and so one call to the store."""

    def __init__(self, view: Any, specs: tuple[Spec, ...]) -> None:
        self.view, self.specs = view, specs
        self.wrapper: Any = None
        self.runs_host_code = any(spec.runs_host_code for spec in specs)
        original = inspect.unwrap(view, stop=lambda inner: isinstance(inner, partial) or view_class_of(inner))
        bound = getattr(original.func if isinstance(original, partial) else original, "__self__", None)
        self.name = getattr(original, "__name__", type(original).__name__)
        self.is_async = iscoroutinefunction(view)
        self.before_throttle = False
        if bound is not None:  # method_decorator, which decorates anew on each call.
            self.group = method_group(bound.__class__, self.name)
            self.is_async |= _dispatches_async(bound, self.name)
            return
        view_class = view_class_of(original)
        name = getattr(original, "__qualname__", self.name)
        self.group = fitted(class_name(view_class) if view_class else f"{original.__module__}.{name}")
        self.before_throttle = (
            any(endpoint.throttled for endpoint in endpoints(view)) if view_class else False
        )
        is_method = getattr(getattr(original, "__code__", None), "co_varnames", ())[:1] == ("self",)
        if not is_method and original.__module__ != "django.utils.decorators":
            specs[0].declare(specs[0].group or self.group)

    def stage(self, args: tuple[Any, ...], known: Catalog) -> tuple[Any, Stage]:
        if hasattr(args[0], "META"):
            request, group = args[0], self.group
        else:
            request, group = args[1], method_group(args[0].__class__, self.name)
        request.limited = getattr(request, "limited", False)
        bindings: list[Any] = []
        for spec in self.specs:
            if self.before_throttle and spec.runs_host_code:  # Its rate may depend on the user.
                bindings.append(partial(spec.binding, spec.group or group, snapshot=known.snapshot))
            elif binding := spec.binding(spec.group or group, request, known.snapshot):
                bindings.append(binding)
        return request, Stage.before_throttle(bindings) if self.before_throttle else Stage(tuple(bindings))

    def unlimited(self, /, *args: Any, **kwargs: Any) -> Any:
        (args[0] if hasattr(args[0], "META") else args[1]).limited = False
        return self.view(*args, **kwargs)


def _dispatches_async(instance: Any, method: str) -> bool:
    """An async class's dispatch is a plain function that returns a coroutine."""
    return method == "dispatch" and getattr(instance, "view_is_async", False)


def _decorate(view: Any, spec: Spec) -> Any:
    below = getattr(view, "_ratelimit_stack", None)
    touching = below is not None and below.wrapper is view
    stack = _Stack(below.view, (spec, *below.specs)) if below and touching else _Stack(view, (spec,))

    async def limited_async(*args: Any, **kwargs: Any) -> Any:
        if not config().ENABLED:
            return await stack.unlimited(*args, **kwargs)
        known = await acatalog()
        if stack.runs_host_code:
            request, stage = await sync_to_async(stack.stage)(args, known)
        else:
            request, stage = stack.stage(args, known)
        return await aguard(request, known, stage, stack.view, *args, **kwargs)

    def limited(*args: Any, **kwargs: Any) -> Any:
        if stack.name == "dispatch" and _dispatches_async(args[0], stack.name):
            return limited_async(*args, **kwargs)
        if not config().ENABLED:
            return stack.unlimited(*args, **kwargs)
        known = catalog()
        request, stage = stack.stage(args, known)
        return guard(request, known, stage, stack.view, *args, **kwargs)

    stack.wrapper = wraps(view)(limited_async if stack.is_async else limited)
    vars(stack.wrapper).update({"_ratelimit_stack": stack, f"{MARK}{id(spec)}": spec})
    return stack.wrapper
