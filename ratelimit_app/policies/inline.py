"""Keeps the catalog current where a thread could not see the database: in tests, and in memory."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from asgiref.sync import sync_to_async
from django.db import connections

from .catalog import EVERYTHING, Catalog, Unsaved
from .memberships import Memberships
from .rows import policy_database


class _Undo(NamedTuple):
    """What to go back to if an edit is rolled back."""

    is_pending: Callable[[], bool]
    catalog: Catalog
    was_edited: bool


class InlineSource:
    """A source of the catalog with no thread.

    It reads everything again, on the caller's own connection, at the first use after an edit.
    """

    def __init__(self, unsaved: Unsaved, on_change: Callable[[Collection[str] | None], None]) -> None:
        self._on_change = on_change
        self._unsaved = unsaved
        self._catalog = Catalog(unsaved)
        self._edited = True
        self._undo: list[_Undo] = []

    @property
    def last_known(self) -> Catalog:
        return self._catalog

    def catalog(self) -> Catalog:
        if self._is_stale():
            self._reload()
        return self._catalog

    async def acatalog(self) -> Catalog:
        if self._is_stale():
            await sync_to_async(self._reload)()
        return self._catalog

    def announce(self, changes: Iterable[str]) -> None:
        was_edited = self._is_stale()
        database = connections[policy_database()]
        if database.in_atomic_block:

            def committed() -> None:
                if not database.in_atomic_block:  # A test can run the callbacks and still roll back.
                    self._undo.clear()

            def is_pending() -> bool:
                return any(committed in entry for entry in database.run_on_commit)

            database.on_commit(committed)
            self._undo.append(_Undo(is_pending, self._catalog, was_edited))
        self._edited = True

    def announce_groups(self, changes: Iterable[str]) -> None:
        if self.catalog().snapshot.group_tiers:  # Or a project's tests would pay for needless reloads.
            self.announce(changes)

    def accounts_saved(self, subjects: Collection[str]) -> None:
        self.announce(subjects)

    def migrated(self) -> None:
        # Load now, as a test database is made or flushed, rather than inside some test's assertNumQueries.
        self.announce([EVERYTHING])
        self.catalog()

    def close(self) -> None:
        pass

    def _is_stale(self) -> bool:
        # Going back takes no query, which a later test's assertNumQueries would count.
        while self._undo and not self._undo[-1].is_pending():
            undo = self._undo.pop()
            self._catalog, self._edited = undo.catalog, undo.was_edited
            self._catalog.memberships = Memberships()
            self._on_change(None)
        return self._edited

    def _reload(self) -> None:
        catalog = Catalog(self._unsaved)
        catalog.snapshot = self._catalog.snapshot
        try:
            for _ in catalog.read_anew():
                pass
        except Exception:  # Not migrated, or a test that forbids queries.
            return
        self._catalog, self._edited = catalog, False
        self._on_change(None)
