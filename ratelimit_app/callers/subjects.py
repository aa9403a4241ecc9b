"""Subjects: the text that says who is counted."""

import hmac
import ipaddress
import unicodedata

from django.conf import settings
from django.db.models import Model
from django.utils.encoding import force_bytes

from ..core.addresses import address_subject, parse_address
from ..core.digests import digest
from ..models.fields import MAX_SUBJECT

USER = "user:"
NETWORK = "net:"
# Normalising takes quadratic time over combining marks. Longer values that start alike share a counter.
_MOST_NORMALISED = 1000


def user_subject(user: Model) -> str:
    return readable("user", user.pk)


def readable(kind: str, identifier: object) -> str:
    """`kind:identifier`, unless the identifier could not be stored or could pass for a pair of subjects."""
    subject = f"{kind}:{identifier}"
    if len(subject) <= MAX_SUBJECT and subject.isprintable() and "|" not in subject and subject[-1] != " ":
        return subject
    return f"{kind}:#{digest(subject)}"


def joined(parts: list[str]) -> str:
    subject = "|".join(parts)
    return subject if len(subject) <= MAX_SUBJECT else f"#{digest(subject)}"


def value_subject(key: str, value: str) -> str:
    """The subject for a value sent under a header:, get: or post: key."""
    if key.startswith("post:"):
        start = value.strip()[:_MOST_NORMALISED]
        return readable(key[:100], keyed_digest(unicodedata.normalize("NFKC", start).strip().casefold()))
    return readable(key[:100], digest(value.strip()))


def network_subject(text: str) -> str | None:
    """The subject of an allow or deny entry for a network, an address or an address's subject."""
    text = text.strip().lower().removeprefix(NETWORK).removeprefix("ip:")
    if "/" not in text and (address := parse_address(text)):
        text = address_subject(address).removeprefix("ip:")
    try:
        return f"{NETWORK}{ipaddress.ip_network(text, strict=False)}"
    except ValueError:
        return None


def keyed_digest(value: str) -> str:
    """For values that can be guessed, such as usernames."""
    message = b"ratelimit:" + value.encode(errors="backslashreplace")
    return hmac.digest(force_bytes(settings.SECRET_KEY), message, "sha256").hex()[:32]


def as_subject(subject: object) -> str:
    """The subject for a user, or for text that a program passes."""
    if not isinstance(subject, str):
        key = getattr(subject, "pk", None)
        if not getattr(subject, "is_authenticated", False) or key is None:
            raise TypeError('A subject is a saved user, or text such as "user:42" or "tenant:acme".')
        return readable("user", key)
    if not subject.strip():
        raise ValueError("A subject cannot be empty.")
    if subject.startswith("ip:") and (address := parse_address(subject[3:])):
        return address_subject(address)
    storable = len(subject) <= MAX_SUBJECT and subject.isprintable() and subject[-1] != " "
    return subject if storable else f"#{digest(subject)}"
