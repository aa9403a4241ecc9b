"""The three ways in which a Python process ends, short of being killed, each made to save its usage first.

Most run atexit. Job runners and process pools leave by os._exit, and uvicorn, like a pool that is
terminated, by the default action of SIGTERM. Neither of those runs any hook, so they are wrapped.
"""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

SignalHandler = Callable[[int, FrameType | None], object]


class Exits:
    """The hooks that call `save` before the process ends, perhaps several times. It must not wait long."""

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._real_exit: Callable[[int], NoReturn] | None = None
        atexit.register(save)

    def watch(self) -> None:
        """For a process that has usage to lose. Call it again wherever a server may have set its signals."""
        if self._real_exit is None:
            self._real_exit = real_exit = os._exit

            def save_and_exit(status: int) -> NoReturn:
                try:
                    self._save()
                finally:
                    real_exit(status)

            os._exit = save_and_exit
        # uWSGI sets its handlers in C, where Python cannot see them, and it does run atexit.
        if threading.current_thread() is threading.main_thread() and "uwsgi" not in sys.modules:
            handler = signal.getsignal(signal.SIGTERM)
            if handler not in (None, signal.SIG_IGN) and not isinstance(handler, _Termination):
                signal.signal(signal.SIGTERM, _Termination(self._save, handler))


class _Termination:
    """A handler that saves, and then does what the signal would have done."""

    def __init__(self, save: Callable[[], None], handler: SignalHandler | int | None) -> None:
        self._save, self._handler = save, handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self._save()
        finally:
            if callable(self._handler):
                self._handler(number, frame)
            else:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
