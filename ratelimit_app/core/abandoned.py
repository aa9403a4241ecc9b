"""Ends the work that its owner dropped without ending it, such as a response that nobody closed."""

import weakref
from collections import deque
from collections.abc import Callable

from .periodic import Periodic

_LOOK_SECONDS = 1.0


class AbandonedWork:
    """The collector only queues what is to be done, because it can run while any lock is held."""

    def __init__(self, has_thread: bool) -> None:
        self._has_thread = has_thread
        self._due: deque[Callable[[], None]] = deque()
        self._job = Periodic("abandoned", self.finish_due)

    def watch(self, owner: object, finish: Callable[[], None]) -> Callable[[], object]:
        """Have `finish` called if the owner is collected. Returns a function that calls that off."""
        finalizer = weakref.finalize(owner, self._due.append, finish)
        finalizer.atexit = False
        if self._has_thread and not self._job.is_started:
            self._job.start(_LOOK_SECONDS)
        return finalizer.detach

    def finish_due(self) -> float:
        while self._due:
            finish = self._due.popleft()
            finish()
        return _LOOK_SECONDS

    def close(self) -> None:
        self._job.stop()
