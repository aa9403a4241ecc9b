"""Policies for Django Ninja operations, decided once Ninja knows the caller.

Ninja's throttles cannot await, and can only answer 429. So this one is a marker, and the decision is
made in a wrapper around the step in which Ninja authenticates and throttles.
"""

from typing import Any

from django.utils.translation import gettext
from ninja.errors import HttpError, Throttled
from ninja.operation import AsyncOperation, Operation
from ninja.throttling import BaseThrottle

from ..http.ledger import Ledger
from ..http.refusals import refusal_detail, refusal_status, refusal_wait
from ..http.throttling import athrottle, throttle


class PolicyThrottle(BaseThrottle):
    """`policy` names one that applies besides those that match."""

    applies_policies = True

    def __init__(self, policy: str | None = None) -> None:
        self.policy = policy

    def allow_request(self, request: Any) -> bool:
        return True


_run_checks, _arun_checks = Operation._run_checks, AsyncOperation._run_checks


def _checked(operation: Any, request: Any) -> Any:
    error, scopes = _run_checks(operation, request), _scopes(operation)
    refused = throttle(request, scopes) if scopes and not error else None
    return _refusal(operation, request, refused) if refused else error


async def _achecked(operation: Any, request: Any) -> Any:
    error, scopes = await _arun_checks(operation, request), _scopes(operation)
    refused = await athrottle(request, scopes) if scopes and not error else None
    return _refusal(operation, request, refused) if refused else error


def _scopes(operation: Any) -> list[str | None]:
    return [one.policy for one in operation.throttle_objects if isinstance(one, PolicyThrottle)]


def _refusal(operation: Any, request: Any, ledger: Ledger) -> Any:
    status, wait = refusal_status(ledger), refusal_wait(ledger)
    error = (
        Throttled(wait)
        if status == 429 and wait
        else HttpError(status, refusal_detail(status, wait, gettext))
    )
    return operation.api.on_exception(request, error)


Operation._run_checks = _checked  # type: ignore[method-assign, assignment]
AsyncOperation._run_checks = _achecked  # type: ignore[method-assign, assignment]
