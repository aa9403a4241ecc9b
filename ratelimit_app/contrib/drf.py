"""Policies for Django REST framework views, decided once DRF knows the caller."""

from functools import cache, wraps
from typing import TYPE_CHECKING

from rest_framework.exceptions import APIException, Throttled
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from ..http.refusals import Refusal
from ..http.request_permit import permit_of
from ..http.throttling import make_free, throttle

if TYPE_CHECKING:  # DRF imports this module while it defines the class.
    from rest_framework.views import APIView


class PolicyThrottle(BaseThrottle):
    """Applies the policies that match a request, and the one that its view's `throttle_scope` names."""

    is_free = False

    def allow_request(self, request: Request, view: "APIView") -> bool:
        if self.is_free:
            make_free(request, keeps_guards=True)
        decision = throttle(request, [getattr(view, "throttle_scope", None)])
        if decision.allowed:
            return True
        refusal = Refusal.of(decision)
        if refusal.status == 429:
            raise Throttled(
                refusal.retry_after, refusal.ran_out if refusal.retry_after else refusal.describe()
            )
        error = APIException(refusal.describe(), "blocked" if decision.blocked else "unavailable")
        error.status_code = refusal.status
        raise error

    @staticmethod
    @cache
    def see_every_request() -> None:
        """Called before the middleware leaves policies to this throttle, which a view could skip."""
        from rest_framework.views import APIView

        initial = APIView.initial

        @wraps(initial)
        def initial_with_policies(view: APIView, request: Request, *args: object, **kwargs: object) -> None:
            initial(view, request, *args, **kwargs)
            permit = permit_of(request)
            if permit and permit.deferred:
                PolicyThrottle().allow_request(request, view)

        APIView.initial = initial_with_policies  # type: ignore[method-assign, assignment]


class FreeThrottle(PolicyThrottle):
    """For a view that costs nothing, and answers a caller who is over a limit."""

    is_free = True
