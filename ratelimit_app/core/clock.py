"""Time is whole microseconds since the Unix epoch."""

import time
from collections.abc import Callable

SECOND = 1_000_000

Clock = Callable[[], int]

nanoseconds: Clock = time.time_ns  # ratelimit_app.testing puts its own here.


def now() -> int:
    return nanoseconds() // 1000
