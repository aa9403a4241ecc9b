"""Lets coroutines use a store. The calls of one loop tick share a write.

The loop itself makes the exchange when the store can start one without blocking. Everything else
(connecting, SQLite, a cluster, a second attempt) goes to one thread.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from ..core.counters import DECIDE, SETTLE, Call, refunds
from .base import Exchange, StoreError

_Waiter = tuple[Call, asyncio.Future[None]]
_MAX_ON_LOOP = 100  # So that the write fits in the socket's buffer.
_MAX_IN_THREAD = 500


class Batcher:
    def __init__(
        self,
        start: Callable[[Sequence[Call]], Exchange | None],
        give_up: Callable[[Sequence[Call], StoreError], None],
        run_many: Callable[[Sequence[Call]], None],
    ) -> None:
        self._start, self._give_up, self._run_many = start, give_up, run_many
        self._this_tick: dict[asyncio.AbstractEventLoop, list[_Waiter]] = {}
        self._queue: SimpleQueue[_Waiter | None] = SimpleQueue()
        self._unstarted = threading.Lock()

    def submit(self, call: Call) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if loop not in self._this_tick:
            self._this_tick[loop] = []
            loop.call_soon(self._send, loop)
        self._this_tick[loop].append((call, future := loop.create_future()))
        return future

    def close(self) -> None:
        self._queue.put(None)

    def _send(self, loop: asyncio.AbstractEventLoop) -> None:
        waiters = self._this_tick.pop(loop)
        calls = [call for call, _ in waiters]
        try:
            exchange = self._start(calls) if len(calls) <= _MAX_ON_LOOP else None
        except StoreError as error:
            self._give_up(calls, error)
            self._answer(waiters, None)
            return
        if exchange is None:
            self._hand_to_thread(waiters)
            return

        def receive(last_chance: bool = False) -> None:
            try:
                if not exchange.receive(last_chance):
                    return
            except StoreError as error:
                self._give_up(calls, error)
            timer.cancel()
            loop.remove_reader(exchange.fileno)
            exchange.close()
            unanswered = [one for one in waiters if not (one[0][1][0].now or one[0][1][0].store_failed)]
            self._answer([one for one in waiters if one not in unanswered] if unanswered else waiters, None)
            self._hand_to_thread(unanswered)

        loop.add_reader(exchange.fileno, receive)
        timer = loop.call_later(exchange.timeout, receive, True)

    def _hand_to_thread(self, waiters: list[_Waiter]) -> None:
        for waiter in waiters:
            self._queue.put(waiter)
        if waiters and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._serve, name="ratelimit-calls", daemon=True).start()

    def _serve(self) -> None:
        while True:
            waiting = [self._queue.get()]
            waiting += (self._queue.get() for _ in range(min(self._queue.qsize(), _MAX_IN_THREAD)))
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
