"""Between subjects and what people call them: usernames, addresses and API keys."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from ..core.addresses import address_subject, parse_address
from .subjects import USER, as_subject, readable, user_subject

_SUBJECT = re.compile(r"[\w.-]+:.+|global|#[0-9a-f]{32}")


def users() -> QuerySet[Any]:
    return get_user_model()._default_manager.all()


def user_keys(subjects: Iterable[str]) -> list[Any]:
    """The primary keys of the subjects that are users."""
    keys, field = [], get_user_model()._meta.pk
    for subject in subjects:
        if subject.startswith(USER):
            with suppress(ValidationError):
                field.run_validators(key := field.to_python(subject.removeprefix(USER)))
                keys.append(key)
    return keys


def names_of(subjects: Iterable[str]) -> dict[str, str]:
    """Usernames by subject, for those that are users."""
    found = users().filter(pk__in=user_keys(set(subjects))).values_list("pk", get_user_model().USERNAME_FIELD)
    return {readable("user", key): str(name) for key, name in found}


def with_names(rows: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Adds a "name" to rows that have a "subject"."""
    while page := list(islice(rows, 900)):
        names = names_of(row["subject"] for row in page)
        yield from (row | {"name": names.get(row["subject"], "")} for row in page)


def find_subject(text: str) -> str | None:
    """The subject for a username, an email, an address, or a subject written out."""
    text = text.strip()
    if not text or not text.isprintable():
        return None
    if address := parse_address(text):
        return address_subject(address)
    if _SUBJECT.fullmatch(text):
        kind, colon, rest = text.partition(":")
        return as_subject((kind.lower() if kind.lower() in ("user", "ip") else kind) + colon + rest.strip())
    model: Any = get_user_model()
    lookups = [model.USERNAME_FIELD, f"{model.USERNAME_FIELD}__iexact"]  # The indexed one first.
    if "@" in text and any(field.name == model.get_email_field_name() for field in model._meta.fields):
        lookups.append(f"{model.get_email_field_name()}__iexact")
    for lookup in lookups:
        with suppress(ValidationError, ValueError):
            if len(found := users().filter(**{lookup: text})[:2]) == 1:
                return user_subject(found[0])
    return None


def suggest_usernames(start: str) -> list[str]:
    field: str = get_user_model().USERNAME_FIELD
    names = users().filter(**{f"{field}__startswith": start}).order_by().values_list(field, flat=True)
    return sorted(map(str, names[:10]))
