"""A request's path: acquire its permit, run the view, release. The outermost guard does the releasing."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from asgiref.sync import sync_to_async
from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponseBase

from ..callers.identity import Visitor, native_request
from ..core.decision import Refused
from ..core.policy import CLIENT_LEFT
from ..core.uses import Ending
from ..policies.catalog import Catalog
from ..policies.request_rules import NOTHING, Stage
from .headers import add_headers
from .refusals import (
    aprojects_response,
    arefusal_response,
    escaped_response,
    projects_response,
    refusal_response,
    roll_back_request,
)
from .request_permit import GUARDED, PERMIT, RequestPermit, State, open_permit
from .streams import release_when_sent

Result = TypeVar("Result")  # A response; or, from a Ninja operation, plain data.

_STATUSES = {
    asyncio.CancelledError: CLIENT_LEFT,
    Http404: 404,
    PermissionDenied: 403,
    BadRequest: 400,
    SuspiciousOperation: 400,
}


def guard(
    request: HttpRequest, catalog: Catalog, stage: Stage, view: Callable[[], Result]
) -> Result | HttpResponseBase:
    state, outermost, permit = _enter(request, catalog, stage)
    response: Result | HttpResponseBase
    try:
        if permit is None or permit.admit(request, stage):
            response = view()
        else:
            response = refusal_response(request, permit.decision)
        permit = state.get(PERMIT) if outermost else None  # An inner stage may have opened it.
        if permit and permit.deferred and _refused_afterwards(permit, request, response):
            response = refusal_response(request, permit.decision)
    except BaseException as error:
        if not outermost:
            raise
        permit = open_permit(request, catalog)
        if not isinstance(error, Refused):
            _release_after_error(permit, error)
            raise
        roll_back_request()
        response = escaped_response(permit, error)
    finally:
        state[GUARDED] = not outermost
    if permit:
        if not permit.decision.allowed:  # Here, so that it also replaces what DRF or Ninja made of a refusal.
            response = projects_response(request, permit.decision) or response
        if ending := _ending_now(permit, response):
            permit.release(ending)
        add_headers(permit, response)
    return response


async def aguard(
    request: HttpRequest, catalog: Catalog, stage: Stage, view: Callable[[], Awaitable[Result]]
) -> Result | HttpResponseBase:
    state, outermost, permit = _enter(request, catalog, stage)
    response: Result | HttpResponseBase
    try:
        if permit is None or await permit.aadmit(request, stage):
            response = await view()
        else:
            response = await arefusal_response(request, permit.decision)
        permit = state.get(PERMIT) if outermost else None
        if permit and permit.deferred and await sync_to_async(_refused_afterwards)(permit, request, response):
            response = await arefusal_response(request, permit.decision)
    except (Exception, asyncio.CancelledError) as error:
        if not outermost:
            raise
        permit = open_permit(request, catalog)
        if not isinstance(error, Refused):
            # In the request's own thread, so after a sync view that is still running for a client who left.
            await sync_to_async(_release_after_error)(permit, error)
            raise
        response = await sync_to_async(escaped_response)(permit, error)
    finally:
        state[GUARDED] = not outermost
    if permit:
        if not permit.decision.allowed:
            response = await aprojects_response(request, permit.decision) or response
        if ending := _ending_now(permit, response):
            await permit.arelease(ending)
        add_headers(permit, response)
    return response


def _enter(request: HttpRequest, catalog: Catalog, stage: Stage) -> tuple[State, bool, RequestPermit | None]:
    """The request's state, whether this guard is the outermost, and its permit if it needs one yet."""
    native = native_request(request)
    state = native.__dict__
    outermost = not state.get(GUARDED)
    if outermost:
        state[GUARDED], state[PERMIT] = True, None
    permit = state[PERMIT]
    if permit is None and (stage is not NOTHING or catalog.customers.access.networks.sizes):
        permit = state[PERMIT] = RequestPermit(native, catalog)
    return state, outermost, permit


def _refused_afterwards(permit: RequestPermit, request: HttpRequest, response: object) -> bool:
    """When authentication or a permission fails, the throttle is never reached, so it is charged now."""
    status = getattr(response, "status_code", 200)
    was_turned_away = status in (401, 403) or (status >= 400 and "auth" in vars(permit.request))
    if not was_turned_away or not permit.decision.allowed:
        return False
    permit.own_status = status
    claims = permit.claims_of(Visitor(request), permit.take_deferred(request))
    return not permit.reserve(claims, patience=0).allowed


def _ending_now(permit: RequestPermit, response: object) -> Ending | None:
    """None if work remains to be done for the response, which keeps its slots and may yet set its cost."""
    if not isinstance(response, HttpResponseBase):
        return permit.end(200)
    if response.streaming or (permit.slots and not getattr(response, "is_rendered", True)):
        release_when_sent(permit, response)
        return None
    return permit.end(response.status_code)


def _release_after_error(permit: RequestPermit, error: BaseException) -> None:
    known = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    status = next(known, getattr(error, "status_code", None))
    permit.release(permit.end(status if isinstance(status, int) else 500))
