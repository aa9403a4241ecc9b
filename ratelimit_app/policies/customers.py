"""Assignments, overrides and allow or deny entries, held in memory so that an invented key costs no query."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from django.db.models import Model

from .. import models
from ..callers.accounts import Details
from ..callers.subjects import NETWORK
from ..core import clock
from ..core.addresses import Networks
from ..core.error_log import log_error
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..models.policies import LIMIT_FIELDS
from .storage import rows

Row = tuple[Any, ...]  # Its expiry comes first, if it has one.
ALLOW, DENY = "allow", "deny"
_PAGE = 1000


def unexpired(until: datetime | None) -> bool:
    return until is None or until.timestamp() * clock.SECOND > clock.now()


class Table:
    """One model's rows, by subject."""

    def __init__(self, model: type[Model], *columns: str) -> None:
        self._model, self._columns = model, ("id", "subject", *columns)
        self.rows: dict[str, tuple[Row, ...]] = {}
        self._reloaded: set[str] = set()

    def live(self, subject: str) -> list[Row]:
        return [row for row in self.rows.get(subject, ()) if unexpired(row[0])]

    def reload(self, subjects: Collection[str]) -> None:
        found = defaultdict(list)
        for row in rows(self._model).filter(subject__in=subjects).order_by("id").values_list(*self._columns):
            found[row[1]].append(row[2:])
        for subject in subjects:
            _put(self.rows, subject, tuple(found[subject]))
        self._reloaded.update(subjects)

    def read_all(self) -> Iterator[None]:
        """Yields after each page, so that edits can be applied in between."""
        fresh: dict[str, tuple[Row, ...]] = {}
        self._reloaded.clear()
        pages = rows(self._model).filter(subject__isnull=False).order_by("id").values_list(*self._columns)
        last = 0
        while page := list(pages.filter(id__gt=last)[:_PAGE]):
            for row in page:
                fresh[row[1]] = (*fresh.get(row[1], ()), row[2:])
            last = page[-1][0]
            yield
        for subject in self._reloaded:
            _put(fresh, subject, self.rows.get(subject, ()))
        self.rows = fresh


class Customers:
    """What has been set for single subjects and networks."""

    def __init__(self) -> None:
        self.assignments = Table(models.TierAssignment, "until", "tier_id")
        self.overrides = Table(models.Override, "until", "policy_id", *LIMIT_FIELDS)
        self.access = Table(models.AccessRule, "until", "action")
        self.accounts = Table(models.KnownAccount, *Details._fields)
        self.networks: Networks[str] = Networks()  # The values are subjects in `access`.
        self._indexed: set[str] = set()

    def overrides_for(self, subject: str, policy_id: int | None) -> tuple[Limit, ...]:
        limits = (override_limit(*row[2:]) for row in self.overrides.live(subject) if row[1] == policy_id)
        return tuple(limit for limit in limits if limit)

    def details_of(self, subject: str) -> Details:
        found = self.accounts.rows.get(subject)
        return Details(*found[0]) if found else Details()

    def access_for(self, subject: str) -> str:
        return next((row[1] for row in self.access.live(subject)), "")

    def access_for_address(self, address: bytes | None) -> str:
        """The narrowest network that holds the address decides."""
        for network in self.networks.find(address) if address else ():
            if action := self.access_for(network):
                return action
        return ""

    def reload(self, subjects: Collection[str]) -> None:
        for table in (self.assignments, self.overrides, self.access, self.accounts):
            table.reload(subjects)
        self._index(subjects)

    def read_all(self) -> Iterator[None]:
        for table in (self.assignments, self.overrides, self.access, self.accounts):
            yield from table.read_all()
        self._index(self._indexed.symmetric_difference(self.access.rows))

    def _index(self, subjects: Collection[str]) -> None:
        for subject in subjects:
            if subject.startswith(NETWORK):
                with suppress(ValueError):
                    if subject in self.access.rows:
                        self.networks.add(subject.removeprefix(NETWORK), subject)
                        self._indexed.add(subject)
                    else:
                        self.networks.discard(subject.removeprefix(NETWORK))
                        self._indexed.discard(subject)


def _put(table: dict[str, tuple[Row, ...]], subject: str, found: tuple[Row, ...]) -> None:
    if found:
        table[subject] = found
    else:
        table.pop(subject, None)


@lru_cache(maxsize=4096)
def override_limit(*fields: Any) -> Limit | None:
    try:
        return Limit.parse(*fields)
    except InvalidPolicy as fault:
        log_error("An override of %r is invalid and is ignored: %s", str(fields[0]), fault)
        return None
