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
from ..callers.users import with_names
from ..core.rates import DAY
from ..lookup.subjects import reported_subject
from ..usage import calendar
from ..usage.reports import COLUMNS, GROUPINGS, Report, as_csv
from .base import ReadOnlyAdmin
from .charts import chart
from .notices import set_up_notices, usage_notices
from .panels import LABELS, Panels
from .policy_forms import error_text

MAX_DAYS = 800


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
            since=since,
            until=until,
            **data | {"subject": data["subject"] and reported_subject(data["subject"])},
        )


@admin.register(models.DailyUsage)
class DashboardAdmin(ReadOnlyAdmin):
    def get_urls(self) -> list[Any]:
        return [self.route("", "changelist", self.show), self.route("csv/", "csv", self.download)]

    def filters(self, request: Any) -> FilterForm:
        today = calendar.local(calendar.now()).date()
        given = {
            name: value for name, value in request.GET.items() if name in FilterForm.base_fields and value
        }
        return FilterForm({"since": str(today - timedelta(days=6)), "last": str(today), **given})

    def show(self, request: Any) -> Any:
        if notice := self.without_log(request):
            return notice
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
        shown = [name for name in LABELS if totals[name] or name in ("allowed", "delayed", "refused", "cost")]
        return {
            "is_empty": not hours,
            "tiles": [(name, LABELS[name], f"{totals[name]:,}") for name in shown],
            "chart": _over_time(report, hours),
            "panels": Panels(self.url, report, query, ranked).all(totals),
            "log_url": self.url("requestlog_changelist", **report.filters()),
        }

    def download(self, request: Any) -> Any:
        if notice := self.without_log(request):
            return notice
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
