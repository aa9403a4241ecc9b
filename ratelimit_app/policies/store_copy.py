"""A copy of the policies and the entries in the store, for workers that start while the database is down."""

import json
import zlib
from contextlib import suppress

from ..stores.base import StoreError
from ..stores.failover import Failover
from . import document
from .catalog import Catalog
from .names import Names
from .snapshot import Saved, Snapshot

NOTE_SECONDS = 30 * 86_400
_POLICIES, _RECORDS, _ENTRIES = "policies", "records", "entries"


class StoreCopy:
    """The copy in the store, which is written again only when it differs or may have been lost."""

    def __init__(self, store: Failover, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self._snapshot: Snapshot | None = None
        self._revision: int | None = None

    def doubt(self) -> None:
        self._snapshot = self._revision = None

    def leave(self) -> None:
        snapshot, access = self._catalog.snapshot, self._catalog.customers.access
        with suppress(StoreError):
            if snapshot is not self._snapshot:
                self._set(_RECORDS, json.dumps(snapshot.saved.policy_records.recorded).encode())
                self._set(_POLICIES, document.write(snapshot.document).encode())
                self._snapshot = snapshot
            if access.revision != self._revision:
                self._set(_ENTRIES, zlib.compress(json.dumps(access.entries).encode(), 1))
                self._revision = access.revision

    def use(self) -> None:
        catalog = self._catalog
        with suppress(StoreError, document.BadPolicyFile):
            if not catalog.customers.access.entries and (packed := self._get(_ENTRIES)):
                entries = json.loads(zlib.decompress(packed))
                catalog.customers.access.update({name: tuple(entry) for name, entry in entries.items()})
            if not catalog.snapshot.rules and (text := self._get(_POLICIES)):
                records = Names(json.loads(self._get(_RECORDS) or "{}"))
                catalog.snapshot = Snapshot(Saved(document.parse(text.decode()), records))

    def _get(self, name: str) -> bytes | None:
        return self._store.attempt(name, lambda notes: notes.get_note(name))

    def _set(self, name: str, value: bytes) -> None:
        self._store.attempt(name, lambda notes: notes.set_note(name, value, NOTE_SECONDS))
