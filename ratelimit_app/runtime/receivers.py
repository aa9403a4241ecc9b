"""Passes Django's signals on to the limiter."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from asgiref.sync import async_to_sync
from django.apps import AppConfig
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_started, setting_changed
from django.db.models import Model, signals

from .. import models
from ..callers.set_up import noticed
from ..callers.subjects import user_subject
from ..policies.catalog import GROUPS, POLICIES
from ..policies.storage import imported, rows
from .limiter import exits, forget_limiter, limiter
from .store import NoSharedStore

_BY_SUBJECT = (models.TierAssignment, models.Override, models.AccessRule)
_SETTINGS = ("RATELIMIT", "CACHES", "TIME_ZONE", "ROOT_URLCONF", "MIDDLEWARE", "APPEND_SLASH")


def connect(app: AppConfig) -> None:
    for model in (models.Tier, models.Policy, models.Limit, *_BY_SUBJECT):
        signals.post_save.connect(_edited, model)
        signals.post_delete.connect(_edited, model)
    for model in _BY_SUBJECT:
        signals.pre_save.connect(_note_old_subject, model)
    users = get_user_model()
    signals.post_delete.connect(_user_deleted, users)
    if memberships := getattr(getattr(users, "groups", None), "through", None):
        signals.m2m_changed.connect(_groups_changed, memberships)
    signals.post_delete.connect(_edited, models.KnownAccount)
    signals.post_save.connect(_group_saved, Group)
    imported.connect(_edited)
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


def _user_deleted(instance: Model, **kwargs: object) -> None:
    # A later user may be given the same primary key.
    for model in (*_BY_SUBJECT, models.KnownAccount):
        rows(model).filter(subject=user_subject(instance.pk)).delete()


def _groups_changed(
    instance: Model, action: str, reverse: bool, pk_set: Collection[object] | None, **kwargs: object
) -> None:
    if not action.startswith("post_"):
        return
    if not reverse:
        changes = [user_subject(instance.pk)]
    else:
        changes = [GROUPS] if pk_set is None else [user_subject(key) for key in pk_set]
    with suppress(NoSharedStore):
        limiter().source.announce_groups(changes)


def _group_saved(created: bool, **kwargs: object) -> None:
    if not created:  # Groups are matched by name.
        with suppress(NoSharedStore):
            limiter().source.announce_groups([GROUPS])


def _migrated(**kwargs: object) -> None:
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
