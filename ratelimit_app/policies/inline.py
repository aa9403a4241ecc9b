"""Keeps the catalog current where a thread could not see the database: in tests, and in memory."""

from collections.abc import Callable

from django.db import connections

from ..runtime.engine import engine
from .catalog import EVERYTHING, Catalog
from .memberships import Memberships
from .storage import policy_database


class InlineSource:
    def __init__(self) -> None:
        self.catalog = Catalog()
        self._edited = True
        # For each edit that has not committed: a test that it still may, and what to go back to.
        self._undo: list[tuple[Callable[[], bool], Catalog, bool]] = []

    @property
    def stale(self) -> bool:
        # Going back takes no query, which a later test's assertNumQueries would count.
        while self._undo and not self._undo[-1][0]():
            _, self.catalog, self._edited = self._undo.pop()
            self.catalog.memberships = Memberships()
            engine().forget_refusals()
        return self._edited

    def catch_up(self) -> None:
        catalog = Catalog()
        catalog.snapshot = self.catalog.snapshot
        try:
            catalog.apply([EVERYTHING])
        except Exception:  # Not migrated, or a test that forbids queries.
            return
        self.catalog, self._edited = catalog, False
        engine().forget_refusals()

    def edited(self) -> None:
        was_stale = self.stale
        database = connections[policy_database()]
        if database.in_atomic_block:

            def committed() -> None:
                if not database.in_atomic_block:  # A test can run the callbacks and still roll back.
                    self._undo.clear()

            def is_pending() -> bool:
                return any(entry[1] is committed for entry in database.run_on_commit)

            database.on_commit(committed)
            self._undo.append((is_pending, self.catalog, was_stale))
        self._edited = True
