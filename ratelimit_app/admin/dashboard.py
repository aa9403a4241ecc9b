"""The usage dashboard and its CSV download."""

import re
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from asgiref.sync import sync_to_async
from django import forms
from django.core.exceptions import ValidationError
from django.core.handlers.asgi import ASGIRequest
from django.http import (
    HttpRequest,
    HttpResponse,
    HttpResponseBadRequest,
    HttpResponseBase,
    StreamingHttpResponse,
)
from django.urls import URLPattern
from django.utils.formats import date_format
from django.utils.text import slugify
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..callers.users import names_of, with_names
from ..core.costs import REQUESTS
from ..core.rates import DAY
from ..lookup.filters import UnknownName, choices, known_name
from ..lookup.typed import UnknownSubject, one_subject
from ..usage import calendar
from ..usage.reports import COLUMNS, GROUPINGS, Report, Totals, as_csv
from .base import ReadOnlyAdmin
from .charts import Column, chart
from .notices import set_up_notices, usage_notices
from .panels import LABELS, Panels
from .policy_forms import error_text

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

MAX_DAYS = 800


class Tile(NamedTuple):
    """One total, at the top of the dashboard."""

    name: str
    label: "StrOrPromise"
    value: str


class NameField(forms.CharField):
    """A menu of what exists today. A link may also name what is gone but has usage."""

    def __init__(self, by: str, label: "StrOrPromise") -> None:
        super().__init__(label=label, required=False, widget=forms.Select)
        self._by = by

    def offer(self, given: str) -> str:
        """Fills the menu, and returns the entry to select."""
        if given:
            with suppress(UnknownName):
                given = known_name(self._by, given)
        names = dict.fromkeys([*choices(self._by), given])
        everything = [] if self._by == "unit" else [("", _("All"))]
        self.widget.choices = [*everything, *((name, name) for name in names if name)]
        return given

    def clean(self, value: object) -> str:
        if not (text := super().clean(value)):
            return ""
        try:
            return known_name(self._by, text)
        except UnknownName as error:
            raise ValidationError(str(error)) from None


