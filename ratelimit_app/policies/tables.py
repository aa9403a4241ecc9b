"""A worker's copy of a table that may have millions of rows, looked up by subject."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, datetime
from functools import lru_cache
from typing import Generic, TypeVar

from django.db import DatabaseError, InterfaceError
from django.db.models import Model

from ..core.clock import SECOND
from .packed_rows import LAST, PackedRows
from .rows import rows

Row = TypeVar("Row")

ROWS_IN_A_STEP = 2000
_MOST_FETCHED = 10_000
_MOST_RECENT = 5000


class Table(Generic[Row]):
    """Until it has all been read, a subject in the unread part is fetched when it is asked for.

    `parse` makes a row from its columns as text, in which None is empty and a time is microseconds.
    """

    def __init__(self, model: type[Model], columns: Sequence[str], parse: Callable[..., Row]) -> None:
        self.is_empty = True
        self._model, self._columns = model, columns
        self._unpack = lru_cache(maxsize=4096)(lambda packed: parse(*packed.decode().split("\t")))
        self._packed = PackedRows()
        self._read_through = LAST
        self._fetched: dict[str, list[bytes]] = {}
        self._recent: dict[str, list[Row]] = {}
        self._retry_at = 0.0
        self._writing = threading.Lock()

    @property
    def is_whole(self) -> bool:
        return self._read_through == LAST

    def get(self, subject: str) -> list[Row]:
        if self.is_empty:
            return []
        recent = self._recent  # A write replaces it, so that an answer from before the write is not kept.
        found = recent.get(subject)
        if found is not None:
            return found
        if self._read_through != LAST and subject > self._read_through:
            return list(map(self._unpack, self._fetch(subject)))
        if len(recent) >= _MOST_RECENT:
            recent.clear()
        found = recent[subject] = list(map(self._unpack, self._packed.get(subject)))
        return found

    def reload(self, subjects: Collection[str]) -> None:
        with self._writing:
            found: dict[str, list[bytes]] = {subject: [] for subject in subjects}
            for subject, row in self._query(subject__in=subjects):
                found.setdefault(subject, []).append(row)
            for subject, packed in found.items():
                self._packed.put(subject, packed)
            self._fetched, self._recent = {}, {}
            self.is_empty = self.is_whole and self._packed.is_empty

    def read_anew(self) -> Iterator[None]:
        """For when nothing that is held can be trusted. It reads one step now: all of most tables."""
        steps = self.read_all(is_trusted=False)
        next(steps)
        return steps

    def read_all(self, is_trusted: bool = True) -> Iterator[None]:
        """In place, yielding after each step so that edits can be applied in between."""
        after = ""
        while after != LAST:
            with self._writing:
                found = self._query(ROWS_IN_A_STEP, subject__gt=after)
                through = LAST
                if len(found) == ROWS_IN_A_STEP:  # The last subject may have more rows.
                    through = found[-1][0]
                    found = [row for row in found if row[0] != through] + self._query(subject=through)
                self._packed.replace(after, through, found)
                if not is_trusted or through > self._read_through:
                    self._read_through, self._fetched = through, self._fetched if after else {}
                if self.is_whole:
                    self._fetched = {}
                self._recent = {}
                self.is_empty = self.is_whole and self._packed.is_empty
            after = through
            yield

    def _fetch(self, subject: str) -> list[bytes]:
        fetched = self._fetched  # An edit replaces it, so that an answer from before the edit is not kept.
        if subject in fetched:
            return fetched[subject]
        if time.monotonic() < self._retry_at:
            return self._packed.get(subject)
        try:
            found = [row for _, row in self._query(subject=subject)]
        except (DatabaseError, InterfaceError):
            self._retry_at = time.monotonic() + 1
            return self._packed.get(subject)
        if len(fetched) < _MOST_FETCHED:
            fetched[subject] = found
        return found

    def _query(self, most: int | None = None, **filters: object) -> list[tuple[str, bytes]]:
        # The column is compared byte for byte, so the database's order is Python's.
        found = rows(self._model).filter(**filters).order_by("subject", "id")
        return [(row[0], _pack(row[1:])) for row in found.values_list("subject", *self._columns)[:most]]


@lru_cache(maxsize=1024)
def _pack(columns: tuple[object, ...]) -> bytes:
    return "\t".join(map(_as_text, columns)).encode()


def _as_text(value: object) -> str:
    if isinstance(value, datetime):
        return str(round(value.timestamp() * SECOND))
    if isinstance(value, date | int):
        return str(value)
    return str(value or "").replace("\t", " ").replace("\n", " ")
