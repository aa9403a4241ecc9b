"""A token bucket read as a queue: what is used is the work ahead, and a request waits for it to drain."""

from ..counters import Charge
from .token_bucket import add, advance, expiry, read, refill_time, reset_at, retry_at

__all__ = ["add", "advance", "delay", "expiry", "read", "reset_at", "retry_at"]


def delay(charge: Charge) -> int:
    return refill_time(charge.reading[1], charge.reading[2], charge.counter)
