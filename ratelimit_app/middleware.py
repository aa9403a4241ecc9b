"""Applies the policies that match a request's path or view."""

from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest

from .conf import config
from .http.guard import aguard, guard
from .http.routing import resolved, router
from .policies.source import acatalog, catalog
from .runtime.store import configured_store


class RateLimitMiddleware:
    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        if not config().ENABLED:
            raise MiddlewareNotUsed
        configured_store()  # Refuse to start without one.
        self.get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if self._is_async:
            return self._call_async(request)
        if "/ratelimit_app/" in request.path_info and _is_operator_at_work(request):
            return self.get_response(request)
        known = catalog()
        return guard(request, known, router().stage(request, known.snapshot), self.get_response, request)

    async def _call_async(self, request: HttpRequest) -> Any:
        if "/ratelimit_app/" in request.path_info and await sync_to_async(_is_operator_at_work)(request):
            return await self.get_response(request)
        known = await acatalog()
        return await aguard(
            request, known, router().stage(request, known.snapshot), self.get_response, request
        )


def _is_operator_at_work(request: Any) -> bool:
    """No policy may lock out those who could correct it."""
    match = resolved(request.path_info, getattr(request, "urlconf", None))
    if not match or match.app_name != "admin":
        return False
    if (
        not (match.url_name or "").startswith("ratelimit_app_")
        and match.kwargs.get("app_label") != "ratelimit_app"
    ):
        return False
    user = getattr(request, "user", None)
    return bool(user and user.is_active and user.is_staff and user.has_perm("ratelimit_app.change_policy"))
