"""The table through which an edit tells other workers what to read again."""

import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from django.db import OperationalError

from .. import models
from .catalog import EVERYTHING
from .rows import rows

KEPT_CHANGES = 50_000
_TRIM_EVERY = 1000
# Ids can commit out of order, so one that was skipped is looked for this long.
_SETTLE_SECONDS = 10
_OVERLAP = 100


def write_changes(names: Collection[str]) -> None:
    named = names if len(names) <= KEPT_CHANGES // 2 else [EVERYTHING]
    rows(models.Change).bulk_create((models.Change(subject=name) for name in named), batch_size=10_000)
    newest = _newest()
    if newest % _TRIM_EVERY < len(named):
        with suppress(OperationalError):  # Two that trim at once can deadlock on MySQL, and one is enough.
            rows(models.Change).filter(id__lte=newest - KEPT_CHANGES).delete()


class _Sighting(NamedTuple):
    """The newest change that had been read at some time."""

    time: float
    id: int


class ChangeReader:
    """One worker's place in the table."""

    def __init__(self) -> None:
        self.has_read = False
        self._settled = 0  # No change up to this id is still to come.
        self._seen: set[int] = set()  # Above that.
        self._newest_by_time: deque[_Sighting] = deque()

    def unread(self) -> dict[int, str]:
        """By id. They stay unread until they are marked."""
        newest = _newest()
        if not self.has_read or not self._settled <= newest < self._settled + KEPT_CHANGES:
            self.has_read, self._settled, self._seen = False, max(0, newest - _OVERLAP), set()
            self._newest_by_time.clear()
            ids = rows(models.Change).filter(id__gt=self._settled).values_list("id", flat=True)
            return dict.fromkeys([self._settled, *ids], EVERYTHING)
        changes = rows(models.Change).filter(id__gt=self._settled).values_list("id", "subject")
        return {number: name for number, name in changes if number not in self._seen}

    def mark(self, ids: Collection[int]) -> None:
        self.has_read = True
        self._seen.update(ids)
        while self._settled + 1 in self._seen:
            self._settled += 1
        now = time.monotonic()
        if ids:
            self._newest_by_time.append(_Sighting(now, max(ids)))
        while self._newest_by_time and self._newest_by_time[0].time < now - _SETTLE_SECONDS:
            self._settled = max(self._settled, self._newest_by_time.popleft().id)
        self._seen = {number for number in self._seen if number > self._settled}


def _newest() -> int:
    return rows(models.Change).order_by("-id").values_list("id", flat=True).first() or 0
