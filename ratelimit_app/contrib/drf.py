"""Policies for Django REST framework views, decided once DRF knows the caller."""

from typing import Any

from django.utils.translation import gettext
from rest_framework.exceptions import APIException, Throttled
from rest_framework.throttling import BaseThrottle

from ..http.refusals import refusal_detail, refusal_status, refusal_wait
from ..http.throttling import throttle


class PolicyThrottle(BaseThrottle):
    """A view's `throttle_scope` names a policy that applies besides those that match."""

    applies_policies = True

    def allow_request(self, request: Any, view: Any) -> bool:
        refused = throttle(request, [getattr(view, "throttle_scope", None)])
        if refused is None:
            return True
        status, wait = refusal_status(refused), refusal_wait(refused)
        detail = refusal_detail(status, wait, gettext)
        if status == 429:
            raise Throttled(wait, None if wait else detail)
        error = APIException(detail, "blocked" if status == 403 else "unavailable")
        error.status_code = status
        raise error
