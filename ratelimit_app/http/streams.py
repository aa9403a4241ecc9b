"""Releases a permit when a response that is still being made has ended, however it ends."""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress

from django.http import HttpResponseBase, StreamingHttpResponse
from django.template.response import SimpleTemplateResponse

from ..runtime.limiter import limiter
from .request_permit import RequestPermit

Finish = Callable[[], None]


def release_when_sent(permit: RequestPermit, response: HttpResponseBase) -> None:
    once, status, close_files = threading.Lock(), response.status_code, permit.request.close

    def finish() -> None:
        if once.acquire(blocking=False):
            if_dropped.detach()
            permit.release(permit.end(status))

    def close_request() -> None:
        finish()
        close_files()

    # Django closes the request with whichever response it sends. Outer middleware may drop this one.
    vars(permit.request)["close"] = close_request
    body: object = response
    if isinstance(response, SimpleTemplateResponse):
        response.add_post_render_callback(lambda rendered: finish())
    elif isinstance(response, StreamingHttpResponse):
        _finish_if_task_fails(finish)
        body = _watch_body(response, finish)
    if_dropped = weakref.finalize(body, limiter().abandoned.append, finish)
    if_dropped.atexit = False


def _watch_body(response: StreamingHttpResponse, finish: Finish) -> object:
    """Django's ASGI handler closes nothing when a stream raises or the client leaves."""
    if getattr(response, "file_to_stream", None):
        return response  # Another body would keep the server from sending the file by itself.
    content = response.streaming_content
    body = _AsyncBody(content, finish) if isinstance(content, AsyncIterator) else _Body(content, finish)
    response.streaming_content = body
    return body


class _Body:
    """A response's chunks, after which it finishes."""

    def __init__(self, chunks: Iterator[bytes], finish: Finish) -> None:
        self._chunks, self.close = chunks, finish

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._chunks
        except Exception:
            self.close()
            raise
        self.close()


class _AsyncBody:
    """The same for an async stream."""

    def __init__(self, chunks: AsyncIterator[bytes], finish: Finish) -> None:
        self._chunks, self.close = chunks, finish

    async def __aiter__(self) -> AsyncIterator[bytes]:
        _finish_if_task_fails(self.close)
        try:
            async for chunk in self._chunks:
                yield chunk
        finally:
            await asyncio.to_thread(self.close)


def _finish_if_task_fails(finish: Finish) -> None:
    def when_done(task: asyncio.Task[object]) -> None:
        if task.cancelled() or task.exception():
            task.get_loop().run_in_executor(None, finish)

    with suppress(RuntimeError):  # There is no task in a sync view's thread.
        if task := asyncio.current_task():
            task.add_done_callback(when_done)
