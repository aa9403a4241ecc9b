"""The subjects of callers whom DRF or Ninja authenticated, and the spellings of an Authorization header."""

import json
from collections.abc import Mapping
from functools import lru_cache

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db.models import Model
from django.http import HttpRequest
from django.utils.module_loading import import_string

from ..core.digests import digest
from .subjects import model_subject, readable, user_subject

_SCHEMES = ("Bearer", "Token", "Basic", "Api-Key", "ApiKey", "JWT", "Key", "Digest", "DPoP", "OAuth")


def owner_of(auth: object) -> str | None:
    """The user or the principal that a token, or its claims, belong to."""
    if isinstance(auth, get_user_model()):
        return user_subject(auth.pk)
    if isinstance(auth, Mapping):
        if (key := auth.get("user_id")) is not None:
            return user_subject(key)
        return readable("sub", auth["sub"]) if auth.get("sub") else None
    if (key := getattr(auth, "user_id", None)) is not None:  # A token model; its user need not be fetched.
        return user_subject(key)
    user = getattr(auth, "user", None)
    return user_subject(user.pk) if isinstance(user, get_user_model()) else None


def client_of(auth: object, request: HttpRequest) -> str | None:
    """For a caller with no user: its OAuth application, else its credential."""
    claims = getattr(auth, "payload", auth)  # As Simple JWT's tokens hold them.
    if isinstance(claims, Mapping):
        if client := claims.get("client_id") or claims.get("azp"):
            return readable("client", client)
        return owner_of(claims) or _secret(json.dumps(dict(claims), default=str))
    if isinstance(auth, Model):
        return _application_of(auth) or model_subject(type(auth), auth.pk)
    if isinstance(auth, str | bytes | int) and not isinstance(auth, bool):
        return _secret(str(auth))
    return _verified_header(request)


def _application_of(token: Model) -> str | None:
    """If the token has a foreign key to one, as django-oauth-toolkit's has."""
    key = getattr(token, "application_id", None)
    for field in token._meta.fields if key is not None else ():
        if field.name == "application" and isinstance(field.related_model, type):
            return model_subject(field.related_model, key)
    return None


def usual_spelling(authorization: str) -> str:
    """Servers take the scheme in any letter case and with any spacing, so all those are one credential."""
    parts = authorization.split(maxsplit=1)
    if len(parts) < 2:
        return authorization
    scheme, credential = parts
    return f"{schemes().get(scheme.lower(), scheme)} {credential}"


@lru_cache(maxsize=1)
def schemes() -> dict[str, str]:
    """By their names in lower case: the common ones, and those of the project's DRF authenticators."""
    paths = getattr(settings, "REST_FRAMEWORK", {}).get("DEFAULT_AUTHENTICATION_CLASSES", ())
    authenticators = [import_string(path) if isinstance(path, str) else path for path in paths]
    keywords = [getattr(authenticator, "keyword", None) for authenticator in authenticators]
    return {scheme.lower(): scheme for scheme in (*_SCHEMES, *keywords) if isinstance(scheme, str)}


def _verified_header(request: HttpRequest) -> str | None:
    """Only a header in the scheme of DRF's authenticator: the client could have made up any other."""
    authenticator = getattr(request, "successful_authenticator", None)
    challenge = authenticator.authenticate_header(request) if authenticator else None
    header = request.META.get("HTTP_AUTHORIZATION", "")
    if challenge and header.lower().split()[:1] == challenge.lower().split()[:1]:
        return _secret(header.split()[-1])
    return None


def _secret(credential: str) -> str:
    return f"auth:{digest(credential)}"
