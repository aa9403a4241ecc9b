"""The response to a refused request: a page for browsers, problem JSON for the rest."""

import json
from functools import lru_cache
from typing import Any

from asgiref.sync import sync_to_async
from django.http import HttpResponse
from django.template import TemplateDoesNotExist
from django.template.loader import render_to_string
from django.utils.translation import gettext

from ..core.errors import gettext_noop
from ..runtime.complaints import complain_of_host_code
from .headers import retry_seconds
from .ledger import Ledger

_PROBLEMS = "https://iana.org/assignments/http-problem-types#"
_KINDS = {
    429: (f"{_PROBLEMS}quota-exceeded", gettext_noop("Too many requests")),
    503: (f"{_PROBLEMS}temporary-reduced-capacity", gettext_noop("Temporarily unavailable")),
    403: ("about:blank", gettext_noop("Forbidden")),
}
_WAIT = gettext_noop("Try again in %(seconds)s s.")
_NEVER = gettext_noop("This request is above what the limit can ever admit, so waiting will not help.")
_DENIED = gettext_noop("Access is blocked.")


def refusal_status(ledger: Ledger) -> int:
    return 403 if ledger.denied else 503 if ledger.refusal and ledger.refusal.unavailable else 429


def refusal_wait(ledger: Ledger) -> int | None:
    wait = ledger.refusal.retry_after if ledger.refusal else None
    return None if wait is None else retry_seconds(wait)


def refusal_detail(status: int, wait: int | None, translate: Any = str) -> str:
    return translate(_DENIED if status == 403 else _NEVER if wait is None else _WAIT) % {"seconds": wait}


def refusal_response(ledger: Ledger) -> HttpResponse:
    status, wait = refusal_status(ledger), refusal_wait(ledger)
    violated = ledger.refusal.violated if ledger.refusal and status != 403 else ()
    if _wants_page(ledger.request):
        context = {
            "status": status,
            "title": gettext(_KINDS[status][1]),
            "detail": refusal_detail(status, wait, gettext),
            "retry_after": wait,
            "policies": violated,
        }
        templates = [f"ratelimit_app/{status}.html", "ratelimit_app/refused.html"]
        try:
            return HttpResponse(render_to_string(templates, context, ledger.request), status=status)
        except TemplateDoesNotExist:
            pass  # An API project may have no template engine.
        except Exception as error:
            complain_of_host_code("The refusal page", error, "JSON is sent instead")
    return HttpResponse(_problem(status, wait, violated), "application/problem+json", status, charset="utf-8")


async def arefusal_response(ledger: Ledger) -> HttpResponse:
    if _wants_page(ledger.request):  # A project's template may run queries.
        return await sync_to_async(refusal_response)(ledger)
    return refusal_response(ledger)


def _wants_page(request: Any) -> bool:
    return "text/html" in request.META.get("HTTP_ACCEPT", "")


@lru_cache(maxsize=1024)
def _problem(status: int, wait: int | None, violated: tuple[str, ...]) -> bytes:
    kind, title = _KINDS[status]
    problem = {"type": kind, "title": title, "status": status, "detail": refusal_detail(status, wait)}
    return json.dumps(problem | ({"violated-policies": violated} if violated else {})).encode()
