"""Logging for errors that every request would repeat."""

import logging
import time
import traceback

logger = logging.getLogger("ratelimit_app")
_REPEAT_SECONDS = 60
_last_logged: dict[tuple[str, str], float] = {}


def is_due(template: str, about: str, seconds: float = _REPEAT_SECONDS) -> bool:
    """True at most once in so many seconds, for each template and thing that it is about."""
    now = time.monotonic()
    if now - _last_logged.get((template, about), -seconds) < seconds:
        return False
    _last_logged[template, about] = now
    return True


def log_error(template: str, about: str, *details: object) -> None:
    """Log at most once a minute."""
    if is_due(template, about):
        logger.error(template, about, *details)


def log_host_error(name: str, error: Exception, instead: str) -> None:
    """For the project's own code. The message is left out, because it often quotes a key or a token."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    log_error("%s raised %s at %s:%s; %s.", name, type(error).__name__, frame.filename, frame.lineno, instead)


def forget_logged_errors() -> None:
    _last_logged.clear()
