"""Logging for faults that every request would repeat."""

import logging
import time
import traceback

logger = logging.getLogger("ratelimit_app")
_REPEAT_SECONDS = 60
_last_said: dict[tuple[str, str], float] = {}


def complain(template: str, about: str, *details: object) -> None:
    """Log at most once a minute for each template and subject."""
    now = time.monotonic()
    if now - _last_said.get((template, about), -_REPEAT_SECONDS) >= _REPEAT_SECONDS:
        _last_said[template, about] = now
        logger.error(template, about, *details)


def complain_of_host_code(name: str, error: Exception, instead: str) -> None:
    # The message is left out, because it often quotes the key or token that was being read.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    complain("%s raised %s at %s:%s; %s.", name, type(error).__name__, frame.filename, frame.lineno, instead)


def forget_complaints() -> None:
    _last_said.clear()
