"""Who is calling, and on which tier."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import SynchronousOnlyOperation
from django.db.models import Model
from django.utils.module_loading import import_string

from ..conf import config
from ..core.digests import digest
from ..core.policy import ANONYMOUS
from ..policies.catalog import Catalog
from ..policies.subjects import readable, user_subject
from ..runtime.complaints import complain, complain_of_host_code

imported: Callable[[str], Any] = cache(import_string)


def native_request(request: Any) -> Any:
    """Django's own request, from DRF's wrapper."""
    return getattr(request, "_request", request)


def caller(request: Any) -> str | None:
    """The subject of whoever is signed in."""
    try:
        # Ninja leaves what it authenticated in `auth` alone. DRF's request wraps another, and sets `user`.
        auth = request.__dict__.get("auth")
        if auth and not hasattr(request, "_request") and (subject := _ninja_caller(auth)):
            return subject
        user = getattr(request, "user", None)
        if user is not None and user.is_authenticated:
            return user_subject(user)
        if isinstance(auth, str | int) and not isinstance(auth, bool):
            return f"auth:{digest(str(auth))}"
        if isinstance(auth, Model):
            return readable(auth._meta.label_lower, auth.pk)
        if auth and auth is not True:
            complain(
                "request.auth is a %s, which names no caller. Key the policy by a KEYS function.",
                type(auth).__name__,
            )
        return None
    except SynchronousOnlyOperation:
        raise  # The caller tries again in a thread.
    except Exception as error:  # The database may be down; the view can still decide what that means.
        complain_of_host_code("request.user", error, "the request counts as anonymous")
        return None


def _ninja_caller(auth: Any) -> str | None:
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


def tier_of(request: Any, subject: str | None, catalog: Catalog) -> str:
    """`subject` is what `caller` returned."""
    if subject is None:
        return ANONYMOUS
    if resolver := config().TIER_RESOLVER:
        try:
            if tier := imported(resolver)(request):
                if str(tier) in catalog.snapshot.tiers:
                    return str(tier)
                complain("%s returned a tier that does not exist, and is ignored: %.50r", resolver, tier)
        except Exception as error:
            complain_of_host_code(resolver, error, "the tier comes from assignments instead")
    return catalog.tier_of(subject)[0]


def has_session(request: Any) -> bool:
    cookies = request.META.get("HTTP_COOKIE")
    return bool(cookies) and settings.SESSION_COOKIE_NAME in cookies


def looks_anonymous(request: Any) -> bool:
    """For the log, without touching request.user."""
    return not (has_session(request) or "HTTP_AUTHORIZATION" in request.META or request.__dict__.get("auth"))
