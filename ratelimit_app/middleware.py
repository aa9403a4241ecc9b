"""Applies the policies that match a request's path or view."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest, HttpResponseBase

from .conf import config
from .core.decision import Refused
from .http.guard import aguard, guard
from .http.refusals import escaped_response
from .http.request_permit import open_permit
from .policies.paths import resolved
from .runtime.limiter import limiter

Handler = Callable[[HttpRequest], HttpResponseBase]
AsyncHandler = Callable[[HttpRequest], Awaitable[HttpResponseBase]]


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

    def __call__(self, request: HttpRequest) -> HttpResponseBase | Awaitable[HttpResponseBase]:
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

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        """Django would turn it into a 500 before the guard saw it."""
        if not isinstance(error, Refused):
            return None
        return escaped_response(open_permit(request, limiter().catalog()), error)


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
