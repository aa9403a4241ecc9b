"""Time is whole microseconds since the Unix epoch."""

import time
from collections.abc import Callable

SECOND = 1_000_000

# Set by tests. While it is set, it replaces the store's clock too.
injected: Callable[[], int] | None = None


def now() -> int:
    return injected() if injected else time.time_ns() // 1000
