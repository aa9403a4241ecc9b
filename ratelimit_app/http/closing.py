"""The end of a request: settle what it owes, return its slots, record it and send the signals."""

import asyncio
import gc
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest

from .. import signals
from ..core.clock import SECOND
from ..core.policy import ANONYMOUS, METHODS
from ..models.usage import Outcome
from ..runtime.engine import engine
from ..runtime.process import per_process, under_test
from ..usage import alerts
from ..usage.recorder import recorder
from ..usage.restoring import Restorer
from ..usage.rows import Event
from .decorated import all_rules
from .identity import looks_anonymous
from .ledger import Ledger
from .routing import router

restorer = per_process(lambda: Restorer(all_rules))
test_streams: list[tuple[Callable[[], object], Callable[[], None]]] = []


def close(ledger: Ledger, status: int) -> None:
    if adjustments := ledger.settle(status):
        engine().leases.drop(ledger.slots)
        engine().settle(adjustments)
    if _record(ledger, status):
        _tell(ledger)


async def aclose(ledger: Ledger, status: int) -> None:
    adjustments = ledger.settle(status)
    should_tell = _record(ledger, status)  # First: a disconnect can cancel anything after an await.
    if adjustments:
        engine().leases.drop(ledger.slots)
        await engine().asettle(adjustments)
    if should_tell:
        await sync_to_async(_tell)(ledger)


def close_after(ledger: Ledger, response: Any) -> None:
    once, status = threading.Lock(), response.status_code

    def finish(*args: object) -> None:
        if once.acquire(blocking=False):
            close(ledger, status)

    def close_request(close_files: Callable[[], None] = ledger.request.close) -> None:
        finish()
        close_files()

    response._resource_closers.append(finish)
    ledger.request.close = close_request  # Outer middleware may drop this response, as for a 304.
    if ledger.slots and under_test():
        test_streams.append((weakref.ref(response), finish))
    if not response.streaming:
        response.add_post_render_callback(finish)
    elif isinstance(ledger.request, ASGIRequest):
        # Django's ASGI handler runs no closers when the stream raises or the client leaves.
        content = response.streaming_content
        response.streaming_content = (
            _then_async(content, finish) if response.is_async else _then(content, finish)
        )
        _finish_if_task_fails(finish)


def close_dropped_test_streams() -> None:
    """Django's test client, unlike a server, never closes a stream that the test does not read."""
    gc.collect()
    for response, finish in test_streams[:]:
        if response() is None:
            test_streams.remove((response, finish))
            finish()


def _then(content: Iterator[bytes], finish: Callable[[], None]) -> Iterator[bytes]:
    try:
        yield from content
    finally:
        finish()


async def _then_async(content: AsyncIterator[bytes], finish: Callable[[], None]) -> AsyncIterator[bytes]:
    _finish_if_task_fails(finish)
    try:
        async for chunk in content:
            yield chunk
    finally:
        await asyncio.to_thread(finish)


def _finish_if_task_fails(finish: Callable[[], None]) -> None:
    def when_done(task: asyncio.Task[Any]) -> None:
        if task.cancelled() or task.exception():
            task.get_loop().run_in_executor(None, finish)

    with suppress(RuntimeError):  # There is no task in a sync view's thread.
        if task := asyncio.current_task():
            task.add_done_callback(when_done)


def _record(ledger: Ledger, status: int) -> bool:
    """Returns whether there is more to do that could block."""
    log, request = recorder(), ledger.request
    if log.wanted and ledger.entries:
        restorer()
        if request is None:
            route, view, method, tier = "", "api.hit", "", ""
        else:
            route, view = router().label(request)
            method = request.method if request.method in METHODS else "OTHER"
            tier = ANONYMOUS if looks_anonymous(request) else ""
        if verdicts := ledger.verdicts(tier):
            log.record(Event(ledger.started // SECOND, route, view, method, status, verdicts), ledger.wait)
    if ledger.refusal:
        return log.stopping or bool(signals.request_refused.receivers)
    return log.stopping or bool(signals.quota_nearly_used.receivers and alerts.crossings(ledger.charges()))


def _tell(ledger: Ledger) -> None:
    if ledger.refusal:
        for entry in ledger.entries:
            if entry.outcome == Outcome.REFUSED:
                signals.request_refused.send_robust(
                    Ledger,
                    request=ledger.request,
                    policy=entry.rule.name,
                    subject=entry.subject,
                    retry_after=ledger.refusal.retry_after,
                )
    elif signals.quota_nearly_used.receivers:
        for charge in alerts.crossings(ledger.charges()):
            alerts.warn_once(charge)
    if recorder().stopping:
        recorder().drain()
