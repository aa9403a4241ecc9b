"""The dashboard's rankings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy as _

from ..callers.users import with_names
from ..models.usage import Outcome
from ..usage.reports import REFUSALS, Report, Totals

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

LABELS = {
    "allowed": _("Allowed"),
    "delayed": _("Delayed"),
    "refused": _("Refused"),
    "cost": _("Cost"),
    "would_refuse": _("Would be refused"),
    "store_failed": _("Without the store"),
}
_NO_VALUE = {"endpoint": _("(no route)"), "tier": _("(none, or not needed)")}
_LOGGED_AS: dict[tuple[str, ...], str] = {
    ("refused",): ",".join(f"{outcome:d}" for outcome in REFUSALS),
    ("would_refuse",): f"{Outcome.SHADOWED:d}",
}
_TOP = 10


class Panels:
    """Builds the rankings for one report, with links that keep its filters."""

    def __init__(
        self, url: Callable[..., str], report: Report, query: Mapping[str, object], rank_now: bool
    ) -> None:
        self.url = url
        self.report = report
        self.query = query
        # Where admin.js fetches the subjects from, if ranking them would hold up the page.
        self.later_url = ""
        if not rank_now and report.is_large():
            self.later_url = url("dailyusage_changelist", **query, ranked=1)

    def all(self, totals: dict[str, int]) -> list[dict[str, object]]:
        policies = list(self.report.rows("policy"))
        ranked = [column for column in ("allowed", "refused", "would_refuse") if totals[column]]
        top = self.report.top_subjects(ranked, _TOP) if ranked and not self.later_url else {}
        panels = [
            self.subjects(_("Top subjects"), "allowed", totals, top),
            self.subjects(_("Most refused subjects"), "refused", totals, top),
            self.panel(
                _("Endpoints"), "endpoint", self.report.rows("endpoint"), "allowed", "refused", "cost"
            ),
            self.panel(_("Policies"), "policy", policies, "allowed", "refused", "cost"),
            self.panel(_("Tiers"), "tier", self.report.rows("tier"), "allowed", "refused", "cost"),
        ]
        if shadows := [row for row in policies if row["would_refuse"]]:
            panels.append(self.panel(_("Shadow policies"), "policy", shadows, "would_refuse"))
            panels.append(self.subjects(_("Subjects that they would refuse"), "would_refuse", totals, top))
        return panels

    def subjects(
        self, title: "StrOrPromise", column: str, totals: dict[str, int], top: dict[str, list[Totals]]
    ) -> dict[str, object]:
        rows = with_names(top.get(column, []))
        columns = (column, "cost") if column == "allowed" else (column,)
        later_url = self.later_url if totals[column] else ""
        return self.panel(title, "subject", rows, *columns) | {"later": later_url}

    def panel(
        self, title: "StrOrPromise", by: str, rows: Iterable[Totals], *columns: str
    ) -> dict[str, object]:
        def size(row: Totals) -> int:
            return sum(row[name] for name in columns if name != "cost")

        top = sorted(rows, key=size, reverse=True)[:_TOP]
        largest = max(map(size, top), default=0) or 1
        return {
            "title": title,
            "columns": [LABELS[name] for name in columns],
            "csv": self.url("dailyusage_csv", **self.query, by=by),
            "rows": [self.line(row, by, columns, size(row) / largest) for row in top],
        }

    def line(self, row: Totals, by: str, columns: tuple[str, ...], share: float) -> dict[str, object]:
        value = row[by]
        in_log = replace(self.report, **{by: value}).log_filters() | {"outcome__in": _LOGGED_AS.get(columns)}
        if columns == ("would_refuse",):
            in_log.pop("lead__gte", None)  # A shadow policy's row never speaks for its request.
        elif columns == ("refused",) and self.report.policy:
            in_log["outcome__in"] = f"{Outcome.REFUSED:d}"
        return {
            "label": row.get("name") or value or _NO_VALUE[by],
            "url": self.url("dailyusage_changelist", **{**self.query, by: value}) if value else "",
            "log": self.url("requestlog_changelist", **in_log) if value else "",
            "values": [f"{row[name]:,}" for name in columns],
            "share": f"{share:.3f}",
        }
