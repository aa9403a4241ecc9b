"""The three ways in which a Python process ends, short of being killed, each made to save its usage first.

Most run atexit. Job runners and process pools leave by os._exit, and uvicorn, like a pool that is
terminated, by the default action of SIGTERM. Neither of those runs any hook, so they are wrapped.
"""

import atexit
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from ..core.periodic import Periodic

SignalHandler = Callable[[int, FrameType | None], object]
_REMINDER_SECONDS = 0.2


class Exits:
    """The hooks that call `save` before the process ends, perhaps several times. It must not wait long."""

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._real_exit: Callable[[int], NoReturn] | None = None
        self._reminder: _Reminder | None = None
        atexit.register(save)
        if hasattr(os, "register_at_fork"):  # Not on Windows.
            os.register_at_fork(after_in_child=self._after_fork)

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
                signal.signal(signal.SIGTERM, termination := _Termination(self._save, handler))
                is_in_a_pool = handler is signal.SIG_DFL and multiprocessing.current_process().daemon
                if is_in_a_pool and hasattr(signal, "pthread_kill") and self._reminder is None:
                    self._reminder = _Reminder(termination)

    def _after_fork(self) -> None:
        """A child has nothing to save yet, so it gets back the handler that we replaced."""
        if isinstance(termination := signal.getsignal(signal.SIGTERM), _Termination):
            signal.signal(signal.SIGTERM, termination.replaced)
        if self._reminder and self._reminder.is_listening:
            signal.set_wakeup_fd(-1)
        self._reminder = None


class _Termination:
    """A handler that saves, and then does what the signal would have done."""

    def __init__(self, save: Callable[[], None], handler: SignalHandler | int | None) -> None:
        self._save = save
        self.replaced = handler
        self.has_run = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_run = True
        try:
            self._save()
        finally:
            if callable(self.replaced):
                self.replaced(number, frame)
            else:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)


class _Reminder:
    """Sends a pool's worker its SIGTERM again, if the handler has not run.

    Python runs a handler only when the main thread wakes. A signal that comes just as that thread begins to
    wait for its next task does not wake it, and the pool would then wait for the worker for ever.
    """

    def __init__(self, termination: _Termination) -> None:
        self._termination = termination
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        projects_own = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self.is_listening = projects_own == -1
        if self.is_listening:
            Periodic("sigterm", self._listen).start()
        else:
            signal.set_wakeup_fd(projects_own)  # An event loop, which it wakes.

    def _listen(self) -> float:
        if signal.SIGTERM in self._reader.recv(1024):
            time.sleep(_REMINDER_SECONDS)
            is_still_ours = signal.getsignal(signal.SIGTERM) is self._termination
            main_thread = threading.main_thread().ident
            if main_thread and is_still_ours and not self._termination.has_run:
                signal.pthread_kill(main_thread, signal.SIGTERM)
        return 0
