"""Applies the policies that match a request's path or view."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest, HttpResponseBase
from django.utils.module_loading import import_string

from .callers.routes import middleware_position
from .callers.url_table import resolved
from .conf import config
from .core.decision import Refused
from .http.guard import aguard, guard
from .http.refusals import escaped_response
from .http.request_permit import is_guarded, open_permit
from .runtime.limiter import limiter

Handler = Callable[[HttpRequest], HttpResponseBase]
AsyncHandler = Callable[[HttpRequest], Awaitable[HttpResponseBase]]
_METHOD = "_ratelimit_method"  # On the request: the method that it had when its policies were found.


class RateLimitMiddleware:
    """It belongs at the end of MIDDLEWARE, where the user and the language are known."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Handler | AsyncHandler) -> None:
        if not config().ENABLED:
            raise MiddlewareNotUsed
        limiter()  # Refuse to start without a store.
        self.get_response = cast(Handler, get_response)
        self._aget_response = cast(AsyncHandler, get_response)
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
        self._watches_method = _method_may_change()
        if self._watches_method:  # Of the same kind as the chain, or it would cost a thread hop.
            self.process_view = self._aprocess_view if self._is_async else self._process_view

    def __call__(self, request: HttpRequest) -> HttpResponseBase | Awaitable[HttpResponseBase]:
        if self._watches_method:
            vars(request)[_METHOD] = request.method
        if self._is_async:
            return self._call_async(request)
        if "/ratelimit_app/" in request.path_info and _is_operator_at_work(request):
            return self.get_response(request)
        catalog = limiter().catalog()
        stage = catalog.snapshot.router.stage(request)
        return guard(request, catalog, stage, partial(self.get_response, request))

    async def _call_async(self, request: HttpRequest) -> HttpResponseBase:
        if "/ratelimit_app/" in request.path_info and await sync_to_async(_is_operator_at_work)(request):
            return await self._aget_response(request)
        catalog = await limiter().acatalog()
        stage = catalog.snapshot.router.stage(request)
        return await aguard(request, catalog, stage, partial(self._aget_response, request))

    def _process_view(self, request: HttpRequest, *view_and_arguments: object) -> HttpResponseBase | None:
        """Other middleware may have overridden the method, and the one that runs must be counted."""
        if request.method == vars(request).get(_METHOD) or not is_guarded(request):
            return None
        catalog = limiter().catalog()
        return guard(request, catalog, catalog.snapshot.router.stage(request), lambda: None)

    async def _aprocess_view(
        self, request: HttpRequest, *view_and_arguments: object
    ) -> HttpResponseBase | None:
        if request.method == vars(request).get(_METHOD) or not is_guarded(request):
            return None
        catalog = await limiter().acatalog()
        return await aguard(
            request, catalog, catalog.snapshot.router.stage(request), partial(asyncio.sleep, 0)
        )

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        """Django would turn it into a 500 before the guard saw it."""
        if not isinstance(error, Refused):
            return None
        return escaped_response(open_permit(request, limiter().catalog()), error)


def _method_may_change() -> bool:
    """Whether middleware that is not Django's own runs between ours and the view."""
    paths = list(settings.MIDDLEWARE or ())
    position = middleware_position()
    later = [] if position is None else paths[position + 1 :]
    with_hook = [path for path in paths if hasattr(import_string(path), "process_view")]
    return any(not path.startswith("django.") for path in later + with_hook)


def _is_operator_at_work(request: HttpRequest) -> bool:
    """No policy may lock out those who could correct it."""
    match = resolved(request.path_info, getattr(request, "urlconf", None))
    if not match or match.app_name != "admin":
        return False
    is_our_index = match.kwargs.get("app_label") == "ratelimit_app"
    if not is_our_index and not (match.url_name or "").startswith("ratelimit_app_"):
        return False
    user = getattr(request, "user", None)
    return bool(user and user.is_active and user.is_staff and user.has_perm("ratelimit_app.change_policy"))
