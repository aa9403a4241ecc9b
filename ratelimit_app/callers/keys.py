"""Keys: the ways to get from a request to its subject. One that finds no value falls back to the address."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import NamedTuple

from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest

from ..conf import config
from ..core.errors import InvalidPolicy, gettext_noop, shown
from ..core.policy import LOGIN_FAILED, Policy
from . import set_up
from .accounts import Account
from .bodies import AmbiguousBody, body_field, body_size
from .credentials import usual_spelling
from .identity import Visitor, ask_host
from .routes import without_language_prefix
from .subjects import is_caller, joined, keyed_digest, neighbourhood, readable, value_subject

SubjectOf = Callable[[Visitor], str]
# From the policy, a key as it is written, and a request, to the subject if there is one.
Read = Callable[[Policy, str, Visitor], str | None]


class KeyKind(NamedTuple):
    """What is known of all the keys that start with one word."""

    read: Read | None  # None: always the address.
    takes_name: bool = False  # As in header:NAME.
    reads_user: bool = False
    reads_view: bool = False
    reads_body: bool = False
    runs_host_code: bool = False
    is_sent: bool = False  # The client chooses the value, so it could be anybody's, and it may be a secret.
    in_access_log: bool = False
    is_callers_own: bool = False  # Any request of a caller gives the same subject.


class Key(NamedTuple):
    """A policy's key, or list of keys, made ready to use."""

    subject_of: SubjectOf
    kinds: tuple[KeyKind, ...]
    named: tuple[str, ...] = ()  # Those that are in the KEYS setting.


def sent_subject(key: str, value: object) -> str | None:
    """The subject for a value that is sent under a key."""
    text = "" if value is None else str(value)
    if key == "header:authorization":
        text = usual_spelling(text)
    return value_subject(key, text) if text.strip() else None


def _header(policy: Policy, key: str, visitor: Visitor) -> str | None:
    name = key.removeprefix("header:").upper().replace("-", "_")
    return sent_subject(key, visitor.request.META.get(f"HTTP_{name}"))


def _query(policy: Policy, key: str, visitor: Visitor) -> str | None:
    with suppress(SuspiciousOperation, LookupError, UnicodeError):  # The charset may name no text encoding.
        return sent_subject(key, visitor.request.GET.get(key.removeprefix("get:")))
    return None


def _body(policy: Policy, key: str, visitor: Visitor) -> str | None:
    try:
        value = body_field(visitor.request, key.removeprefix("post:"), LOGIN_FAILED in policy.count)
    except AmbiguousBody:
        if policy.mode == "enforce":
            visitor.is_ambiguous = True
        return None
    if body_size(visitor.request):
        _note_whether_found(key, value)
    return sent_subject(key, value)


def _url_argument(policy: Policy, key: str, visitor: Visitor) -> str | None:
    if not (match := visitor.request.resolver_match):
        return None
    value = match.kwargs.get(key.removeprefix("url:"))
    _note_whether_found(key, value)
    return sent_subject(key, value)


def _note_whether_found(key: str, value: object) -> None:
    """The admin warns of a key that requests have lacked and never had, which is probably misspelt."""
    set_up.report(set_up.key_missing(key) if value is None else set_up.key_found(key))


def _view(policy: Policy, key: str, visitor: Visitor) -> str:
    match = visitor.request.resolver_match
    if match is None:
        return "view:(none)"
    return readable("view", match.view_name if match.url_name else without_language_prefix(match.route))


def _user(policy: Policy, key: str, visitor: Visitor) -> str | None:
    return visitor.user()


def _network(policy: Policy, key: str, visitor: Visitor) -> str:
    return neighbourhood(visitor.address())


def _everyone(policy: Policy, key: str, visitor: Visitor) -> str:
    return "global"


def _named_in_settings(policy: Policy, key: str, visitor: Visitor) -> str | None:
    return visitor.named(key)


_USER = KeyKind(_user, reads_user=True, in_access_log=True, is_callers_own=True)
KINDS = {
    "ip": KeyKind(None, in_access_log=True, is_callers_own=True),
    "network": KeyKind(_network, in_access_log=True, is_callers_own=True),
    "user": _USER,
    "user_or_ip": _USER,
    "global": KeyKind(_everyone, in_access_log=True),
    "view": KeyKind(_view, reads_view=True, in_access_log=True),
    "url": KeyKind(_url_argument, takes_name=True, reads_view=True, is_sent=True, in_access_log=True),
    "header": KeyKind(_header, takes_name=True, is_sent=True, is_callers_own=True),
    "get": KeyKind(_query, takes_name=True, is_sent=True, in_access_log=True),
    "post": KeyKind(_body, takes_name=True, reads_body=True, is_sent=True),
}
_FROM_SETTINGS = KeyKind(_named_in_settings, reads_view=True, runs_host_code=True, is_callers_own=True)
_FROM_DECORATOR = KeyKind(None, runs_host_code=True)
DEFAULT_KEY = ("user_or_ip",)


def kind_of(key: str) -> KeyKind:
    """A project's own KEYS entry comes before a built-in key of the same name."""
    word, colon, _ = key.partition(":")
    kind = KINDS.get(word)
    if kind and kind.takes_name == bool(colon) and key not in config().KEYS:
        return kind
    return _FROM_SETTINGS


def check_keys(keys: Sequence[str]) -> None:
    for key in keys:
        if kind_of(key) is _FROM_SETTINGS and key not in config().KEYS:
            built_in = [f"{word}:NAME" if kind.takes_name else word for word, kind in KINDS.items()]
            template = gettext_noop("Unknown key %(value)s. Use one of: %(choices)s.")
            choices = ", ".join(dict.fromkeys([*built_in, *config().KEYS]))
            raise InvalidPolicy("key", template, value=shown(key), choices=choices)


def compile_key(policy: Policy, keys: Sequence[str]) -> Key:
    kinds = tuple(kind_of(key) for key in keys)
    parts = [
        _or_address(partial(kind.read, policy, key)) if kind.read else methodcaller("address")
        for key, kind in zip(keys, kinds, strict=True)
    ]

    def subject_of_all(visitor: Visitor) -> str:
        return joined([part(visitor) for part in parts])

    named = tuple(key for key, kind in zip(keys, kinds, strict=True) if kind is _FROM_SETTINGS)
    return Key(parts[0] if len(parts) == 1 else subject_of_all, kinds, named)


def function_key(function: Callable[[str, HttpRequest], object], group: str) -> Key:
    """A decorator's key. Its results may be guessable, such as an email address."""

    def read(visitor: Visitor) -> str | None:
        value = ask_host(f"The key of {group}", partial(function, group, visitor.request))
        if isinstance(value, Account):
            value = value.id
        return None if value is None or value == "" else f"key:{keyed_digest(str(value))}"

    return Key(_or_address(read), (_FROM_DECORATOR,))


def can_count(keys: Sequence[str], subject: str) -> bool:
    """Whether the subject has the form that these keys give."""
    keys, parts = keys or DEFAULT_KEY, subject.split("|")
    return len(keys) == len(parts) and all(map(gives, keys, parts))


def gives(key: str, subject: str) -> bool:
    if kind_of(key).reads_user:
        return is_caller(subject) or subject.startswith("ip:")
    return f"{subject}:".startswith(f"{key}:")


def _or_address(read: Callable[[Visitor], str | None]) -> SubjectOf:
    return lambda visitor: read(visitor) or visitor.address()
