"""Mistakes in a project's set-up that only its requests can show."""

from django.dispatch import Signal

from ..core.digests import digest
from ..core.error_log import is_due, logger

UNTRUSTED_PROXY = "untrusted_proxy"
NO_ADDRESS = "no_address"
_REPEAT_SECONDS = 3600

noticed = Signal()  # With its `kind`. The limiter passes it on to the admin.


def report(kind: str, warning: str = "") -> None:
    if is_due(warning, kind, _REPEAT_SECONDS):
        if warning:
            logger.warning(warning)
        noticed.send(None, kind=kind)


def key_found(key: str) -> str:
    """The kind of notice that some request had a value for the key."""
    return f"found:{digest(key)[:12]}"


def key_missing(key: str) -> str:
    return f"missing:{digest(key)[:12]}"
