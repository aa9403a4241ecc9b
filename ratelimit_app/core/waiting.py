"""Caps how many threads of a process may sleep in shapers' queues."""

import threading


class WaitingRoom:
    """A seat is booked before the store is asked, because a place in a queue cannot be given back."""

    def __init__(self, seats: int) -> None:
        self._seats = seats
        self._booked = 0
        self._seated = 0
        self._changed = threading.Condition()

    def book(self) -> bool:
        with self._changed:
            # A booking may turn out not to need its seat, so its answer is worth a moment's wait.
            self._changed.wait_for(lambda: not self._booked or self._booked + self._seated < self._seats)
            if self._seated >= self._seats:
                return False
            self._booked += 1
            return True

    def confirm(self, needed: bool) -> None:
        with self._changed:
            self._booked -= 1
            self._seated += needed
            self._changed.notify_all()

    def leave(self) -> None:
        with self._changed:
            self._seated -= 1
            self._changed.notify_all()
