from ..counters import Reading
from .token_bucket import TokenBucket, time_to_refill


class LeakyBucket(TokenBucket):
    """A token bucket read as a queue: what is used is the work ahead, and a use waits for it to drain."""

    name = "leaky_bucket"
    number = 5
    refundable = False
    shapes = True

    def delay(self, reading: Reading) -> int:
        progress, _born = reading.details
        return time_to_refill(reading.used, progress, reading.charge.counter)
