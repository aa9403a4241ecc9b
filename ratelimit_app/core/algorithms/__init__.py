"""The algorithms, by the names that policies and counter keys use."""

from .concurrency import Concurrency
from .fixed_window import FixedWindow
from .leaky_bucket import LeakyBucket
from .penalty import Penalty
from .sliding_counter import SlidingCounter
from .sliding_log import SlidingLog
from .token_bucket import TokenBucket

FIXED_WINDOW = FixedWindow()
SLIDING_LOG = SlidingLog()
SLIDING_COUNTER = SlidingCounter()
PENALTY = Penalty()

ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (FIXED_WINDOW, SLIDING_LOG, SLIDING_COUNTER, TokenBucket(), LeakyBucket(), Concurrency())
}
