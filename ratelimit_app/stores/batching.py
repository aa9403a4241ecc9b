"""Lets coroutines use a store. The first call of a loop tick goes at once, and the rest share a write.

The loop itself makes the exchange when the store can start one without blocking. Everything else
(connecting, SQLite, a cluster, a second attempt) goes to one thread.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..core.counters import DECIDE, SETTLE, Call, Charge, Reading, refunds
from ..core.periodic import Periodic
from .base import Answer, Exchange, StoreError

_MAX_ON_LOOP = 100  # So that the write fits in the socket's buffer.
_MAX_IN_THREAD = 500


class _Waiter(NamedTuple):
    call: Call
    future: asyncio.Future[list[Reading]]


class Batcher:
    """`give_up` answers a call that the store failed, and `run_many` is the blocking way to make calls."""

    def __init__(
        self,
        start: Callable[[Sequence[Call]], Exchange | None],
        give_up: Callable[[Call, StoreError], list[Reading]],
        run_many: Callable[[Sequence[Call]], list[list[Reading]]],
    ) -> None:
        self._start, self._give_up, self._run_many = start, give_up, run_many
        self._this_tick: dict[asyncio.AbstractEventLoop, list[_Waiter]] = {}
        self._for_thread: deque[_Waiter] = deque()
        self._job = Periodic("calls", self._serve)

    def submit(self, operation: int, charges: Sequence[Charge]) -> asyncio.Future[list[Reading]]:
        loop = asyncio.get_running_loop()
        waiter = _Waiter(Call(operation, charges), loop.create_future())
        if loop in self._this_tick:
            self._this_tick[loop].append(waiter)
        else:
            self._this_tick[loop] = []
            loop.call_soon(self._end_tick, loop)
            self._send(loop, [waiter])
        return waiter.future

    def close(self) -> None:
        self._job.stop()

    def _end_tick(self, loop: asyncio.AbstractEventLoop) -> None:
        if waiters := self._this_tick.pop(loop):
            self._send(loop, waiters)

    def _send(self, loop: asyncio.AbstractEventLoop, waiters: list[_Waiter]) -> None:
        try:
            exchange = self._start([one.call for one in waiters]) if len(waiters) <= _MAX_ON_LOOP else None
        except StoreError as error:
            self._answer(waiters, [error] * len(waiters))
            return
        if exchange is None:
            self._answer(waiters, [None] * len(waiters))
            return

        def receive(last_chance: bool = False) -> None:
            if answers := exchange.receive(last_chance):
                timer.cancel()
                loop.remove_reader(exchange.fileno)
                exchange.close()
                self._answer(waiters, answers)

        loop.add_reader(exchange.fileno, receive)
        timer = loop.call_later(exchange.timeout, receive, True)

    def _answer(self, waiters: list[_Waiter], answers: Sequence[Answer | None]) -> None:
        """A call with no answer goes to the thread."""
        for waiter, answer in zip(waiters, answers, strict=True):
            if answer is None:
                self._for_thread.append(waiter)
            else:
                self._deliver(waiter, answer)
        if self._for_thread:
            self._job.wake()

    def _deliver(self, waiter: _Waiter, answer: Answer) -> None:
        readings = self._give_up(waiter.call, answer) if isinstance(answer, StoreError) else answer
        if not waiter.future.cancelled():
            waiter.future.set_result(readings)
        elif waiter.call.operation == DECIDE and (unwanted := refunds(readings)):
            self.submit(SETTLE, unwanted)

    def _serve(self) -> float | None:
        waiters = [self._for_thread.popleft() for _ in range(min(len(self._for_thread), _MAX_IN_THREAD))]
        answers: Sequence[Answer]
        try:
            answers = self._run_many([waiter.call for waiter in waiters])
        except Exception as error:  # Or the callers would wait for ever.
            answers = [StoreError(repr(error))] * len(waiters)
        for loop in {waiter.future.get_loop() for waiter in waiters}:
            own = [index for index, waiter in enumerate(waiters) if waiter.future.get_loop() is loop]
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._answer, [waiters[i] for i in own], [answers[i] for i in own])
        return 0 if self._for_thread else None