class FilterForm(forms.Form):
    """The days and the traffic that the dashboard reports on."""

    since = forms.DateField(label=_("From"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    last = forms.DateField(label=_("To"), widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    policy = NameField("policy", _("Policy"))
    tier = NameField("tier", _("Tier"))
    subject = forms.CharField(label=_("Subject"), required=False, max_length=2000)
    endpoint = NameField("endpoint", _("Endpoint"))
    unit = NameField("unit", _("Cost in"))

    def __init__(self, data: dict[str, str]) -> None:
        super().__init__(data)
        if len(choices("unit")) == 1 and "unit" not in data:
            del self.fields["unit"]
        for name, field in self.fields.items():
            if isinstance(field, NameField):
                data[name] = field.offer(data.get(name, ""))

    def clean_subject(self) -> str:
        if not (typed := self.cleaned_data["subject"]):
            return ""
        try:
            return one_subject(typed, must_be_known=True)
        except UnknownSubject as error:
            raise ValidationError(gettext("No such customer.") + f" {error}") from None

    def clean(self) -> None:
        since, last = self.cleaned_data.get("since"), self.cleaned_data.get("last")
        if not since or not last:
            return
        if since.year <= 1970 or last.year >= 9999 or not 0 <= (last - since).days < MAX_DAYS:
            raise ValidationError(_("Choose a range of 1 to 800 days, with the earlier date first."))

    def report(self) -> Report:
        data = dict(self.cleaned_data)
        since = calendar.midnight(data.pop("since"))
        until = calendar.midnight(data.pop("last") + timedelta(days=1))
        data["unit"] = data.get("unit") or REQUESTS
        return Report(since=since, until=until, **data)

    def query(self) -> dict[str, object]:
        """For links. They hold the subject, never an API key that was typed for it."""
        return self.cleaned_data if self.is_valid() else {**self.data, "subject": ""}


class DashboardAdmin(ReadOnlyAdmin):
    """The usage page: totals, a chart over time, and rankings."""

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", "changelist", self.show), self.route("csv/", "csv", self.download)]

    def filters(self, request: HttpRequest) -> FilterForm:
        today = calendar.local(calendar.now()).date()
        data = {"since": str(today - timedelta(days=6)), "last": str(today)}
        for name in request.GET:
            if name in FilterForm.base_fields and (value := request.GET.get(name)):
                data[name] = value
        return FilterForm(data)

    def show(self, request: HttpRequest) -> HttpResponse:
        if notice := self.without_log(request):
            return notice
        form = self.filters(request)
        context = {}
        if form.is_valid():
            context = self.figures(form.report(), form.query(), rank_now="ranked" in request.GET)
        ranges = [
            (label, self.url("dailyusage_changelist", **form.query() | {"since": since, "last": last}))
            for label, since, last in _ranges(calendar.local(calendar.now()).date())
        ]
        notices = [*set_up_notices(), *usage_notices()]
        return self.page(
            request, "dashboard.html", _("Usage"), form=form, ranges=ranges, notices=notices, **context
        )

    def figures(self, report: Report, query: Mapping[str, object], rank_now: bool) -> dict[str, object]:
        hours = list(report.rows("hour"))
        totals = _added_up(hours)
        shown = [name for name in LABELS if totals[name] or name in ("allowed", "delayed", "refused", "cost")]
        return {
            "is_empty": not hours,
            "tiles": [Tile(name, LABELS[name], f"{totals[name]:,}") for name in shown],
            "chart": _over_time(report, hours),
            "panels": Panels(self.url, report, query, rank_now).all(totals),
            "log_url": self.url("requestlog_changelist", **report.log_filters()),
        }

    def download(self, request: HttpRequest) -> HttpResponseBase:
        if notice := self.without_log(request):
            return notice
        form, by = self.filters(request), request.GET.get("by", "subject")
        if not form.is_valid() or by not in GROUPINGS:
            return HttpResponseBadRequest(error_text(form) or gettext("Unknown grouping."), "text/plain")
        rows, header = form.report().rows(by), [by, *COLUMNS]
        lines = as_csv([*header, "name"], with_names(rows)) if by == "subject" else as_csv(header, rows)
        chunks = _in_chunks(lines)
        return StreamingHttpResponse(
            _in_thread(chunks) if isinstance(request, ASGIRequest) else chunks,
            content_type="text/csv; charset=utf-8",
            headers={"Content-Disposition": f'attachment; filename="{_file_name(form, by)}"'},
        )


def _file_name(form: FilterForm, by: str) -> str:
    asked = form.cleaned_data
    customer = names_of([asked["subject"]]).get(asked["subject"], asked["subject"])
    parts = ["usage"]
    for name in (customer, asked["policy"], asked.get("unit")):
        if name:
            parts.append(slugify(re.sub("[:.@/|]", "-", name))[:60])
    return f"{'-'.join(parts)}-by-{by}-{asked['since']}-to-{asked['last']}.csv"


def _in_chunks(lines: Iterator[str]) -> Iterator[str]:
    while chunk := "".join(islice(lines, 1000)):
        yield chunk


def _ranges(today: date) -> list[tuple["StrOrPromise", date, date]]:
    end_of_last_month = today.replace(day=1) - timedelta(days=1)
    return [
        (_("Today"), today, today),
        (_("7 days"), today - timedelta(days=6), today),
        (_("30 days"), today - timedelta(days=29), today),
        (_("This month"), today.replace(day=1), today),
        (_("Last month"), end_of_last_month.replace(day=1), end_of_last_month),
    ]


async def _in_thread(chunks: Iterator[str]) -> AsyncIterator[str]:
    """Under ASGI, Django would gather a plain iterator in memory before sending any of it."""
    while chunk := await sync_to_async(lambda: next(chunks, ""))():
        yield chunk


def _added_up(hours: list[Totals]) -> dict[str, int]:
    totals = dict.fromkeys(COLUMNS, 0)
    for hour in hours:
        for name in COLUMNS:
            totals[name] += hour[name]
    return totals


def _over_time(report: Report, hours: list[Totals]) -> dict[str, object]:
    since, until = report.since or 0, report.until or 0
    daily = bool(report.subject) or until - since > 8 * DAY  # A subject's reports hold whole days.
    starts = _column_starts(since, until, daily)
    hours_by_column: list[list[Totals]] = [[] for _start in starts]
    for hour in hours:
        hours_by_column[bisect_right(starts, hour["hour"]) - 1].append(hour)
    columns = [
        _column(_time_label(start, with_time=not daily), _added_up(its_hours))
        for start, its_hours in zip(starts, hours_by_column, strict=True)
    ]

    days = round((until - since) / DAY)
    tick_count = min(len(starts), days if 1 < days <= 8 else 6)
    tick_times = [starts[len(starts) * index // tick_count] for index in range(tick_count)]
    return chart(columns, [_time_label(time, with_time=days == 1 and not daily) for time in tick_times])


def _column_starts(since: int, until: int, daily: bool) -> list[int]:
    starts = [since]
    while True:
        if daily:
            _midnight, following = calendar.day_of(starts[-1])
        else:
            following = starts[-1] + calendar.HOUR
        if following >= until:
            return starts
        starts.append(following)


def _column(time: str, totals: dict[str, int]) -> Column:
    tooltip = gettext("%(time)s: %(allowed)s allowed, of which %(delayed)s delayed; %(refused)s refused")
    counts = {
        "passed": totals["allowed"] - totals["delayed"],
        "delayed": totals["delayed"],
        "refused": totals["refused"],
    }
    return Column(tooltip % {**totals, "time": time}, counts)


def _time_label(moment: int, with_time: bool) -> str:
    return date_format(calendar.local(moment), "M j, H:i" if with_time else "M j")
