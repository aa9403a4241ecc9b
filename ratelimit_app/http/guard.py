"""A request's path: admit it, run the view, close its ledger. The outermost guard does the closing."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpResponseBase

from ..policies.catalog import Catalog
from ..usage.shutdown import drain_on_termination
from .admission import aadmit, admit, open_ledger
from .bindings import Stage
from .closing import aclose, close, close_after, close_dropped_test_streams, test_streams
from .headers import add_headers
from .identity import native_request
from .ledger import CLIENT_LEFT, Ledger
from .refusals import arefusal_response, refusal_response

_STATUSES = {
    asyncio.CancelledError: CLIENT_LEFT,
    Http404: 404,
    PermissionDenied: 403,
    BadRequest: 400,
    SuspiciousOperation: 400,
}


def guard(
    request: Any, catalog: Catalog, stage: Stage, view: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    native, outermost, ledger = _enter(request, catalog, stage)
    try:
        if ledger is None or admit(ledger, request, stage.now):
            response = view(*args, **kwargs)
        else:
            response = refusal_response(ledger)
        ledger = native._ratelimit_ledger
        if not outermost or ledger is None:
            return response
        if ledger.later and _refused_afterwards(ledger, request, response):
            response = refusal_response(ledger)
    except BaseException as error:
        if outermost and native._ratelimit_ledger:
            close(native._ratelimit_ledger, _status_of(error))
        raise
    finally:
        native._ratelimit_guarded = not outermost
    if status := _status_to_close_with(ledger, response):
        close(ledger, status)
    if isinstance(response, HttpResponseBase):
        add_headers(ledger, response)
    return response


async def aguard(
    request: Any,
    catalog: Catalog,
    stage: Stage,
    view: Callable[..., Awaitable[Any]],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    drain_on_termination()
    native, outermost, ledger = _enter(request, catalog, stage)
    try:
        if ledger is None or await aadmit(ledger, request, stage.now):
            response = await view(*args, **kwargs)
        else:
            response = await arefusal_response(ledger)
        ledger = native._ratelimit_ledger
        if not outermost or ledger is None:
            return response
        if ledger.later and await sync_to_async(_refused_afterwards)(ledger, request, response):
            response = await arefusal_response(ledger)
    except (Exception, asyncio.CancelledError) as error:
        if outermost and native._ratelimit_ledger:
            # In the request's own thread, so after a sync view that is still running for a client who left.
            await sync_to_async(close)(native._ratelimit_ledger, _status_of(error))
        raise
    finally:
        native._ratelimit_guarded = not outermost
    if status := _status_to_close_with(ledger, response):
        await aclose(ledger, status)
    if isinstance(response, HttpResponseBase):
        add_headers(ledger, response)
    return response


def ledger_of(request: Any) -> Ledger | None:
    return getattr(request, "_ratelimit_ledger", None)


def is_guarded(request: Any) -> bool:
    return getattr(request, "_ratelimit_guarded", False)


def _enter(request: Any, catalog: Catalog, stage: Stage) -> tuple[Any, bool, Ledger | None]:
    """Django's own request, whether this guard is the outermost, and a ledger if it has work to do."""
    native = native_request(request)
    outermost = not getattr(native, "_ratelimit_guarded", False)
    if outermost:
        native._ratelimit_guarded, native._ratelimit_ledger = True, None
    if not (stage.now or stage.later or (outermost and catalog.customers.networks.sizes)):
        return native, outermost, None
    if test_streams:
        close_dropped_test_streams()
    ledger = native._ratelimit_ledger or open_ledger(native, catalog)
    ledger.later += stage.later
    return native, outermost, ledger


def _refused_afterwards(ledger: Ledger, request: Any, response: Any) -> bool:
    """The throttle never ran, as when authentication or a permission fails, so its charges are made now."""
    if ledger.refusal:
        return False
    ledger.view_status = response.status_code
    return not admit(ledger, request, ledger.take_later(request), may_wait=False)


def _status_to_close_with(ledger: Ledger, response: Any) -> int | None:
    """None when work remains to be done for this response, which keeps its slots and may yet set its cost."""
    is_response = isinstance(response, HttpResponseBase)  # A Ninja operation returns plain data.
    if is_response and (response.streaming or (ledger.slots and not getattr(response, "is_rendered", True))):
        close_after(ledger, response)
        return None
    ledger.request._ratelimit_ledger = None  # A cycle would keep each request until the collector runs.
    return response.status_code if is_response else 200


def _status_of(error: BaseException) -> int:
    known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    status = next(known, getattr(error, "status_code", None))
    return status if isinstance(status, int) else 500
