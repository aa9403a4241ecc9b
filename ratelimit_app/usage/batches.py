"""A batch is what a process writes in one transaction: rows of the log, and charges to quotas."""

import secrets
from dataclasses import dataclass, field

from django.db import DataError, IntegrityError, connections

from ..models import QuotaReset, RequestLog
from ..models.usage import usage_database
from . import calendar, ledger, released_logs
from .rows import Tally, write_rows
from .transactions import log_transaction

# What a database or its driver says of a value. Trying again would not help.
BAD_VALUE = (DataError, IntegrityError, OverflowError, ValueError)


def _new_id() -> int:
    return -1 - secrets.randbits(63)  # released_logs.py says why it is negative.


@dataclass
class Batch:
    """What one transaction writes. It is written once, however often that is tried."""

    tally: Tally = field(default_factory=dict)
    entries: ledger.Entries = field(default_factory=dict)
    resets: list[QuotaReset] = field(default_factory=list)
    id: int = field(default_factory=_new_id)
    may_be_written: bool = False  # A commit can succeed and still report an error.

    def __len__(self) -> int:
        return len(self.tally) + len(self.entries) + len(self.resets)

    @property
    def requests(self) -> int:
        return int(sum(count for count, _wait in self.tally.values()))

    def halves(self) -> list["Batch"]:
        """For finding a value that the database will not take."""
        tally, entries = list(self.tally.items()), list(self.entries.items())
        parts = [Batch(tally=dict(half)) for half in (tally[::2], tally[1::2])]
        parts += [Batch(entries=dict(half)) for half in (entries[::2], entries[1::2])]
        parts += [Batch(resets=half) for half in (self.resets[::2], self.resets[1::2])]
        return [part for part in parts if part]

    def write(self, is_first: bool) -> None:
        """`is_first` is for a process's first batch."""
        if self.may_be_written and (not self.tally or RequestLog.objects.filter(batch=self.id).exists()):
            return  # With no rows to go by, a second's charges are rather lost than counted twice.
        with log_transaction(connections[usage_database()]):
            if is_first:
                seconds = (event.second for event in self.tally)
                released_logs.note_ledger_start(min(seconds, default=calendar.now()))
            if self.tally:
                write_rows(self.id, self.tally)
            ledger.write(self.entries, self.resets)
            self.may_be_written = True
