"""Saves the log's last second under servers that skip atexit."""

import asyncio
import signal
import threading
from types import FrameType

from .recorder import Recorder


def flush_on_termination(recorder: Recorder) -> None:
    """Call on the event loop. uvicorn ends by raising SIGTERM again, after which no Python runs."""
    servers_handler = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or not callable(servers_handler):
        return
    loop = asyncio.get_running_loop()

    def begin_stopping() -> None:
        recorder.stopping = True
        recorder.flush()

    def on_termination(number: int, frame: FrameType | None) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(begin_stopping)  # Not here: the interrupted code may hold a lock.
        servers_handler(number, frame)

    signal.signal(signal.SIGTERM, on_termination)
