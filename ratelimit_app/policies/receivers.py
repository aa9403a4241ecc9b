"""Turns model signals into announcements."""

from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import signals

from .. import models
from ..runtime.process import under_test
from .catalog import EVERYTHING, POLICIES
from .source import announce, catalog, source
from .storage import imported, rows
from .subjects import readable, user_subject

_BY_SUBJECT = (models.TierAssignment, models.Override, models.AccessRule)


def connect(app: Any) -> None:
    for model in (models.Tier, models.Policy, models.Limit, *_BY_SUBJECT):
        signals.post_save.connect(_edited, model)
        signals.post_delete.connect(_edited, model)
    for model in _BY_SUBJECT:
        signals.pre_save.connect(_note_old_subject, model)
    users: Any = get_user_model()
    signals.post_delete.connect(_user_deleted, users)
    if hasattr(getattr(users, "groups", None), "through"):
        signals.m2m_changed.connect(_groups_changed, users.groups.through)
    imported.connect(_edited)
    signals.post_migrate.connect(_migrated, app)


def _note_old_subject(sender: Any, instance: Any, **kwargs: Any) -> None:
    saved = rows(sender).filter(pk=instance.pk).values_list("subject", flat=True)
    instance.old_subjects = list(saved) if instance.pk else []


def _edited(instance: Any = None, **kwargs: Any) -> None:
    subjects = [getattr(instance, "subject", None), *getattr(instance, "old_subjects", ())]
    announce(subject or POLICIES for subject in subjects)


def _user_deleted(instance: Any, **kwargs: Any) -> None:
    # A later user may be given the same primary key.
    for model in _BY_SUBJECT:
        rows(model).filter(subject=user_subject(instance)).delete()


def _groups_changed(instance: Any, action: str, reverse: bool, pk_set: Any, **kwargs: Any) -> None:
    if not action.startswith("post_") or (under_test() and not catalog().snapshot.group_tiers):
        return
    if not reverse:
        announce([user_subject(instance)])
    else:
        announce([EVERYTHING] if pk_set is None else (readable("user", key) for key in pk_set))


def _migrated(**kwargs: Any) -> None:
    # Load now, as a test database is made or flushed, rather than inside some test's assertNumQueries.
    if under_test():
        source().edited()
        catalog()
