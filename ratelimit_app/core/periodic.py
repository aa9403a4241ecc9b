"""The one way that work is done in the background."""

import threading
from collections.abc import Callable

from .error_log import log_error

_RETRY_SECONDS = 1.0


class Periodic:
    """Runs a job on a thread of its own, in numbered passes, whatever the job raises.

    The job returns the seconds until its next pass, or None to rest until it is woken.
    """

    def __init__(self, name: str, job: Callable[[], float | None]) -> None:
        self.finished = 0  # The number of the last pass that ended.
        self.is_started = False
        self._name, self._job = name, job
        self._begun = 0
        self._wanted = 0
        self._stopped = False
        self._changed = threading.Condition()

    def start(self, pause: float = 0) -> None:
        """Start the thread, unless that has been done. Its first pass comes after `pause` seconds."""
        with self._changed:
            if not self.is_started:
                self.is_started = True
                name = f"ratelimit-{self._name}"
                threading.Thread(target=self._run, args=[pause], name=name, daemon=True).start()

    def wake(self) -> int:
        """Have a pass begin as soon as it can, and return its number."""
        with self._changed:
            self.start()
            self._wanted = self._begun + 1
            self._changed.notify_all()
            return self._wanted

    def wait_for(self, number: int, seconds: float) -> bool:
        """Whether that pass ended in time."""
        with self._changed:
            self._changed.wait_for(lambda: self.finished >= number or self._stopped, seconds)
            return self.finished >= number

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _run(self, pause: float | None) -> None:
        while self._begin_pass(pause):
            try:
                pause = self._job()
            except Exception as error:
                log_error("The background job %r failed, and will be tried again: %r", self._name, error)
                pause = _RETRY_SECONDS
            with self._changed:
                self.finished = self._begun
                self._changed.notify_all()

    def _begin_pass(self, pause: float | None) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._wanted > self._begun or self._stopped, pause)
            self._begun += 1
            return not self._stopped
