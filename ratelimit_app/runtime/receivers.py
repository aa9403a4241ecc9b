"""Passes Django's signals on to the limiter."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from asgiref.sync import async_to_sync
from django.apps import AppConfig
from django.contrib.auth import get_user_model
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import Group
from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_started, setting_changed
from django.db import DatabaseError, transaction
from django.db.models import Model, signals

from .. import models
from ..callers.accounts import Details
from ..callers.set_up import noticed
from ..callers.subjects import user_subject
from ..core import clock
from ..models.history import Source
from ..policies import history
from ..policies.catalog import GROUPS, POLICIES
from ..policies.rows import policy_database, rows
from ..policies.writes import written
from ..usage.rollups import daily_usage
from .limiter import exits, forget_limiter, limiter
from .store import NoSharedStore

_BY_SUBJECT = (models.TierAssignment, models.Override, models.AccessRule)
_SETTINGS = ("RATELIMIT", "CACHES", "TIME_ZONE", "ROOT_URLCONF", "MIDDLEWARE", "APPEND_SLASH")


def connect(app: AppConfig) -> None:
    for model in (models.Tier, models.Policy, models.Limit, models.Trial, models.Grant, *_BY_SUBJECT):
        signals.post_save.connect(_edited, model)
        signals.post_delete.connect(_edited, model)
    for model in (models.Tier, models.Policy, models.Limit, models.TierAssignment):
        signals.post_save.connect(_keep_history, model)
        signals.post_delete.connect(_keep_history, model)
    signals.post_delete.connect(_policy_deleted, models.Policy)
    for model in _BY_SUBJECT:
        signals.pre_save.connect(_note_old_subject, model)
    users = get_user_model()
    signals.post_delete.connect(_user_deleted, users)
    if memberships := getattr(getattr(users, "groups", None), "through", None):
        signals.m2m_changed.connect(_groups_changed, memberships)
    signals.post_delete.connect(_edited, models.KnownAccount)
    signals.post_save.connect(_group_saved, Group)
    written.connect(_edited)
    signals.post_migrate.connect(_migrated, app)
    setting_changed.connect(_setting_changed)
    noticed.connect(_noticed)
    request_started.connect(_first_request)


def _announce(changes: Iterable[str]) -> None:
    with suppress(NoSharedStore):  # Then no worker is running to be told.
        limiter().source.announce(changes)


def _note_old_subject(sender: type[Model], instance: Model, **kwargs: object) -> None:
    saved = rows(sender).filter(pk=instance.pk).values_list("subject", flat=True)
    vars(instance)["old_subjects"] = list(saved) if instance.pk else []


def _edited(instance: Model | None = None, **kwargs: object) -> None:
    subjects = [getattr(instance, "subject", None), *getattr(instance, "old_subjects", ())]
    _announce(subject or POLICIES for subject in subjects)


def _keep_history(instance: Model, **kwargs: object) -> None:
    if isinstance(instance, models.Policy):
        history.note_outside_edit(instance.pk)
    elif not getattr(instance, "subject", None):  # A subject's assignment is no part of its tier.
        history.note_outside_edit(getattr(instance, "policy_id", None))


def _policy_deleted(instance: models.Policy, **kwargs: object) -> None:
    rows(models.Trial).filter(policy=instance.name).delete()


def _user_deleted(instance: AbstractBaseUser, **kwargs: object) -> None:
    """A later user may be given the same primary key, so only the name is kept, for reports that show it."""
    subject = user_subject(instance.pk)
    for model in (*_BY_SUBJECT, models.KnownAccount):
        rows(model).filter(subject=subject).delete()
    with suppress(DatabaseError, NoSharedStore), transaction.atomic(policy_database()):
        logged = (models.RequestLog.objects.filter(subject=subject), daily_usage(subject))
        if limiter().log_probe.answers() and any(usage.exists() for usage in logged):
            name = Details.of("", name=instance.get_username()).name
            rows(models.KnownAccount).create(subject=subject, name=name, time=clock.now())


def _groups_changed(
    instance: Model, action: str, reverse: bool, pk_set: Collection[object] | None, **kwargs: object
) -> None:
    if not action.startswith("post_"):
        return
    if not reverse:
        changes = [user_subject(instance.pk)]
    elif pk_set is None:  # A group was cleared, and Django does not say of whom.
        changes = [GROUPS]
    else:
        changes = [user_subject(key) for key in pk_set]
    with suppress(NoSharedStore):
        limiter().source.announce_groups(changes)


def _group_saved(created: bool, **kwargs: object) -> None:
    if not created:  # Groups are matched by name.
        with suppress(NoSharedStore):
            limiter().source.announce_groups([GROUPS])


def _migrated(using: str = "default", **kwargs: object) -> None:
    if using == policy_database():
        with suppress(DatabaseError), history.editing(Source.FOUND):  # Unless the tables are yet to come.
            pass
    with suppress(NoSharedStore):
        limiter().source.migrated()


def _setting_changed(setting: str, **kwargs: object) -> None:
    if setting in _SETTINGS:
        forget_limiter()


def _noticed(kind: str, **kwargs: object) -> None:
    limiter().recorder.notice(kind)


def _first_request(sender: type, **kwargs: object) -> None:
    """An ASGI server has set its signals by now. Only the thread of its event loop may wrap them."""

    async def watch_exits() -> None:
        exits.watch()

    request_started.disconnect(_first_request)
    if isinstance(sender, type) and issubclass(sender, ASGIHandler):
        async_to_sync(watch_exits)()
