"""The response to a refused request: a page for browsers, problem JSON for the rest."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template import TemplateDoesNotExist
from django.template.loader import render_to_string
from django.template.response import SimpleTemplateResponse
from django.templatetags.static import static
from django.utils.translation import gettext

from ..callers.identity import imported, is_async, native_request
from ..conf import config
from ..core.decision import Decision, Refused
from ..core.error_log import log_host_error
from ..core.errors import gettext_noop
from . import waits
from .headers import limits_in, retry_seconds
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
_OVER = gettext_noop("You have reached a limit.")
_UNAVAILABLE = gettext_noop("We cannot take requests just now.")
_DENIED = gettext_noop("Access is blocked.")


class Refusal(NamedTuple):
    """A decision, as a client is told it."""

    status: int
    retry_after: int | None
    policies: tuple[str, ...]
    units: tuple[str, ...] = ()  # Those that ran out, if the request met more than requests.
    limits: tuple[str, ...] = ()  # Those that refused, as the headers name them.

    @classmethod
    def of(cls, decision: Decision) -> "Refusal":
        wait = None if decision.retry_after is None else retry_seconds(decision.retry_after)
        status = 403 if decision.blocked else 503 if decision.unavailable else 429
        limits, names = limits_in(decision), []
        for reading in decision.readings:
            if reading.objects and (name := limits.names.get(reading.charge.counter)):
                names.append(name[1:-1])
        units = decision.exhausted_units if limits.has_units else ()
        return cls(status, wait, decision.violated, units, tuple(names))

    @property
    def detail(self) -> str:
        return self.describe()

    @property
    def message(self) -> str:
        """For people, where `detail` counts seconds."""
        if self.retry_after is None:
            return self.describe()
        cause = _DENIED if self.status == 403 else _UNAVAILABLE if self.status == 503 else _OVER
        said = self.ran_out or gettext(cause)
        return f"{said} " + gettext("Try again %s.") % waits.in_words(self.retry_after)

    @property
    def ran_out(self) -> str | None:
        """Such as "Out of tokens.", for a framework that says the wait itself."""
        return gettext(_RAN_OUT) % ", ".join(self.units) if self.units else None

    def describe(self, translate: Callable[[str], str] = gettext) -> str:
        if self.status == 403:
            wait = translate(_WAIT) % {"seconds": self.retry_after}
            return f"{translate(_DENIED)} {wait}" if self.retry_after else translate(_DENIED)
        template = _NEVER if self.retry_after is None else _WAIT
        cause = translate(_RAN_OUT) % ", ".join(self.units) + " " if self.units else ""
        return cause + translate(template) % {"seconds": self.retry_after}


def refusal_response(request: HttpRequest, decision: Decision) -> HttpResponse:
    refusal = Refusal.of(decision)
    if _wants_page(request):
        context = {
            **refusal._asdict(),
            "title": gettext(_TITLES[refusal.status]),
            "detail": refusal.detail,
            "message": refusal.message,
            "stylesheet": _stylesheet(),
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


def projects_response(request: HttpRequest, decision: Decision) -> HttpResponseBase | None:
    """What REFUSAL_VIEW makes of a refusal. None stands for ours."""
    if not (path := config().REFUSAL_VIEW):
        return None
    try:
        view = imported(path)
        call = async_to_sync(view) if is_async(view) else view  # type: ignore[arg-type]
        response = call(native_request(request), Refusal.of(decision))
        if isinstance(response, SimpleTemplateResponse):
            response = response.render()
        if response is None or isinstance(response, HttpResponseBase):
            return response
        raise TypeError("It returned no response.")
    except Exception as error:
        log_host_error(path, error, "our own refusal is sent")
        return None


async def aprojects_response(request: HttpRequest, decision: Decision) -> HttpResponseBase | None:
    return await sync_to_async(projects_response)(request, decision) if config().REFUSAL_VIEW else None


def _stylesheet() -> str:
    try:
        return static("ratelimit_app/refused.css") if settings.STATIC_URL else ""
    except ValueError:  # It has not been collected.
        return ""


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
    if refusal.limits and refusal.limits != refusal.policies:
        problem["violated-limits"] = refusal.limits
    if refusal.units:
        problem["exhausted-units"] = refusal.units
    return json.dumps(problem).encode()
