"""Logging for errors that every request would repeat."""

import logging
import os
import time
import traceback

logger = logging.getLogger("ratelimit_app")
_REPEAT_SECONDS = 60
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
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


def log_doubt(template: str, about: str, *details: object) -> None:
    """For what is allowed, but is usually a slip. At most once a minute."""
    if is_due(template, about):
        logger.warning(template, about, *details)


def log_host_error(name: str, error: Exception, instead: str) -> None:
    """For the project's own code. Its message is left out, because it often quotes a key or a token."""
    frames = traceback.extract_tb(error.__traceback__)
    what = type(error).__name__
    if frames[-1].filename.startswith(_PACKAGE) and isinstance(error, TypeError | ValueError):
        what += f" ({error})"  # It called us wrongly, and we chose the words.
    projects_own = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
    frame = (projects_own or frames)[-1]
    place = f"{frame.filename}:{frame.lineno}"
    if is_due(name, place):
        logger.error("%s raised %s at %s; %s.", name, what, place, instead)


def forget_logged_errors() -> None:
    _last_logged.clear()
