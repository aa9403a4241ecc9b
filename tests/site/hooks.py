"""What a project would name in its settings."""

from pathlib import Path

from django.conf import settings
from django.contrib.auth.backends import ModelBackend


def tenant(request):
    return request.headers.get("X-Tenant")


def plan(request):
    return request.headers.get("X-Plan")


def broken(request):
    raise KeyError(request.headers.get("X-Secret"))


def leave_mark(text):
    """Lets a test see what happened inside a server."""
    with Path(settings.MARKS).open("a") as marks:
        marks.write(f"{text}\n")


class MarkingBackend(ModelBackend):
    def authenticate(self, request, **credentials):
        leave_mark("password checked")
        return super().authenticate(request, **credentials)


def strict_csp(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


def sync_only(get_response):
    """Middleware that makes Django run all before it in a thread."""
    return lambda request: get_response(request)
