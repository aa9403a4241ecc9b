"""Policies and deny entries for WebSocket handshakes, which never reach Django's middleware."""

import io
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from asgiref.sync import sync_to_async
from django.apps import apps
from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.handlers.asgi import ASGIRequest
from django.db import close_old_connections
from django.http import HttpResponse, HttpResponseBase
from django.urls import ResolverMatch

from ..callers.identity import has_session
from ..conf import config
from ..http.headers import add_headers
from ..http.refusals import aprojects_response, arefusal_response
from ..http.request_permit import RequestPermit
from ..policies.request_rules import NOTHING, Stage
from ..runtime.limiter import exits, limiter

Message = MutableMapping[str, Any]  # ASGI's own: a scope or an event.
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_ACCEPTED, _TURNED_AWAY = 101, 403


class WebSocketLimits:
    """Wraps an ASGI application. A handshake counts as a GET, and its slots last as long as its socket."""

    def __init__(self, app: Application) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket" or not config().ENABLED:
            await self.app(scope, receive, send)
            return
        exits.watch()
        connection = _Connection(RequestPermit(_request_of(scope), await limiter().acatalog()), send)
        try:
            if await connection.admit():
                await self.app(scope, receive, connection.send)
            else:
                await receive()  # The handshake.
                await connection.refuse("websocket.http.response" in (scope.get("extensions") or {}))
        finally:
            await connection.release()


class _Connection:
    """One socket's permit."""

    def __init__(self, permit: RequestPermit, send: Send) -> None:
        self._permit, self._send = permit, send
        self._status = _TURNED_AWAY
        self._is_released = False

    async def admit(self) -> bool:
        request, router = self._permit.request, self._permit.catalog.snapshot.router
        stage = router.find("GET", request.path_info)
        if stage is NOTHING:  # Django would redirect a request to the final slash; a socket gets no redirect.
            stage = router.find("GET", request.path_info.removesuffix("/") + "/")
        request.resolver_match = ResolverMatch(WebSocketLimits, (), {}, "websocket", route="(websocket)")
        try:
            return await self._permit.aadmit(request, Stage(tuple(stage.rules())))
        finally:
            if has_session(request):  # No request_finished will do it.
                await sync_to_async(close_old_connections)()

    async def send(self, message: Message) -> None:
        if message["type"] == "websocket.accept":
            self._status = _ACCEPTED
            if not self._permit.slots:
                await self.release()  # So that the log has it now, and not when it closes.
        await self._send(message)

    async def refuse(self, can_answer: bool) -> None:
        """A server that cannot answer a handshake in HTTP's terms says 403."""
        permit = self._permit
        response: HttpResponseBase | None = await aprojects_response(permit.request, permit.decision)
        if not isinstance(response, HttpResponse):
            response = await arefusal_response(permit.request, permit.decision)
        self._status = response.status_code
        if not can_answer:
            await self._send({"type": "websocket.close", "code": 1013})
            return
        add_headers(permit, response)
        headers = [(name.lower().encode(), value.encode("latin-1")) for name, value in response.items()]
        await self._send(
            {"type": "websocket.http.response.start", "status": self._status, "headers": headers}
        )
        await self._send({"type": "websocket.http.response.body", "body": response.content})

    async def release(self) -> None:
        if not self._is_released:
            self._is_released = True
            await self._permit.arelease(self._permit.end(self._status))


def _request_of(scope: Message) -> ASGIRequest:
    """With the user that Channels has found, or else the session's, whichever side of it we are."""
    request = ASGIRequest({**scope, "method": "GET"}, io.BytesIO())
    if "user" in scope:
        request.user = scope["user"]
    elif apps.is_installed("django.contrib.sessions"):
        for middleware in (SessionMiddleware, AuthenticationMiddleware):
            middleware(lambda request: HttpResponse()).process_request(request)
    return request
