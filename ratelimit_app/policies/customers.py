"""Assignments, overrides, accounts and entries, held in memory so that an invented key costs no query."""

from collections.abc import Collection, Iterator
from datetime import date, datetime
from itertools import chain
from typing import Any, NamedTuple

from .. import models
from ..callers.accounts import Details
from ..core import clock
from ..core.counters import Counter
from ..core.error_log import log_error
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..models.policies import LIMIT_FIELDS
from .access import AccessList
from .tables import Table


class Assignment(NamedTuple):
    """A subject's tier. `until` is in microseconds, and 0 for no end."""

    until: int
    tier_id: int
    renews: date | None

    @classmethod
    def parse(cls, until: str, tier_id: str, renews: str) -> "Assignment":
        return cls(int(until or 0), int(tier_id), date.fromisoformat(renews) if renews else None)


class Grant(NamedTuple):
    """More of a quota for one subject. `time` and `end` are in microseconds."""

    policy: str
    unit: str
    counter: str
    time: int
    end: int
    amount: int

    @classmethod
    def parse(cls, policy: str, unit: str, counter: str, time: str, end: str, amount: str) -> "Grant":
        return cls(policy, unit, counter, int(time), int(end), int(amount))

    def adds_to(self, quota: Counter, now: int) -> bool:
        """Its own quota; or, until its period is over, one that a new tier has brought."""
        start, end = quota.windows.holding(now)
        if self.policy != quota.policy.record or self.unit != quota.unit or not start <= self.time < end:
            return False
        return self.counter == quota.name or now < self.end


class Override(NamedTuple):
    """A subject's own limit, which is None if it was written around the validation and is invalid."""

    until: int
    policy_id: int
    limit: Limit | None

    @classmethod
    def parse(cls, until: str, policy_id: str, *columns: str) -> "Override":
        rate, algorithm, burst, in_flight, unit, overage = columns
        numbers = (int(number) if number else None for number in (burst, in_flight))
        return cls(int(until or 0), int(policy_id), override_limit(rate, algorithm, *numbers, unit, overage))


class Customers:
    """What has been set for single subjects and networks."""

    def __init__(self) -> None:
        self.assignments = Table(models.TierAssignment, ("until", "tier_id", "renews"), Assignment.parse)
        self.overrides = Table(models.Override, ("until", "policy_id", *LIMIT_FIELDS), Override.parse)
        self.accounts = Table(models.KnownAccount, Details._fields, _parse_details)
        self.grants = Table(models.Grant, Grant._fields, Grant.parse)
        self.access = AccessList()
        self._tables = (self.assignments, self.overrides, self.accounts, self.grants)

    @property
    def is_whole(self) -> bool:
        return all(table.is_whole for table in self._tables)

    def tier_id_of(self, subject: str) -> int | None:
        for until, tier_id, _renews in self.assignments.get(subject):
            if not until or until > clock.now():
                return tier_id
        return None

    def overrides_for(self, subject: str, policy_id: int | None) -> tuple[Limit, ...]:
        limits: tuple[Limit, ...] = ()
        for until, its_policy, limit in self.overrides.get(subject):
            if limit and its_policy == policy_id and (not until or until > clock.now()):
                limits += (limit,)
        return limits

    def details_of(self, subject: str) -> Details:
        details = self.accounts.get(subject)
        return details[0] if details else Details()

    def reload(self, subjects: Collection[str]) -> None:
        for table in (*self._tables, self.access):
            table.reload(subjects)

    def read_anew(self) -> Iterator[None]:
        """Every answer is right once this returns. The steps that it gives back read the rest into memory."""
        for _ in self.access.read_all():
            pass
        return chain(*[table.read_anew() for table in self._tables])

    def read_all(self) -> Iterator[None]:
        for table in (self.access, *self._tables):
            yield from table.read_all()


def unexpired(until: datetime | None) -> bool:
    return until is None or until.timestamp() * clock.SECOND > clock.now()


def _parse_details(tier: str, renews: str, name: str) -> Details:
    return Details(tier, date.fromisoformat(renews) if renews else None, name)


def override_limit(*columns: Any) -> Limit | None:
    """From the columns of LIMIT_FIELDS."""
    fields = dict(zip(LIMIT_FIELDS, columns, strict=True))
    try:
        return Limit.parse(**fields)
    except InvalidPolicy as fault:
        log_error("An override of %r is invalid and is ignored: %s", fields["rate"], fault)
        return None
