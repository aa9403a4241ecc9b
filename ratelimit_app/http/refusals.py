"""The response to a refused request: a page for browsers, problem JSON for the rest."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from asgiref.sync import sync_to_async
from django.db import connections
from django.http import HttpRequest, HttpResponse
from django.template import TemplateDoesNotExist
from django.template.loader import render_to_string
from django.utils.translation import gettext

from ..callers.identity import native_request
from ..core.decision import Decision, Refused
from ..core.error_log import log_host_error
from ..core.errors import gettext_noop
from .headers import retry_seconds
from .request_permit import RequestPermit

_PROBLEMS = "https://iana.org/assignments/http-problem-types#"
_TYPES = {
    429: f"{_PROBLEMS}quota-exceeded",
    503: f"{_PROBLEMS}temporary-reduced-capacity",
    403: "about:blank",
}
_TITLES = {
    429: gettext_noop("Too many requests"),
    503: gettext_noop("Temporarily unavailable"),
    403: gettext_noop("Forbidden"),
}
_WAIT = gettext_noop("Try again in %(seconds)s s.")
_NEVER = gettext_noop("This request is above what the limit can ever admit, so waiting will not help.")
_RAN_OUT = gettext_noop("Out of %s.")
_DENIED = gettext_noop("Access is blocked.")


class Refusal(NamedTuple):
    """A decision, as a client is told it."""

    status: int
    retry_after: int | None
    policies: tuple[str, ...]
    units: tuple[str, ...] = ()  # Those that ran out, if the request met more than requests.

    @classmethod
    def of(cls, decision: Decision) -> "Refusal":
        wait = None if decision.retry_after is None else retry_seconds(decision.retry_after)
        status = 403 if decision.blocked else 503 if decision.unavailable else 429
        for reading in decision.readings:
            if not reading.charge.counter.counts_requests:
                return cls(status, wait, decision.violated, decision.exhausted_units)
        return cls(status, wait, decision.violated)

    def describe(self, translate: Callable[[str], str] = gettext) -> str:
        template = _DENIED if self.status == 403 else _NEVER if self.retry_after is None else _WAIT
        cause = translate(_RAN_OUT) % ", ".join(self.units) + " " if self.units else ""
        return cause + translate(template) % {"seconds": self.retry_after}


def refusal_response(request: HttpRequest, decision: Decision) -> HttpResponse:
    refusal = Refusal.of(decision)
    if _wants_page(request):
        context = {
            **refusal._asdict(),
            "title": gettext(_TITLES[refusal.status]),
            "detail": refusal.describe(),
        }
        templates = [f"ratelimit_app/{refusal.status}.html", "ratelimit_app/refused.html"]
        try:
            page = render_to_string(templates, context, native_request(request))
            return HttpResponse(page, status=refusal.status)
        except TemplateDoesNotExist:
            pass  # An API project may have no template engine.
        except Exception as error:
            log_host_error("The refusal page", error, "JSON is sent instead")
    return HttpResponse(_problem(refusal), "application/problem+json", refusal.status, charset="utf-8")


async def arefusal_response(request: HttpRequest, decision: Decision) -> HttpResponse:
    if _wants_page(request):  # A project's template may run queries.
        return await sync_to_async(refusal_response)(request, decision)
    return refusal_response(request, decision)


def escaped_response(permit: RequestPermit, error: Refused) -> HttpResponse:
    """For an api.Refused that the view did not catch. The request is refunded, unless it tried a password."""
    permit.decision = error.decision
    if permit.failed_logins:
        permit.own_status = 429
    return refusal_response(permit.request, error.decision)


def roll_back_request() -> None:
    """ATOMIC_REQUESTS would commit a view's half-done work, once its error has become a response."""
    for database in connections.all(initialized_only=True):
        if database.settings_dict["ATOMIC_REQUESTS"] and database.in_atomic_block:
            database.set_rollback(True)


def _wants_page(request: HttpRequest) -> bool:
    return "text/html" in request.META.get("HTTP_ACCEPT", "")


@lru_cache(maxsize=1024)
def _problem(refusal: Refusal) -> bytes:
    status = refusal.status
    problem: dict[str, object] = {
        "type": _TYPES[status],
        "title": _TITLES[status],
        "status": status,
        "detail": refusal.describe(str),
    }
    if refusal.policies:
        problem["violated-policies"] = refusal.policies
    if refusal.units:
        problem["exhausted-units"] = refusal.units
    return json.dumps(problem).encode()
