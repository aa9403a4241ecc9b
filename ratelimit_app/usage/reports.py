"""Questions about usage. Each is one statement over the reports and the log rows not yet in them."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db import connections
from django.db.models import BigIntegerField, Case, F, Q, QuerySet, When

from ..core.costs import REQUESTS
from ..core.policy import TRIAL_LOG
from ..models import HourlyUsage, Policy, Tier
from ..models.usage import Lead, Outcome, usage_database
from ..policies.names import Names
from .rollups import daily_usage, hour_of_row, pending_log
from .transactions import roomy_transaction

GROUPINGS = {"policy": "policy", "subject": "subject", "tier": "tier", "endpoint": "route"}
COLUMNS = ("allowed", "delayed", "refused", "cost", "would_refuse", "store_failed", "wait_ms")
REFUSALS = (Outcome.REFUSED, Outcome.STOPPED, Outcome.BLOCKED)
_LARGE = 200_000
_SERVED = f"{Outcome.DELAYED:d}, {Outcome.ALLOWED:d}, {Outcome.SHADOWED:d}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """`since` and `until` are midnights in Unix seconds."""

    since: int | None = None
    until: int | None = None
    policy: str = ""
    subject: str = ""
    tier: str = ""
    endpoint: str = ""
    unit: str = REQUESTS  # Of the cost.

    def rows(self, by: str, order: str = "", top: int | None = None) -> Iterator[dict[str, Any]]:
        """Totals by one of GROUPINGS, or by "hour", which for one subject can be a whole day."""
        group = F(GROUPINGS[by]) if by in GROUPINGS else F("time")
        recent = hour_of_row(self.since or 0) if by == "hour" else group
        sides = [
            self._side(
                daily_usage(self.subject) if by == "subject" or self.subject else HourlyUsage.objects, group
            ),
            self._side(pending_log(), recent),
        ]
        if by == "policy":
            sides = [side.exclude(outcome=Outcome.BLOCKED) for side in sides]  # No policy made these.
        if not self.policy:  # A trial's figures are on its policy's page.
            sides = [side.exclude(policy__startswith=TRIAL_LOG) for side in sides]
        if order in ("refused", "would_refuse"):  # Few rows can add to these, so leave out the rest early.
            refusals = {"refused": REFUSALS, "would_refuse": (Outcome.SHADOWED,)}
            sides = [side.filter(outcome__in=refusals[order]) for side in sides]
        names = self._names[by] if by in ("policy", "tier") else Names()
        for row in self._run(by, sides, order, top):
            yield row | {by: names.to_shown(row[by])} if names.recorded else row

    @cached_property
    def _names(self) -> dict[str, Names]:
        return {"policy": Names.of(Policy), "tier": Names.of(Tier)}

    def recorded(self, by: str, name: str) -> str:
        """The name under which the log has a policy or a tier."""
        return name and self._names[by].to_recorded(name)

    def is_large(self) -> bool:
        """Whether ranking its subjects would be a noticeable wait."""
        in_range = daily_usage().filter(time__gte=self.since, time__lt=self.until)
        return not self.subject and bool(in_range.values("time")[_LARGE : _LARGE + 1])

    def filters(self) -> dict[str, Any]:
        wanted = {
            "time__gte": self.since,
            "time__lt": self.until,
            "policy": self.recorded("policy", self.policy),
            "subject": self.subject,
            "tier": self.recorded("tier", self.tier),
            "route": self.endpoint,
        }
        return {name: value for name, value in wanted.items() if value}

    def log_filters(self) -> dict[str, Any]:
        """For the rows of the log that add up to these totals: a request has one for each policy."""
        if self.policy:
            return self.filters()
        return self.filters() | {"lead__gte": int(Lead.SUBJECT if self.subject else Lead.REQUEST)}

    def _side(self, rows: Any, group: Any) -> QuerySet[Any]:
        columns = {"grp": group, "o": F("outcome"), "l": F("lead"), "f": F("store_failed")}
        own_unit = Q(unit=None) if self.unit == REQUESTS else Q(unit=None) | Q(unit=self.unit)
        cost = (
            F("cost")
            if self.unit == REQUESTS
            else Case(When(unit=None, then=0), default="cost", output_field=BigIntegerField())
        )
        return rows.filter(own_unit, **self.filters()).values(
            **columns, n=F("requests"), c=cost, w=F("wait_ms")
        )

    def _sums(self, by: str) -> dict[str, str]:
        if by == "policy" or self.policy:
            counted, refused = "l >= 0", f"o = {Outcome.REFUSED:d}"
        else:
            counted = f"l >= {Lead.SUBJECT if by == 'subject' or self.subject else Lead.REQUEST:d}"
            refused = f"o NOT IN ({_SERVED})"
        parts = {
            "allowed": (f"{counted} AND o IN ({_SERVED})", "n"),
            "delayed": (f"{counted} AND o = {Outcome.DELAYED:d}", "n"),
            "refused": (f"{counted} AND {refused}", "n"),
            "cost": (counted, "c"),
            "would_refuse": (f"o = {Outcome.SHADOWED:d}", "n"),
            "store_failed": (f"{counted} AND f", "n"),
            "wait_ms": (counted, "w"),
        }
        return {
            name: f"SUM(CASE WHEN {when} THEN {column} ELSE 0 END)" for name, (when, column) in parts.items()
        }

    def _run(
        self, by: str, sides: list[QuerySet[Any]], order: str, top: int | None
    ) -> Iterator[dict[str, Any]]:
        database = connections[usage_database()]
        compiled = [side.order_by().query.get_compiler(database.alias).as_sql() for side in sides]
        sums = self._sums(by)
        # A ranking needs few sums, and is several times faster for it.
        wanted = [order, "cost"] if order == "allowed" else [order] if order else COLUMNS
        sql = (
            f"SELECT grp, {', '.join(sums[name] for name in wanted)} "
            f"FROM ({' UNION ALL '.join(select for select, _ in compiled)}) sides GROUP BY grp "
            + (f"HAVING {sums[order]} > 0 ORDER BY 2 DESC, 1 LIMIT {top:d}" if order else "ORDER BY 1")
        )
        parameters = [parameter for _, of_side in compiled for parameter in of_side]
        for group, *totals in (
            _ranked(database, sql, parameters) if top else _streamed(database, sql, parameters)
        ):
            yield {by: group, **dict(zip(wanted, map(int, totals), strict=True))}


def _ranked(database: Any, sql: str, parameters: list[Any]) -> list[Any]:
    with (
        roomy_transaction(database) if database.vendor == "postgresql" else nullcontext(),
        database.cursor() as cursor,
    ):
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def _streamed(database: Any, sql: str, parameters: list[Any]) -> Iterator[Any]:
    no_cursors = database.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS")
    with database.cursor() if no_cursors else database.chunked_cursor() as cursor:
        cursor.execute(sql, parameters)
        while page := cursor.fetchmany(2000):
            yield from page


def as_csv(header: Iterable[str], rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    yield _csv_line(header)
    for row in rows:
        yield _csv_line(row.values())


def _csv_line(cells: Iterable[Any]) -> str:
    line = io.StringIO()
    # A spreadsheet would run text that starts like a formula.
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell for cell in cells
    )
    return line.getvalue()
