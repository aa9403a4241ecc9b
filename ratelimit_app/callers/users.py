"""Between subjects and what people call them: usernames, accounts' names and addresses."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet

from ..core.addresses import address_subject, parse_address
from ..models import KnownAccount
from .subjects import USER, as_subject, neighbourhood, readable, user_subject
from .tenants import in_schema, split_schema

_SUBJECT = re.compile(r"[\w.-]+:.+|global|#[0-9a-f]{32}")
_PAGE = 900


def users() -> QuerySet[Model]:
    return get_user_model()._default_manager.all()


def user_values(subjects: Iterable[str], field: str, rows: QuerySet[Model]) -> Iterator[tuple[str, object]]:
    """A field of the users among these subjects, each read from its own tenant's schema."""
    by_schema = defaultdict(list)
    key_field = get_user_model()._meta.pk
    for subject in subjects:
        if subject.startswith(USER):
            schema, text = split_schema(get_user_model(), subject.removeprefix(USER))
            with suppress(ValidationError):
                key_field.run_validators(key := key_field.to_python(text))
                by_schema[schema].append(key)
    for schema, keys in by_schema.items():
        with in_schema(schema) as exists:
            values = list(rows.filter(pk__in=keys).order_by().values_list("pk", field)) if exists else []
        for key, value in values:
            yield readable("user", f"{schema}/{key}" if schema else key), value


def names_of(subjects: Iterable[str]) -> dict[str, str]:
    """By subject, for those that are users or named accounts, or have such a part."""
    wanted = set(subjects)
    parts = {part for subject in wanted for part in subject.split("|")}
    others = [part for part in parts if not part.startswith("ip:")]  # Deleted users are among these.
    names = dict(
        KnownAccount.objects.filter(subject__in=others).exclude(name="").values_list("subject", "name")
    )
    for subject, username in user_values(parts, get_user_model().USERNAME_FIELD, users()):
        schema, _ = split_schema(get_user_model(), subject.removeprefix(USER))
        names[subject] = f"{schema}/{username}" if schema else str(username)
    return {
        subject: " | ".join(names.get(part, part) for part in subject.split("|"))
        for subject in wanted
        if not names.keys().isdisjoint(subject.split("|"))
    }


def with_names(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Adds a "name" to rows that have a "subject"."""
    remaining = iter(rows)
    while page := list(islice(remaining, _PAGE)):
        names = names_of(row["subject"] for row in page)
        yield from (row | {"name": names.get(row["subject"], "")} for row in page)


def find_subject(text: str) -> str | None:
    """The subject for a username, an email, an account's name, an address, or a subject written out."""
    text = text.strip()
    if not text or not text.isprintable():
        return None
    if address := parse_address(text):
        return address_subject(address)
    start, _, size = text.partition("/")
    if size in ("24", "48") and (address := parse_address(start)):
        return neighbourhood(address_subject(address))
    if _SUBJECT.fullmatch(text):
        kind, colon, rest = text.partition(":")
        if kind.lower() in ("user", "ip"):
            kind = kind.lower()
        return as_subject(kind + colon + rest.strip())
    if user := _find_user(text):
        return user
    accounts = accounts_named(text)
    return accounts[0] if len(accounts) == 1 else None


def accounts_named(name: str) -> list[str]:
    if not name.isprintable():
        return []
    return list(KnownAccount.objects.filter(name__iexact=name).values_list("subject", flat=True)[:20])


def suggest_names(start: str, most: int = 10) -> list[str]:
    field: str = get_user_model().USERNAME_FIELD
    usernames = users().filter(**{f"{field}__istartswith": start}).order_by().values_list(field, flat=True)
    accounts = KnownAccount.objects.filter(name__istartswith=start).values_list("name", flat=True)
    return sorted({*map(str, usernames[:most]), *accounts[:most]})


def subjects_with_name(part: str, most: int = 500) -> list[str]:
    """Of the users and accounts whose names hold this."""
    if not part.isprintable():
        return []
    field: str = get_user_model().USERNAME_FIELD
    keys = users().filter(**{f"{field}__icontains": part}).values_list("pk", flat=True)
    accounts = KnownAccount.objects.filter(name__icontains=part).values_list("subject", flat=True)
    return [*map(user_subject, keys.order_by()[:most]), *accounts[:most]]


def _find_user(text: str) -> str | None:
    """Under django-tenants, `acme/sam` is a user of that schema, and `sam` one of the current schema."""
    schema, name = split_schema(get_user_model(), text)
    if not schema:
        return _find_in_this_schema(name)
    with in_schema(schema) as exists:
        return _find_in_this_schema(name) if exists else None


def _find_in_this_schema(text: str) -> str | None:
    model = get_user_model()
    lookups = [model.USERNAME_FIELD, f"{model.USERNAME_FIELD}__iexact"]  # The indexed one first.
    if "@" in text and any(field.name == model.get_email_field_name() for field in model._meta.fields):
        lookups.append(f"{model.get_email_field_name()}__iexact")
    for lookup in lookups:
        with suppress(ValidationError, ValueError):
            if len(matches := users().filter(**{lookup: text})[:2]) == 1:
                return user_subject(matches[0].pk)
    return None
