"""Whether the log's database answers, asked from a thread so that no page hangs with it."""

import time

from django.db import connections

from ..core.periodic import Periodic
from ..models.databases import drop_connections
from ..models.usage import usage_database
from ..policies.rows import policy_database

_PATIENCE_SECONDS = 1.5
_TRUSTED_SECONDS = 0.5  # A page asks many times.


class LogProbe:
    """Asks whether the log's database answers. Once a probe has hung, it says no until that comes back."""

    def __init__(self, has_thread: bool) -> None:
        self._has_thread = has_thread
        self._answered = False
        self._probed_at = -_TRUSTED_SECONDS
        self._overdue_pass = 0
        self._job = Periodic("log-probe", self._probe)

    def answers(self) -> bool:
        if not self._has_thread or usage_database() == policy_database():
            return True  # No page gets this far without the main database.
        if self._job.finished < self._overdue_pass:
            return False
        if time.monotonic() < self._probed_at + _TRUSTED_SECONDS:
            return self._answered
        number = self._job.wake()
        if self._job.wait_for(number, _PATIENCE_SECONDS):
            return self._answered
        self._overdue_pass = number
        return False

    def close(self) -> None:
        self._job.stop()

    def _probe(self) -> None:
        try:
            connections[usage_database()].ensure_connection()
            self._answered = True
        except Exception:  # Whatever the driver raises.
            self._answered = False
        finally:
            drop_connections()
            self._probed_at = time.monotonic()
