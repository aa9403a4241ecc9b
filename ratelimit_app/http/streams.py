"""Releases a permit when a response that is still being made has ended, however it ends."""

import asyncio
import threading
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial

from django.http import HttpResponseBase, StreamingHttpResponse
from django.template.response import SimpleTemplateResponse

from ..runtime.limiter import limiter
from .request_permit import RequestPermit

Finish = Callable[[], None]


def release_when_sent(permit: RequestPermit, response: HttpResponseBase) -> None:
    once, status, close_files = threading.Lock(), response.status_code, permit.request.close

    def finish() -> None:
        if once.acquire(blocking=False):
            stop_watching()
            permit.release(permit.end(status))

    owner: object = response
    end = finish
    if isinstance(response, SimpleTemplateResponse):
        response.add_post_render_callback(lambda rendered: finish())
    # A file is left as it is, so that the server can still send it by itself.
    elif isinstance(response, StreamingHttpResponse) and not getattr(response, "file_to_stream", None):
        content = response.streaming_content
        if isinstance(content, AsyncIterator):
            # Django's wrapper does not pass on a close, and the view's own iterator has no public name.
            owner = response.streaming_content = body = _AsyncBody(vars(response)["_iterator"], finish)
            end = partial(_close_if_alive, weakref.ref(body), finish)
        else:
            owner = response.streaming_content = _Body(content, finish)
    stop_watching = limiter().abandoned.watch(owner, finish)

    def close_request() -> None:
        end()
        close_files()

    # Django closes the request with whichever response it sends, and outer middleware may drop this one.
    vars(permit.request)["close"] = close_request
    _finish_if_task_fails(end)  # Under ASGI it closes nothing when a stream raises or the client leaves.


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
    """An async stream. It is closed before it finishes, so that it can still set its cost in a `finally`."""

    def __init__(self, chunks: AsyncIterator[bytes], finish: Finish) -> None:
        self._chunks, self._finish = chunks, finish
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_ending = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._loop = asyncio.get_running_loop()
        _finish_if_task_fails(self.close)
        try:
            async for chunk in self._chunks:
                yield chunk
        finally:
            await self._end()

    def close(self) -> None:
        """From any thread."""
        if self._loop and self._loop.is_running():
            asyncio.run_coroutine_threadsafe(self._end(), self._loop)
        else:
            self._finish()

    async def _end(self) -> None:
        if self._is_ending:
            return
        self._is_ending = True
        try:
            if isinstance(self._chunks, AsyncGenerator):
                await self._chunks.aclose()
        finally:
            await asyncio.to_thread(self._finish)


def _close_if_alive(reference: weakref.ref[_AsyncBody], finish: Finish) -> None:
    """The request must not keep its body alive, or a dropped one would never be noticed."""
    body = reference()
    if body:
        body.close()
    else:
        finish()


def _finish_if_task_fails(finish: Finish) -> None:
    def when_done(task: asyncio.Task[object]) -> None:
        if task.cancelled() or task.exception():
            task.get_loop().run_in_executor(None, finish)

    with suppress(RuntimeError):  # There is no task in a sync view's thread.
        if task := asyncio.current_task():
            task.add_done_callback(when_done)
