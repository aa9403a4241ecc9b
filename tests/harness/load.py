"""Steady, bounded load on real servers while something is broken."""

import itertools
import threading
import time
from collections import Counter

from .calls import policy
from .servers import eventually

# A 503 from the second shows that the worker is without its store.
POLICIES = policy("9000000/month", where='paths = ["/api/plain"]', key="ip") + policy(
    "9000000/month", "closed", 'paths = ["/api/health"]', key="ip", on_store_failure="closed"
)
MOST_SECONDS = 700


class Load:
    def __init__(self, servers, sources=("127.0.0.1",)):
        self.answers = []  # The time of sending, source, path, status and seconds taken.
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._send, args=(web, path, sources))
            for web in servers
            for path in ("/api/plain/", "/api/health")
        ]

    def _send(self, web, path, sources):
        ends = time.monotonic() + MOST_SECONDS
        for source in itertools.cycle(sources):
            if self._stop.wait(0.01) or time.monotonic() > ends:
                return
            sent = time.monotonic()
            try:
                answer = web.get(path, source=source)
                self.answers.append((sent, source, path, answer.status, answer.seconds))
            except (OSError, AssertionError):
                self.answers.append((sent, source, path, 0, time.monotonic() - sent))

    def since(self, moment):
        return [answer for answer in self.answers[:] if answer[0] >= moment]

    def run_for(self, requests):
        started = time.monotonic()
        eventually(lambda: len(self.since(started)) >= requests)

    def through(self, name, fault, mend):
        """Returns the seconds from the mending to the last 503."""
        broken = time.monotonic()
        fault()
        self.run_for(150)
        mend()
        mended = time.monotonic()

        def last_503():
            return max((answer[0] for answer in self.since(broken) if answer[3] == 503), default=0)

        eventually(lambda: time.monotonic() - max(last_503(), mended) > 0.7, 30, 0.1)
        answers = self.since(broken)
        statuses, slowest = Counter(answer[3] for answer in answers), max(answer[4] for answer in answers)
        recovery = max(0, last_503() - mended)
        print(f"\n{name}: {dict(statuses)}, slowest {slowest:.2f} s, shared again after {recovery:.2f} s")
        assert set(statuses) <= {200, 503}
        assert {answer[3] for answer in answers if answer[2] == "/api/plain/"} == {200}
        assert slowest < 2
        return recovery

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.run_for(40)
        return self

    def __exit__(self, *error):
        self._stop.set()
        for thread in self._threads:
            thread.join()
