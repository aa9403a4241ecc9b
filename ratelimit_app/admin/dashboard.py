"""The usage dashboard and its CSV download."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async
from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponseBadRequest, StreamingHttpResponse
from django.utils.formats import date_format
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..core.rates import DAY
from ..models.usage import Outcome
from ..policies.people import find_subject, with_names
from ..usage import calendar, recorder
from ..usage.reports import COLUMNS, GROUPINGS, Report, as_csv
from .base import ReadOnlyAdmin
from .charts import chart
from .notices import set_up_notices, usage_notices
from .policy_forms import error_text

MAX_DAYS = 800
_TOP = 10


class FilterForm(forms.Form):
    since = forms.DateField(label=_("From"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    last = forms.DateField(label=_("To"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    policy = forms.CharField(label=_("Policy"), required=False)
    tier = forms.CharField(label=_("Tier"), required=False)
    subject = forms.CharField(label=_("Subject"), required=False)
    endpoint = forms.CharField(label=_("Endpoint"), required=False)

    def clean(self) -> None:
        since, last = self.cleaned_data.get("since"), self.cleaned_data.get("last")
        if (
            since
            and last
            and not (since.year > 1970 and last.year < 9999 and 0 <= (last - since).days < MAX_DAYS)
        ):
            raise ValidationError(_("Choose a range of 1 to 800 days, with the earlier date first."))

    def report(self) -> Report:
        data = dict(self.cleaned_data)
        since, until = (
            calendar.midnight(data.pop("since")),
            calendar.midnight(data.pop("last") + timedelta(days=1)),
        )
        return Report(
            since=since, until=until, **data | {"subject": find_subject(data["subject"]) or data["subject"]}
        )


@admin.register(models.DailyUsage)
class DashboardAdmin(ReadOnlyAdmin):
    def get_urls(self) -> list[Any]:
        return [self.route("", "changelist", self.show), self.route("csv/", "csv", self.download)]

    def filters(self, request: Any) -> FilterForm:
        recorder.flush()
        today = calendar.local(calendar.now()).date()
        given = {
            name: value for name, value in request.GET.items() if name in FilterForm.base_fields and value
        }
        return FilterForm({"since": str(today - timedelta(days=6)), "last": str(today), **given})

    def show(self, request: Any) -> Any:
        form = self.filters(request)
        context = self.figures(form.report(), form.data, "ranked" in request.GET) if form.is_valid() else {}
        today = calendar.local(calendar.now()).date()
        ranges = [
            (
                label,
                self.url(
                    "dailyusage_changelist",
                    **{**form.data, "since": today - timedelta(days=back), "last": today},
                ),
            )
            for label, back in (
                (_("Today"), 0),
                (_("7 days"), 6),
                (_("30 days"), 29),
                (_("This month"), today.day - 1),
            )
        ]
        notices = [*set_up_notices(), *usage_notices()]
        return self.page(
            request, "dashboard.html", _("Usage"), form=form, ranges=ranges, notices=notices, **context
        )

    def figures(self, report: Report, query: Any, ranked: bool) -> dict[str, Any]:
        hours = list(report.rows("hour"))
        totals = {name: sum(hour[name] for hour in hours) for name in COLUMNS}
        later = not ranked and report.is_large() and self.url("dailyusage_changelist", **query, ranked=1)
        policies = list(report.rows("policy"))
        in_log = {
            "time__gte": report.since, "time__lt": report.until, "policy": report.policy,
            "subject": report.subject, "tier": report.tier, "route": report.endpoint,
        }  # fmt: skip

        def panel(
            title: Any, by: str, rows: Any, columns: tuple[str, ...], outcome: int | None = None
        ) -> dict[str, Any]:
            rows = sorted(rows, key=lambda row: -sum(row[name] for name in columns))[:_TOP]
            most = max((sum(row[name] for name in columns) for row in rows), default=0)
            return {
                "title": title,
                "columns": [_LABELS[name] for name in columns],
                "csv": self.url("dailyusage_csv", **query, by=by),
                "rows": [
                    {
                        "label": row.get("name") or row[by] or _NO_VALUE[by],
                        "url": row[by] and self.url("dailyusage_changelist", **{**query, by: row[by]}),
                        "log": row[by]
                        and self.url(
                            "requestlog_changelist",
                            **{**in_log, GROUPINGS[by]: row[by]},
                            outcome__exact=outcome,
                        ),
                        "values": [f"{row[name]:,}" for name in columns],
                        "share": f"{sum(row[name] for name in columns) / (most or 1):.3f}",
                    }
                    for row in (with_names(iter(rows)) if by == "subject" else rows)
                ],
            }

        def subjects(title: Any, column: str, outcome: int | None = None) -> dict[str, Any]:
            rows = report.rows("subject", column, _TOP) if totals[column] and not later else []
            return panel(title, "subject", rows, (column,), outcome) | {"later": later}

        both = ("allowed", "refused")
        panels = [
            subjects(_("Top subjects"), "allowed"),
            subjects(_("Most refused subjects"), "refused", Outcome.REFUSED),
            panel(_("Endpoints"), "endpoint", report.rows("endpoint"), both),
            panel(_("Policies"), "policy", policies, both),
            panel(_("Tiers"), "tier", report.rows("tier"), both),
        ]
        if shadows := [row for row in policies if row["would_refuse"]]:
            panels.append(panel(_("Shadow policies"), "policy", shadows, ("would_refuse",), Outcome.SHADOWED))
            panels.append(subjects(_("Subjects that they would refuse"), "would_refuse", Outcome.SHADOWED))
        return {
            "is_empty": not hours,
            "tiles": [
                (name, label, f"{totals[name]:,}")
                for name, label in _LABELS.items()
                if totals[name] or name in COLUMNS[:4]
            ],
            "chart": _over_time(report, hours),
            "panels": panels,
            "log_url": self.url("requestlog_changelist", **in_log),
        }

    def download(self, request: Any) -> Any:
        form, by = self.filters(request), request.GET.get("by", "subject")
        if not form.is_valid() or by not in GROUPINGS:
            return HttpResponseBadRequest(error_text(form) or gettext("Unknown grouping."), "text/plain")
        rows, header = form.report().rows(by), [by, *COLUMNS]
        lines = as_csv([*header, "name"], with_names(rows)) if by == "subject" else as_csv(header, rows)
        chunks = iter(lambda: "".join(islice(lines, 1000)), "")
        name = f"usage-by-{by}-{form.cleaned_data['since']}-to-{form.cleaned_data['last']}.csv"
        return StreamingHttpResponse(
            _in_thread(chunks) if isinstance(request, ASGIRequest) else chunks,
            content_type="text/csv; charset=utf-8",
            headers={"Content-Disposition": f'attachment; filename="{name}"'},
        )


_LABELS = {
    "allowed": _("Allowed"),
    "delayed": _("Delayed"),
    "refused": _("Refused"),
    "cost": _("Cost"),
    "would_refuse": _("Would be refused"),
    "store_failed": _("Without the store"),
}
_NO_VALUE = {"endpoint": _("(no route)"), "tier": _("(none, or not needed)")}


async def _in_thread(chunks: Iterator[str]) -> AsyncIterator[str]:
    """Under ASGI, Django would gather a plain iterator in memory before sending any of it."""
    while chunk := await sync_to_async(lambda: next(chunks, ""))():
        yield chunk


def _over_time(report: Report, hours: list[dict[str, Any]]) -> dict[str, Any]:
    since, until = report.since or 0, report.until or 0
    daily = bool(report.subject) or until - since > 8 * DAY  # A subject's reports hold whole days.
    starts = [since]
    while (following := calendar.day_of(starts[-1])[1] if daily else starts[-1] + calendar.HOUR) < until:
        starts.append(following)
    sums = [dict.fromkeys(COLUMNS, 0) for _start in starts]
    for hour in hours:
        column = sums[bisect_right(starts, hour["hour"]) - 1]
        for name in COLUMNS:
            column[name] += hour[name]

    def label(moment: int, with_time: bool) -> str:
        return date_format(calendar.local(moment), "M j, H:i" if with_time else "M j")

    tooltip = gettext("%(time)s: %(allowed)s allowed, of which %(delayed)s delayed; %(refused)s refused")
    columns = [
        (
            tooltip % {**column, "time": label(start, not daily)},
            {
                "passed": column["allowed"] - column["delayed"],
                "delayed": column["delayed"],
                "refused": column["refused"],
            },
        )
        for start, column in zip(starts, sums, strict=True)
    ]
    days = round((until - since) / DAY)
    count = min(len(starts), days if 1 < days <= 8 else 6)
    ticks = [label(starts[len(starts) * index // count], days == 1 and not daily) for index in range(count)]
    return chart(columns, ticks)
