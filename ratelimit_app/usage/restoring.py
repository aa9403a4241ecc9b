"""Brings the store's copy of a quota back up to the ledger, for the subjects that have just been seen."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..core import clock
from ..core.counters import PEEK, RESTORE, Call, Charge, Counter, Reading
from ..core.digests import digest
from ..core.error_log import is_due, logger
from ..core.rates import MAX_PERIOD
from ..models import QuotaUse
from ..policies.catalog import Catalog
from ..stores.base import StoreError
from ..stores.failover import Failover
from . import ledger, released_logs
from .ledger import OPENING, UNSTATED, Entries, Quota

_PAGE = 300
_RESTORED = "The store lacked some usage, so quotas are being restored from the database."


@dataclass
class _Sighting:
    """What this process has just seen of a quota in the store."""

    used: int  # Before its own charges.
    began: int
    cost: int


class Restorer:
    """Compares the store's quotas with the ledger, and makes up what they lack.

    It only ever raises a count, and to no more than was charged, so any number of workers can do it.
    """

    def __init__(self, store: Failover, catalog: Callable[[], Catalog]) -> None:
        self._store, self._catalog = store, catalog
        self._has_released_logs = True  # Until it is known not to.
        self._ledger_start = 0  # In microseconds.

    def check(self, entries: Entries) -> None:
        """After they have been written."""
        sightings: dict[Quota, _Sighting] = {}
        for entry, sums in entries.items():
            quota, began = entry.quota, entry.began
            if quota not in sightings or began > sightings[quota].began:  # An earlier count is gone.
                sightings[quota] = _Sighting(sums.least_used, began, sums.cost)
        self._check_in_pages(sightings)

    def bring_up(self, quotas: Collection[Quota]) -> None:
        """Check them now."""
        seen = {}
        for quota, reading in self._peek(quotas):
            _end, began = reading.details
            seen[quota] = _Sighting(reading.used, began, 0)
        self._check_in_pages(seen)

    def note_reset(self, counter: Counter, subject: str, moment: int) -> None:
        """In the store, before the reset itself, for as long as the database may not know of it."""
        name = _reset_note(counter, subject)
        self._store.attempt(name, lambda notes: notes.set_note(name, b"%d" % moment, MAX_PERIOD))

    def _check_in_pages(self, sightings: dict[Quota, _Sighting]) -> None:
        quotas = list(sightings)
        for start in range(0, len(quotas), _PAGE):
            with suppress(StoreError):  # The subject's next request brings it here again.
                self._check({quota: sightings[quota] for quota in quotas[start : start + _PAGE]})

    def _check(self, sightings: dict[Quota, _Sighting]) -> None:
        recorded = ledger.rows_of(sightings)
        if self._has_released_logs:
            self._add_released_logs(sightings, recorded)
        totals = {quota: sum(rows.values()) for quota, rows in recorded.items()}
        doubted = [quota for quota, seen in sightings.items() if totals[quota] > seen.used + seen.cost]
        # Other workers' charges explain most of those, so ask the store what it holds now.
        short = [quota for quota, reading in self._peek(doubted) if reading.used < totals[quota]]
        calls = [
            Call(RESTORE, [_charge(quota, self._since_reset(quota, recorded[quota]))]) for quota in short
        ]
        if any(reading.taken for (reading,) in self._store.run_many(calls)) and is_due(_RESTORED, ""):
            logger.warning(_RESTORED)

    def _peek(self, quotas: Collection[Quota]) -> Iterator[tuple[Quota, Reading]]:
        """Those whose window is still the store's."""
        answers = self._store.run_many([Call(PEEK, [_charge(quota, 0)]) for quota in quotas])
        for quota, (reading,) in zip(quotas, answers, strict=True):
            end, _began = reading.details
            if not reading.store_failed and end == quota.end:
                yield quota, reading

    def _since_reset(self, quota: Quota, rows: dict[int, int]) -> int:
        name = _reset_note(quota.counter, quota.subject)
        noted = self._store.attempt(name, lambda notes: notes.get_note(name))
        reset_at = max(ledger.last_reset(quota), int(noted or 0))
        opening = rows.get(OPENING, 0) if reset_at < self._ledger_start else 0
        return opening + sum(used for began, used in rows.items() if began >= reset_at)

    def _add_released_logs(
        self, sightings: dict[Quota, _Sighting], recorded: dict[Quota, dict[int, int]]
    ) -> None:
        """A window that opened before the ledger did gets one row for all that was logged until then."""
        start = released_logs.ledger_start()
        self._has_released_logs = start > 0 and clock.now() < (start + MAX_PERIOD) * clock.SECOND
        self._ledger_start = start * clock.SECOND
        unopened = [
            quota
            for quota, rows in recorded.items()
            if quota.start < self._ledger_start and quota.counter.counts_requests and OPENING not in rows
        ]
        openings = []
        for quota, used in released_logs.logged_before(start, unopened, self._catalog()).items():
            store_kept_its_count = sightings[quota].began < self._ledger_start
            if store_kept_its_count:  # It knows better than the log, which also has exempt traffic.
                used = min(used, sightings[quota].used)
            recorded[quota][OPENING] = used
            opening = QuotaUse(
                subject=quota.subject,
                counter=quota.counter.name,
                day=quota.start,
                start=quota.start,
                end=quota.end,
                began=OPENING,
                included=UNSTATED,
                used=used,
                time=0,
            )
            openings.append(opening)
        QuotaUse.objects.bulk_create(openings, ignore_conflicts=True)


def _charge(quota: Quota, cost: int) -> Charge:
    return Charge(quota.counter, quota.subject, cost, quota.counter.room)


def _reset_note(counter: Counter, subject: str) -> str:
    return f"reset:{digest(f'{counter.name} {subject}')}"
