"""The groups of the users that this process has seen."""

import time
from collections.abc import Collection, Iterator
from itertools import islice

from django.contrib.auth import get_user_model
from django.db import DatabaseError, InterfaceError

from ..callers.users import user_values
from .rows import rows

_MAX_USERS = 200_000
_PAGE = 500


class Memberships:
    """The names of each user's groups, fetched when first needed and again after an edit."""

    def __init__(self) -> None:
        self._groups: dict[str, tuple[str, ...]] = {}
        self._edits = 0
        self._retry_at = 0.0

    def of(self, subject: str) -> tuple[str, ...]:
        groups = self._groups.get(subject)
        if groups is not None:
            return groups
        if time.monotonic() < self._retry_at:
            return ()
        edits = self._edits
        try:
            groups = _query([subject])[subject]
        except (DatabaseError, InterfaceError):
            self._retry_at = time.monotonic() + 1
            return ()
        if len(self._groups) >= _MAX_USERS:
            self._groups = dict(islice(self._groups.copy().items(), _MAX_USERS // 2, None))
        if edits == self._edits:  # Otherwise the answer may be older than an edit.
            self._groups[subject] = groups
        return groups

    def forget(self, subjects: Collection[str]) -> None:
        self._edits += 1
        for subject in subjects:
            self._groups.pop(subject, None)

    def read_all(self) -> Iterator[None]:
        subjects = list(self._groups)
        for start in range(0, len(subjects), _PAGE):
            self._groups.update(_query(subjects[start : start + _PAGE]))
            yield


def _query(subjects: list[str]) -> dict[str, tuple[str, ...]]:
    groups: dict[str, tuple[str, ...]] = dict.fromkeys(subjects, ())
    model = get_user_model()
    if hasattr(model, "groups"):
        # By name, because under django-tenants each schema numbers its own groups.
        for subject, group in user_values(subjects, "groups__name", rows(model)):
            if group is not None and subject in groups:
                groups[subject] += (str(group),)
    return groups
