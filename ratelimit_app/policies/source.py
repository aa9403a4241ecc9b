"""Where requests get the current catalog, and where edits are announced."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.db import transaction

from .. import models
from ..runtime.process import existing, per_process, threads_see_database
from ..runtime.store import NoSharedStore
from .catalog import EVERYTHING, Catalog
from .inline import InlineSource
from .storage import policy_database, rows
from .watcher import KEPT_CHANGES, Watcher, renew_stamp

_MOST_NAMED = 200
_uncommitted = threading.local()


@per_process
def source() -> Watcher | InlineSource:
    return Watcher() if threads_see_database() else InlineSource()


def catalog() -> Catalog:
    current = source()
    if current.stale:
        current.catch_up()
    return current.catalog


async def acatalog() -> Catalog:
    current = source()
    if current.stale:
        await sync_to_async(current.catch_up, thread_sensitive=isinstance(current, InlineSource))()
    return current.catalog


def announce(changes: Iterable[str]) -> None:
    """Tell every worker, once the transaction commits, which subjects (or POLICIES) to read again."""
    if not threads_see_database():
        source().edited()
        return
    vars(_uncommitted).setdefault("changes", set()).update(changes)
    transaction.on_commit(_publish, policy_database(), robust=True)


def _publish() -> None:
    # The first callback of a transaction publishes for all of them.
    changes: Any = vars(_uncommitted).pop("changes", None)
    if not changes:
        return
    named = changes if len(changes) <= _MOST_NAMED else [EVERYTHING]
    rows(models.Change).bulk_create(models.Change(subject=subject) for subject in named)
    newest = rows(models.Change).order_by("-id").values_list("id", flat=True)[0]
    rows(models.Change).filter(id__lte=newest - KEPT_CHANGES).delete()
    if watcher := existing(source):
        watcher.edited()
    else:
        with suppress(NoSharedStore):
            renew_stamp()
