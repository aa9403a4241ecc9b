"""Who is calling."""

from collections.abc import Callable, Mapping
from functools import cache

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import SynchronousOnlyOperation
from django.db.models import Model
from django.http import HttpRequest
from django.utils.module_loading import import_string

from ..conf import config
from ..core.digests import digest
from ..core.error_log import log_error, log_host_error
from ..core.values import value
from .subjects import readable, user_subject

imported: Callable[[str], Callable[..., object]] = cache(import_string)


@value
class Caller:
    """Whoever is behind a use."""

    subject: str | None  # None for someone who is not signed in.
    tier: str = ""  # What the project's own code said.


SIGNED_OUT = Caller(None)


def is_async(function: object) -> bool:
    """Whether calling it would give a coroutine, where the project's code must give an answer."""
    return callable(function) and (
        iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)
    )


def native_request(request: HttpRequest) -> HttpRequest:
    """Django's own request, from DRF's wrapper."""
    return request.__dict__.get("_request", request)


def caller_of(request: HttpRequest) -> Caller:
    subject = signed_in_as(request)
    if subject is None:
        return SIGNED_OUT
    resolver = config().TIER_RESOLVER
    try:
        return Caller(subject, str((resolver and imported(resolver)(request)) or ""))
    except Exception as error:
        log_host_error(str(resolver), error, "the tier comes from assignments instead")
        return Caller(subject)


def caller_behind(subject: str) -> Caller:
    """For where there is no request: an address is not signed in, and any other subject is."""
    return SIGNED_OUT if subject.startswith("ip:") else Caller(subject)


def signed_in_as(request: HttpRequest) -> str | None:
    try:
        # Ninja leaves what it authenticated in `auth` alone. DRF's request wraps another, and sets `user`.
        auth = request.__dict__.get("auth")
        if auth and (subject := _ninja_caller(auth)):
            return subject
        user = getattr(request, "user", None)
        if user is not None and user.is_authenticated:
            return user_subject(user)
        if isinstance(auth, str | int) and not isinstance(auth, bool):
            return f"auth:{digest(str(auth))}"
        if isinstance(auth, Model):
            return readable(auth._meta.label_lower, auth.pk)
        if auth and auth is not True:
            log_error(
                "request.auth is a %s, which names no caller. Key the policy by a KEYS function.",
                type(auth).__name__,
            )
        return None
    except SynchronousOnlyOperation:
        raise  # It is tried again in a thread.
    except Exception as error:  # The database may be down; the view can still decide what that means.
        log_host_error("request.user", error, "the request counts as anonymous")
        return None


def _ninja_caller(auth: object) -> str | None:
    if isinstance(auth, get_user_model()):
        return user_subject(auth)
    if isinstance(auth, Mapping):  # A token's claims.
        if (key := auth.get("user_id")) is not None:
            return readable("user", key)
        return readable("sub", auth["sub"]) if auth.get("sub") else None
    if (key := getattr(auth, "user_id", None)) is not None:  # A token model; its user need not be fetched.
        return readable("user", key)
    user = getattr(auth, "user", None)
    return user_subject(user) if isinstance(user, get_user_model()) else None


def has_session(request: HttpRequest) -> bool:
    cookies = request.META.get("HTTP_COOKIE")
    return bool(cookies and settings.SESSION_COOKIE_NAME in cookies)


def looks_anonymous(request: HttpRequest) -> bool:
    """For the log, without touching request.user."""
    return not (has_session(request) or "HTTP_AUTHORIZATION" in request.META or request.__dict__.get("auth"))
