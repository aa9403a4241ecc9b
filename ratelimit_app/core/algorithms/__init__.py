"""The algorithms, by name. stores/redis.lua repeats their writes, and numbers them in this order."""

from ..counters import Algorithm
from . import concurrency, fixed_window, leaky_bucket, penalty, sliding_counter, sliding_log, token_bucket

ALGORITHMS: dict[str, Algorithm] = {
    "fixed_window": fixed_window,
    "sliding_log": sliding_log,
    "sliding_counter": sliding_counter,
    "token_bucket": token_bucket,
    "leaky_bucket": leaky_bucket,
    "concurrency": concurrency,
    "penalty": penalty,
}
