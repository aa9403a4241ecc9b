"""Saves the log's last second under servers that skip atexit."""

import asyncio
import signal
import threading
from types import FrameType

from ..runtime.process import per_process
from .recorder import drain, recorder


@per_process
def drain_on_termination() -> None:
    """Call on the event loop. uvicorn ends by raising SIGTERM again, after which no Python runs."""
    if threading.current_thread() is not threading.main_thread():
        return
    loop = asyncio.get_running_loop()
    servers_handler = signal.getsignal(signal.SIGTERM)

    def begin_stopping() -> None:
        recorder().stopping = True
        drain()

    def on_termination(number: int, frame: FrameType | None) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(begin_stopping)  # Not here: the interrupted code may hold a lock.
        servers_handler(number, frame)  # type: ignore[operator, misc]

    if callable(servers_handler):
        signal.signal(signal.SIGTERM, on_termination)
