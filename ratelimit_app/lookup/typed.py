"""Reading a subject as people type it: in the look-up, forms, filters, searches and commands."""

import difflib
import re
from collections.abc import Iterable
from typing import TypeVar

from django.apps import apps
from django.db import DatabaseError
from django.utils.translation import gettext as _

from .. import models
from ..callers.credentials import schemes
from ..callers.keys import KINDS, kind_of, sent_subject
from ..callers.subjects import USER, as_subject, is_caller, keyed_digest, readable, user_subject
from ..callers.users import accounts_named, find_subject, names_of, suggest_names
from ..conf import config
from ..core.addresses import parse_address
from ..core.digests import digest
from ..policies.discovery import all_rules
from ..policies.rows import rows
from ..runtime.limiter import limiter, log_is_readable
from ..usage.rollups import daily_usage

T = TypeVar("T")

_KINDS = (*KINDS, "key", "auth", "sub", "client")  # The words that subjects start with.
_LIKE_AN_ADDRESS = re.compile(
    r"(ip:)?([0-9a-f]*:[0-9a-f:.]*:[0-9a-f:.]*|[0-9]+(\.[0-9]+){2,})(/[0-9]+)?", re.I
)
_SETTINGS = (models.TierAssignment, models.Override, models.AccessRule, models.KnownAccount)


class UnknownSubject(LookupError):
    """No one subject goes by some text.

    It says why, with near matches. It never repeats the text, which may be a key.
    """


def one_subject(text: str, must_be_known: bool = False) -> str:
    """A subject that has not been seen yet, such as org:17, will do unless it `must_be_known`."""
    candidates, written = subjects_named(text), _written_out(text.strip())
    if written in candidates:
        candidates = [written]
    if must_be_known:
        candidates = [
            subject for subject in candidates if subject.startswith((USER, "ip:")) or is_known(subject)
        ]
    if len(candidates) > 1:
        raise UnknownSubject(_("That could be any of these; type one: %s.") % ", ".join(candidates))
    if candidates:
        return candidates[0]
    if written and not must_be_known and not _near_kinds(written):
        return written  # Code can count any subject.
    raise unknown(text)


def subjects_named(text: str) -> list[str]:
    """The users, addresses and accounts that go by this text, and subjects in use that were made from it."""
    text = text.strip()
    log_is_readable()
    written = _written_out(text)
    certain = [written] if written and has_known_kind(written) else []
    if not (written and is_caller(written)):
        certain += accounts_named(text) + _token_owners(text)
    hashed = [
        *as_sent_value(text),
        *with_any_scheme(text),
        f"key:{keyed_digest(text)}",
        f"auth:{digest(text)}",
    ]
    readable_forms = [as_subject(text), *(readable(name, text) for name in config().KEYS)]
    in_use = [subject for subject in (*hashed, *readable_forms) if is_known(subject)]
    return list(dict.fromkeys(certain + in_use))


def unknown(text: str) -> UnknownSubject:
    text = text.strip()
    if _LIKE_AN_ADDRESS.fullmatch(text):
        return UnknownSubject(_("That is not an address, such as 203.0.113.7 or 2001:db8::1."))
    message = _("No user, account, address or used key goes by that name.")
    if near := near_matches(text):
        message += " " + _("Did you mean %s?") % ", ".join(near)
    return UnknownSubject(message)


def near_matches(text: str) -> list[str]:
    name = text.strip().removeprefix(USER)[:150]
    if not name.isprintable():
        return []
    suggestions: set[str] = set()
    for size in (len(name), 3, 2, 1):
        suggestions.update(suggest_names(name[:size], most=100))
    by_folded = {suggestion.casefold(): suggestion for suggestion in suggestions}
    closest = difflib.get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.6)
    near = [by_folded[folded] for folded in closest]
    return near or [f"{kind}:…" for kind in _near_kinds(name)]


def is_known(subject: str) -> bool:
    """Whether it has been counted, or has had something set."""
    if any(rows(model).filter(subject=subject).exists() for model in _SETTINGS):
        return True
    logged = models.RequestLog.objects.filter(subject=subject)
    return any(from_log(usage.values("time")[:1]) for usage in (logged, daily_usage(subject)))


def has_known_kind(subject: str) -> bool:
    return is_caller(subject) or re.split("[:|]", subject)[0] in (*_KINDS, *config().KEYS)


def from_log(query: Iterable[T]) -> list[T]:
    """Nothing while the log's database is down: counters can be read and reset without it."""
    try:
        return list(query) if limiter().log_probe.answers() else []
    except DatabaseError:
        return []


def keys_in_use() -> list[str]:
    rules = all_rules(limiter().catalog().snapshot).values()
    return sorted({key for rule in rules for key in rule.policy.key})


def as_sent_value(value: str) -> list[str]:
    return [
        subject for key in keys_in_use() if kind_of(key).is_sent and (subject := sent_subject(key, value))
    ]


def with_any_scheme(token: str) -> list[str]:
    """People have the bare token, and the Authorization header has a word before it."""
    key = "header:authorization"
    if key not in keys_in_use():
        return []
    headers = [f"{scheme} {token}" for scheme in schemes().values()]
    return [subject for header in headers if (subject := sent_subject(key, header))]


def _written_out(text: str) -> str | None:
    """The subject that the text names or spells, unless it is of a user or an address that cannot be."""
    subject = find_subject(text)
    if not subject or "|" in subject or is_known(subject):
        return subject
    if subject.startswith(USER) and not names_of([subject]):
        by_name = find_subject(subject.removeprefix(USER))
        return by_name if by_name and by_name.startswith(USER) and names_of([by_name]) else None
    if subject.startswith("ip:"):
        return subject if parse_address(subject.removeprefix("ip:").removesuffix("/64")) else None
    if _LIKE_AN_ADDRESS.fullmatch(text) and not subject.startswith("network:"):
        return None
    return subject


def _near_kinds(subject: str) -> list[str]:
    kind, colon, _rest = subject.partition(":")
    if not colon:
        return []
    return difflib.get_close_matches(kind.lower(), ["user", "ip", *config().KEYS], n=1, cutoff=0.75)


def _token_owners(text: str) -> list[str]:
    if not apps.is_installed("rest_framework.authtoken") or not text.isprintable():
        return []
    tokens = apps.get_model("authtoken", "Token").objects.filter(key=text.split()[-1])
    return [user_subject(key) for key in tokens.values_list("user_id", flat=True)]
