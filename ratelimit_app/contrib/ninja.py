"""Policies for Django Ninja operations, decided once Ninja knows the caller.

Ninja's throttles cannot await, and can only answer 429. So this one is a marker, and the decision is
made in a wrapper around the private step in which Ninja authenticates and throttles.
"""

from asgiref.sync import sync_to_async
from django.http import HttpRequest, HttpResponse
from ninja.errors import HttpError, Throttled
from ninja.operation import AsyncOperation, Operation
from ninja.throttling import BaseThrottle

from ..callers.bodies import AmbiguousBody
from ..core.decision import Decision
from ..http.refusals import Refusal
from ..http.throttling import athrottle, make_free, throttle


class PolicyThrottle(BaseThrottle):
    """Marks an operation for the policies that match it, and for the one that `policy` names."""

    applies_policies = True
    is_free = False

    def __init__(self, policy: str | None = None) -> None:
        self.policy = policy

    def allow_request(self, request: HttpRequest) -> bool:
        return True


class FreeThrottle(PolicyThrottle):
    """For an operation that costs nothing, and answers a caller who is over a limit."""

    is_free = True


_run_checks, _arun_checks = Operation._run_checks, AsyncOperation._run_checks


def _checked(operation: Operation, request: HttpRequest) -> HttpResponse | None:
    error, scopes = _run_checks(operation, request), _scopes(operation)
    if error or not scopes:
        return error
    if _is_free(operation):
        make_free(request, keeps_guards=True)
    try:
        return _refusal(operation, request, throttle(request, scopes))
    except AmbiguousBody as fault:
        return operation.api.on_exception(request, HttpError(400, str(fault)))


async def _achecked(operation: AsyncOperation, request: HttpRequest) -> HttpResponse | None:
    error, scopes = await _arun_checks(operation, request), _scopes(operation)
    if error or not scopes:
        return error
    if _is_free(operation):
        await sync_to_async(make_free)(request, keeps_guards=True)
    try:
        return _refusal(operation, request, await athrottle(request, scopes))
    except AmbiguousBody as fault:
        return operation.api.on_exception(request, HttpError(400, str(fault)))


def _scopes(operation: Operation) -> list[str | None]:
    return [marker.policy for marker in operation.throttle_objects if isinstance(marker, PolicyThrottle)]


def _is_free(operation: Operation) -> bool:
    for marker in operation.throttle_objects:  # noqa: SIM110 (quicker than a generator, on every request)
        if isinstance(marker, FreeThrottle):
            return True
    return False


def _refusal(operation: Operation, request: HttpRequest, decision: Decision) -> HttpResponse | None:
    if decision.allowed:
        return None
    refusal = Refusal.of(decision)
    if refusal.status == 429 and refusal.retry_after:
        throttled = Throttled(refusal.retry_after)
        throttled.message = refusal.ran_out or throttled.message
        return operation.api.on_exception(request, throttled)
    return operation.api.on_exception(request, HttpError(refusal.status, refusal.describe()))


Operation._run_checks = _checked  # type: ignore[method-assign, assignment]
AsyncOperation._run_checks = _achecked  # type: ignore[method-assign, assignment]
