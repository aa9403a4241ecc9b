"""Keys: the ways to get from a request to its subject. One that finds no value falls back to the address."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest

from ..conf import config
from ..core.error_log import log_host_error
from ..core.errors import InvalidPolicy, gettext_noop, shown
from .addresses import address_key
from .bodies import body_field
from .identity import imported, signed_in_as
from .subjects import joined, keyed_digest, readable, value_subject

SubjectOf = Callable[[HttpRequest], str]
# From a key as it is written, and a request, to the subject if there is one.
Read = Callable[[str, HttpRequest], str | None]


class KeyKind(NamedTuple):
    """What is known of all the keys that start with one word."""

    read: Read | None  # None: always the address.
    takes_name: bool = False  # As in header:NAME.
    reads_user: bool = False
    runs_host_code: bool = False
    is_sent: bool = False  # The client chooses the value, so it could be anybody's, and it may be a secret.
    in_access_log: bool = False


class Key(NamedTuple):
    """A policy's key, or list of keys, made ready to use."""

    subject_of: SubjectOf
    reads_user: bool = False
    runs_host_code: bool = False


def _user(key: str, request: HttpRequest) -> str | None:
    return signed_in_as(request)


def _header(key: str, request: HttpRequest) -> str | None:
    name = key.removeprefix("header:").upper().replace("-", "_")
    return _sent(key, request.META.get(f"HTTP_{name}"))


def _query(key: str, request: HttpRequest) -> str | None:
    with suppress(SuspiciousOperation, LookupError, UnicodeError):  # The charset may name no text encoding.
        return _sent(key, request.GET.get(key.removeprefix("get:")))
    return None


def _body(key: str, request: HttpRequest) -> str | None:
    return _sent(key, body_field(request, key.removeprefix("post:")))


def _sent(key: str, value: object) -> str | None:
    return value_subject(key, str(value)) if value is not None and str(value).strip() else None


def _from_settings(key: str, request: HttpRequest) -> str | None:
    identifier = _call_host(f"The key {key}", lambda: imported(config().KEYS[key])(request))
    return identifier and readable(key, identifier)


def _call_host(name: str, function: Callable[[], object]) -> str | None:
    try:
        value = function()
        return None if value is None else str(value)
    except Exception as error:
        log_host_error(name, error, "the request is counted by its address")
        return None


KINDS = {
    "ip": KeyKind(None, in_access_log=True),
    "user": KeyKind(_user, reads_user=True, in_access_log=True),
    "user_or_ip": KeyKind(_user, reads_user=True, in_access_log=True),
    "global": KeyKind(lambda key, request: "global", in_access_log=True),
    "header": KeyKind(_header, takes_name=True, is_sent=True),
    "get": KeyKind(_query, takes_name=True, is_sent=True, in_access_log=True),
    "post": KeyKind(_body, takes_name=True, is_sent=True),
}
_FROM_SETTINGS = KeyKind(_from_settings, runs_host_code=True)
DEFAULT_KEY = ("user_or_ip",)
_CALLER = re.compile(r"(user|ip|auth|sub|\w+\.\w+):")


def kind_of(key: str) -> KeyKind:
    return _built_in(key) or _FROM_SETTINGS


def check_keys(keys: Sequence[str]) -> None:
    for key in keys:
        if not _built_in(key) and key not in config().KEYS:
            built_in = [f"{word}:NAME" if kind.takes_name else word for word, kind in KINDS.items()]
            template = gettext_noop("Unknown key %(value)s. Use one of: %(choices)s.")
            choices = ", ".join([*built_in, *config().KEYS])
            raise InvalidPolicy("key", template, value=shown(key), choices=choices)


def compile_key(keys: Sequence[str], address_of: SubjectOf = address_key) -> Key:
    kinds = [kind_of(key) for key in keys]
    parts = [
        _or_address(partial(kind.read, key), address_of) if kind.read else address_of
        for key, kind in zip(keys, kinds, strict=True)
    ]

    def subject_of_all(request: HttpRequest) -> str:
        return joined([part(request) for part in parts])

    return Key(
        parts[0] if len(parts) == 1 else subject_of_all,
        reads_user=any(kind.reads_user for kind in kinds),
        runs_host_code=any(kind.runs_host_code for kind in kinds),
    )


def function_key(function: Callable[[str, HttpRequest], object], group: str) -> Key:
    """A decorator's key. Its results may be guessable, such as an email address."""

    def read(request: HttpRequest) -> str | None:
        value = _call_host(f"The key of {group}", partial(function, group, request))
        return value and f"key:{keyed_digest(value)}"

    return Key(_or_address(read, address_key), runs_host_code=True)


def _built_in(key: str) -> KeyKind | None:
    word, colon, _ = key.partition(":")
    kind = KINDS.get(word)
    return kind if kind and kind.takes_name == bool(colon) and key not in config().KEYS else None


def _or_address(read: Callable[[HttpRequest], str | None], address_of: SubjectOf) -> SubjectOf:
    return lambda request: read(request) or address_of(request)


def can_count(keys: Sequence[str], subject: str) -> bool:
    """Whether the subject has the form that these keys give."""
    keys, parts = keys or DEFAULT_KEY, subject.split("|")
    return len(keys) == len(parts) and all(
        _CALLER.match(part) if kind_of(key).reads_user else f"{part}:".startswith(f"{key}:")
        for key, part in zip(keys, parts, strict=True)
    )
