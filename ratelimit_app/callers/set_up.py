"""Mistakes in a project's set-up that only its requests can show."""

from django.dispatch import Signal

from ..core.error_log import is_due, logger

UNTRUSTED_PROXY = "untrusted_proxy"
_REPEAT_SECONDS = 3600

mistake_seen = Signal()  # With its `kind`. The limiter passes it on to the admin.


def report_mistake(kind: str, message: str) -> None:
    if is_due(message, kind, _REPEAT_SECONDS):
        logger.warning(message)
        mistake_seen.send(None, kind=kind)
