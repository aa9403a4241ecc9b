"""Questions about usage. Each is one statement over the reports and the log rows not yet in them."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

from django.db import connections
from django.db.models import BigIntegerField, Case, F, Q, QuerySet, When
from django.db.models.expressions import Combinable

from ..core.costs import REQUESTS
from ..core.policy import TRIAL_LOG
from ..models import HourlyUsage, Policy, Tier
from ..models.usage import Lead, Outcome, Usage, usage_database
from ..policies.names import Names
from .rollups import daily_usage, hour_of_row, pending_log
from .transactions import roomy_transaction

GROUPINGS = {"policy": "policy", "subject": "subject", "tier": "tier", "endpoint": "route"}
COLUMNS = ("allowed", "delayed", "refused", "cost", "would_refuse", "store_failed", "wait_ms")
REFUSALS = (Outcome.REFUSED, Outcome.STOPPED, Outcome.BLOCKED)
_LARGE = 200_000
_FORMULA_STARTS = ("=", "+", "-", "@")
_SERVED = f"{Outcome.DELAYED:d}, {Outcome.ALLOWED:d}, {Outcome.SHADOWED:d}"

Totals = dict[str, Any]  # What a row is about, under its grouping's name, and a number for each column.


@dataclass(frozen=True, kw_only=True)
class Report:
    """The usage that matches some filters. `since` and `until` are midnights in Unix seconds."""

    since: int | None = None
    until: int | None = None
    policy: str = ""
    subject: str = ""
    tier: str = ""
    endpoint: str = ""
    unit: str = REQUESTS  # Of the cost.

    def rows(self, by: str) -> Iterator[Totals]:
        """Totals by one of GROUPINGS, or by "hour", which for one subject can be a whole day."""
        names = self._names[by] if by in ("policy", "tier") else Names()
        sql, parameters = self._totals_sql(by, COLUMNS)
        for group, *totals in _streamed(f"{sql} ORDER BY 1", parameters):
            shown = names.to_shown(group) if names.recorded else group
            yield {by: shown, **dict(zip(COLUMNS, map(int, totals), strict=True))}

    def top_subjects(self, columns: Sequence[str], count: int) -> dict[str, list[Totals]]:
        """For each column, the subjects with the most. One pass over the reports serves them all."""
        summed = [*columns, "cost"]
        totals, parameters = self._totals_sql("subject", summed)
        rankings = [
            f"SELECT * FROM (SELECT {number} AS ranking, totals.* FROM totals WHERE total_{column} > 0 "
            f"ORDER BY total_{column} DESC, grp LIMIT {count:d}) top_{number}"
            for number, column in enumerate(columns)
        ]
        top: dict[str, list[Totals]] = {column: [] for column in columns}
        sql = f"WITH totals AS ({totals}) {' UNION ALL '.join(rankings)}"
        for number, subject, *sums in _fetched(sql, parameters):
            row = {"subject": subject, **dict(zip(summed, map(int, sums), strict=True))}
            top[columns[number]].append(row)
        for column, rows in top.items():
            rows.sort(key=itemgetter("subject"))
            rows.sort(key=itemgetter(column), reverse=True)
        return top

    @cached_property
    def _names(self) -> dict[str, Names]:
        return {"policy": Names.of(Policy), "tier": Names.of(Tier)}

    def recorded(self, by: str, name: str) -> str:
        """The name under which the log has a policy or a tier."""
        return self._names[by].to_recorded(name) if name else name

    def is_large(self) -> bool:
        """Whether ranking its subjects would be a noticeable wait."""
        in_range = daily_usage().filter(time__gte=self.since, time__lt=self.until)
        return not self.subject and bool(in_range.values("time")[_LARGE : _LARGE + 1])

    def filters(self) -> dict[str, int | str]:
        wanted: dict[str, int | str | None] = {
            "time__gte": self.since,
            "time__lt": self.until,
            "policy": self.recorded("policy", self.policy),
            "subject": self.subject,
            "tier": self.recorded("tier", self.tier),
            "route": self.endpoint,
        }
        return {name: value for name, value in wanted.items() if value}

    def log_filters(self) -> dict[str, int | str]:
        """For the rows of the log that add up to these totals: a request has one for each policy."""
        if self.policy:
            return self.filters()
        return self.filters() | {"lead__gte": int(Lead.SUBJECT if self.subject else Lead.REQUEST)}

    def _totals_sql(self, by: str, columns: Sequence[str]) -> tuple[str, list[str | int]]:
        """Its rows are `grp`, and `total_` with each column's name."""
        group = F(GROUPINGS[by]) if by in GROUPINGS else F("time")
        needs_subjects = by == "subject" or self.subject
        reports = daily_usage(self.subject) if needs_subjects else HourlyUsage.objects.all()
        log_group = hour_of_row(self.since or 0) if by == "hour" else group
        selects: list[str] = []
        parameters: list[str | int] = []
        for side in (self._side(reports, by, group), self._side(pending_log(), by, log_group)):
            select, its_parameters = side.query.get_compiler(usage_database()).as_sql()
            selects.append(select)
            parameters += its_parameters
        sums = self._sums(by)
        totals = ", ".join(f"{sums[name]} AS total_{name}" for name in columns)
        return f"SELECT grp, {totals} FROM ({' UNION ALL '.join(selects)}) sides GROUP BY grp", parameters

    def _side(self, rows: QuerySet[Usage], by: str, group: Combinable) -> QuerySet[Usage, object]:
        """The rows that count, from the reports or from the log, under the names that `_sums` uses."""
        if by == "policy":
            rows = rows.exclude(outcome=Outcome.BLOCKED)  # No policy made these.
        if not self.policy:  # A trial's figures are on its policy's page.
            rows = rows.exclude(policy__startswith=TRIAL_LOG)
        cost: Combinable = F("cost")
        if self.unit == REQUESTS:
            rows = rows.filter(unit=None)
        else:
            rows = rows.filter(Q(unit=None) | Q(unit=self.unit))
            cost = Case(When(unit=None, then=0), default="cost", output_field=BigIntegerField())
        columns = {"leads": F("lead"), "paid": cost, "grp": group}  # LEAD is a word of SQL.
        rows = rows.filter(**self.filters()).order_by()
        return rows.values("outcome", "store_failed", "requests", "wait_ms", **columns)

    def _sums(self, by: str) -> dict[str, str]:
        if by == "policy" or self.policy:
            counted, refused = "leads >= 0", f"outcome = {Outcome.REFUSED:d}"
        else:
            lead = Lead.SUBJECT if by == "subject" or self.subject else Lead.REQUEST
            counted = f"leads >= {lead:d}"
            refused = f"outcome NOT IN ({_SERVED})"
        parts = {
            "allowed": (f"{counted} AND outcome IN ({_SERVED})", "requests"),
            "delayed": (f"{counted} AND outcome = {Outcome.DELAYED:d}", "requests"),
            "refused": (f"{counted} AND {refused}", "requests"),
            "cost": (counted, "paid"),
            "would_refuse": (f"outcome = {Outcome.SHADOWED:d}", "requests"),
            "store_failed": (f"{counted} AND store_failed", "requests"),
            "wait_ms": (counted, "wait_ms"),
        }
        # Nulls are skipped, which is quicker than adding zeros.
        return {
            name: f"COALESCE(SUM(CASE WHEN {when} THEN {column} END), 0)"
            for name, (when, column) in parts.items()
        }


def _fetched(sql: str, parameters: list[str | int]) -> list[Any]:
    database = connections[usage_database()]
    room = roomy_transaction(database) if database.vendor == "postgresql" else nullcontext()
    with room, database.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def _streamed(sql: str, parameters: list[str | int]) -> Iterator[Any]:
    database = connections[usage_database()]
    no_cursors = database.settings_dict.get("DISABLE_SERVER_SIDE_CURSORS")
    with database.cursor() if no_cursors else database.chunked_cursor() as cursor:
        cursor.execute(sql, parameters)
        while page := cursor.fetchmany(2000):
            yield from page


def as_csv(header: Iterable[str], rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    yield _csv_line(header)
    for row in rows:
        yield _csv_line(row.values())


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    # A spreadsheet would run text that starts like a formula.
    csv.writer(line).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in _FORMULA_STARTS else cell
        for cell in cells
    )
    return line.getvalue()
