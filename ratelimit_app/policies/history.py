"""Edits take turns, and each leaves a revision: the difference from the last state that history knows."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import F, Max

from .. import models
from ..core import clock
from ..models.history import Kind, Source
from .rows import policy_database, rows
from .states import State, policy_states, tier_states

_thread = threading.local()


@contextmanager
def editing(
    source: Source, who: str = "", only: Collection[int] | None = None
) -> Iterator[list[models.Revision]]:
    """A transaction that holds the lock. The list is filled as it ends, for all policies or `only` some."""
    made: list[models.Revision] = []
    if getattr(_thread, "is_editing", False):
        yield made
        return
    with transaction.atomic(policy_database()):
        while not rows(models.EditLock).filter(id=1).update(edits=F("edits") + 1):
            rows(models.EditLock).bulk_create([models.EditLock(id=1)], ignore_conflicts=True)
        _record(Source.FOUND if source == Source.FOUND else Source.CODE, "", only)
        _thread.is_editing = True
        try:
            yield made
        finally:
            _thread.is_editing = False
        made += _record(source, who, only)


def note_outside_edit(policy_id: int | None) -> None:
    """For the project's own code, which saves models itself. It is recorded when it commits."""
    if getattr(_thread, "is_editing", False):
        return
    vars(_thread).setdefault("edited", set()).add(policy_id)
    transaction.on_commit(_record_outside_edits, policy_database(), robust=True)


def known_tier_names() -> dict[int, str]:
    """Deleted tiers too, by their last names."""
    past = rows(models.Revision).filter(kind=Kind.TIER).order_by("id").values_list("object_id", "name")
    return dict(past) | dict(rows(models.Tier).values_list("id", "name"))


def _record_outside_edits() -> None:
    if edited := vars(_thread).pop("edited", None):
        with editing(Source.CODE, only=edited - {None}):
            pass


def _record(source: Source, who: str, only: Collection[int] | None) -> list[models.Revision]:
    current = {
        Kind.TIER: tier_states(),
        Kind.POLICY: policy_states() if only is None else policy_states(id__in=only),
    }
    revisions = []
    for kind, states in current.items():
        recorded = _last_states(kind, only if kind == Kind.POLICY else None)
        for key in {**states, **recorded}:
            before, after = recorded.get(key), states.get(key)
            if before != after:
                name = (after or before or {})["name"]
                revisions.append(
                    models.Revision(kind=kind, object_id=key, name=name, before=before, after=after)
                )
    for revision in revisions:
        revision.time, revision.source, revision.who = clock.now() // clock.SECOND, source, who[:200]
    return rows(models.Revision).bulk_create(revisions, batch_size=200)


def _last_states(kind: Kind, only: Collection[int] | None) -> dict[int, State | None]:
    revisions = rows(models.Revision).filter(kind=kind)
    if only is not None:
        revisions = revisions.filter(object_id__in=only)
    last = revisions.values("object_id").annotate(last=Max("id")).values("last")
    return dict(rows(models.Revision).filter(id__in=last).values_list("object_id", "after"))
