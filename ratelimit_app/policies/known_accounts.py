"""Remembers what requests said of accounts, so that code with no request agrees with them."""

from collections.abc import Callable, Collection, Mapping

from django.db import transaction

from ..callers.accounts import Details
from ..callers.identity import SIGNED_OUT, Caller
from ..callers.subjects import ADDRESSES, is_caller
from ..conf import config
from ..core import clock
from ..core.periodic import Periodic
from ..models import KnownAccount
from ..models.databases import drop_connections
from .catalog import Catalog, Unsaved
from .rows import policy_database, rows

_MOST_UNSAVED = 10_000
_PAGE = 200
_LONGEST_FLUSH = 2
_PAUSE_SECONDS = 0.2


class AccountMemory:
    """What requests have said of accounts.

    A change is used by this process at once, and is written and announced in the background.
    """

    def __init__(
        self,
        has_thread: bool,
        unsaved: Unsaved,
        on_saved: Callable[[Collection[str]], None],
        on_new_date: Callable[[str], None],
    ) -> None:
        self._has_thread, self._on_saved, self._on_new_date = has_thread, on_saved, on_new_date
        self._unsaved = unsaved  # The catalog reads it too.
        self._is_resting = True
        self._job = Periodic("accounts", self._save_in_background)

    def caller_behind(self, catalog: Catalog, subject: str) -> Caller:
        """For where there is no request: who is signed in, and their tiers, as requests last gave them."""
        parts = subject.split("|")
        user = next(filter(is_caller, parts), None)
        for part in parts:
            if part != user and (tier := catalog.details_of(part).tier):
                return Caller(user, "", part, tier)
        if user:
            return Caller(user, catalog.details_of(user).tier if config().TIER_RESOLVER else "")
        return SIGNED_OUT if subject.startswith(ADDRESSES) else Caller(None, "", subject)

    def note(self, catalog: Catalog, given: Mapping[str, Details]) -> None:
        for subject, details in given.items():
            has_room = len(self._unsaved) < _MOST_UNSAVED or subject in self._unsaved
            if details != (remembered := catalog.details_of(subject)) and has_room:
                self._unsaved[subject] = details, clock.now()
                if self._has_thread and self._is_resting:
                    self._job.wake()
                if remembered != Details() and remembered.renews != details.renews:
                    self._on_new_date(subject)

    def flush(self) -> None:
        if self._unsaved and self._has_thread:
            self._job.wait_for(self._job.wake(), _LONGEST_FLUSH)
        elif self._unsaved:
            self._save()

    def close(self) -> None:
        self._job.stop()

    def _save_in_background(self) -> float | None:
        self._is_resting = True  # Before looking, so that nothing can arrive unseen.
        if not self._unsaved:
            return None
        self._is_resting = False
        try:
            self._save()
        finally:
            drop_connections()
        return _PAUSE_SECONDS  # So that a tier that keeps changing is written only now and then.

    def _save(self) -> None:
        unsaved = list(self._unsaved.copy().items())
        for start in range(0, len(unsaved), _PAGE):
            page = dict(unsaved[start : start + _PAGE])
            _write(page)
            self._on_saved(page)
            for subject, saved in page.items():
                if self._unsaved.get(subject) is saved:
                    del self._unsaved[subject]


def _write(page: Mapping[str, tuple[Details, int]]) -> None:
    """Workers write in any order, so the latest request wins and not the latest write."""
    accounts = [
        KnownAccount(subject=subject, time=time, **details._asdict())
        for subject, (details, time) in sorted(page.items())
    ]
    with transaction.atomic(policy_database()):
        rows(KnownAccount).bulk_create(accounts, ignore_conflicts=True)
        saved = rows(KnownAccount).filter(subject__in=page).order_by("subject")
        for subject, *columns in saved.values_list("subject", *Details._fields):
            details, time = page[subject]
            if Details(*columns) != details:
                rows(KnownAccount).filter(subject=subject, time__lte=time).update(
                    time=time, **details._asdict()
                )
