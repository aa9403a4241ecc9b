"""Subjects: the text that says who is counted."""

import hmac
import ipaddress
import re
import unicodedata

from django.conf import settings
from django.db.models import Model
from django.utils.encoding import force_bytes

from ..core.addresses import address_subject, parse_address, wider_network
from ..core.digests import digest
from ..models.fields import MAX_SUBJECT
from .tenants import qualified

USER = "user:"
NETWORK = "net:"
ADDRESSES = ("ip:", "network:")
_CALLER = re.compile(r"(user|auth|sub|client|\w+\.\w+):")
# Normalising takes quadratic time over combining marks. Longer values that start alike share a counter.
_MOST_NORMALISED = 1000


def user_subject(key: object) -> str:
    return readable("user", qualified(settings.AUTH_USER_MODEL, key))


def model_subject(model: type[Model], key: object) -> str:
    return readable(model._meta.label_lower, qualified(model._meta.label, key))


def is_caller(subject: str) -> bool:
    """Whether it is of a kind that signs in: a user, or a client that has none."""
    return _CALLER.match(subject) is not None


def neighbourhood(address: str) -> str:
    """From an address's subject to that of its IPv4 /24 or IPv6 /48."""
    packed = parse_address(address.removeprefix("ip:").removesuffix("/64"))
    return f"network:{wider_network(packed)}" if packed else address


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
    """The subject for a value sent under a header:, get:, post: or url: key."""
    if key.startswith("post:"):
        start = value.strip()[:_MOST_NORMALISED]
        return readable(key[:100], keyed_digest(unicodedata.normalize("NFKC", start).strip().casefold()))
    return readable(key[:100], digest(value.strip()))


def network_subject(text: str) -> str | None:
    """The subject of an allow or deny entry for a network, an address or an address's subject."""
    text = text.strip().lower().removeprefix(NETWORK).removeprefix("ip:").removeprefix("network:")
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
            raise TypeError('A subject is a saved user, or text such as "user:42" or "org:17".')
        return user_subject(key)
    if not subject.strip():
        raise ValueError("A subject cannot be empty.")
    if subject.startswith("ip:") and (address := parse_address(subject[3:])):
        return address_subject(address)
    storable = len(subject) <= MAX_SUBJECT and subject.isprintable() and subject[-1] != " "
    return subject if storable else f"#{digest(subject)}"
