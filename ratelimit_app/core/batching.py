"""Lets coroutines use a blocking store: all the calls that are waiting share one write."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from .counters import DECIDE, SETTLE, Call, refunds

_Waiter = tuple[Call, asyncio.Future[None]]
_MAX_BATCH = 500


class Batcher:
    def __init__(self, run_many: Callable[[Sequence[Call]], None]) -> None:
        self._run_many = run_many
        self._queue: SimpleQueue[_Waiter | None] = SimpleQueue()
        self._unstarted = threading.Lock()

    def submit(self, call: Call) -> asyncio.Future[None]:
        future = asyncio.get_running_loop().create_future()
        self._queue.put((call, future))
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._serve, name="ratelimit-calls", daemon=True).start()
        return future

    def close(self) -> None:
        self._queue.put(None)

    def _serve(self) -> None:
        while True:
            waiting = [self._queue.get()]
            waiting += (self._queue.get() for _ in range(min(self._queue.qsize(), _MAX_BATCH)))
            self._run([waiter for waiter in waiting if waiter])
            if None in waiting:
                return

    def _run(self, batch: list[_Waiter]) -> None:
        error = None
        try:
            self._run_many([call for call, _ in batch])
        except Exception as raised:  # Handed to the callers, who would otherwise wait for ever.
            error = raised
        by_loop = defaultdict(list)
        for waiter in batch:
            by_loop[waiter[1].get_loop()].append(waiter)
        for loop, waiters in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._answer, waiters, error)

    def _answer(self, waiters: list[_Waiter], error: Exception | None) -> None:
        for (operation, charges), future in waiters:
            if future.cancelled():
                if operation == DECIDE and (unwanted := refunds(charges)):
                    self.submit((SETTLE, unwanted))
            elif error:
                future.set_exception(error)
            else:
                future.set_result(None)
