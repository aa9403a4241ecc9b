"""The usage dashboard and its CSV download."""

import re
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async
from django import forms
from django.core.exceptions import ValidationError
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponseBadRequest, StreamingHttpResponse
from django.utils.formats import date_format
from django.utils.functional import Promise
from django.utils.text import slugify
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..callers.users import names_of, with_names
from ..core.costs import REQUESTS
from ..core.rates import DAY
from ..lookup.filters import UnknownName, choices, known_name
from ..lookup.typed import UnknownSubject, one_subject
from ..usage import calendar
from ..usage.reports import COLUMNS, GROUPINGS, Report, as_csv
from .base import ReadOnlyAdmin
from .charts import chart
from .notices import set_up_notices, usage_notices
from .panels import LABELS, Panels
from .policy_forms import error_text

MAX_DAYS = 800


class NameField(forms.CharField):
    """A menu of what exists today. A link may also name what is gone but has usage."""

    def __init__(self, by: str, label: str | Promise) -> None:
        super().__init__(required=False, widget=forms.Select)
        self.label = label  # type: ignore[assignment]
        self._by = by

    def offer(self, given: str) -> str:
        """Fills the menu, and returns the entry to select."""
        with suppress(UnknownName):
            given = given and known_name(self._by, given)
        names = dict.fromkeys([*choices(self._by), given])
        everything = [] if self._by == "unit" else [("", _("All"))]
        self.widget.choices = [*everything, *((name, name) for name in names if name)]
        return given

    def clean(self, value: object) -> str:
        try:
            return (text := super().clean(value)) and known_name(self._by, text)
        except UnknownName as error:
            raise ValidationError(str(error)) from None


class FilterForm(forms.Form):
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
        try:
            return self.cleaned_data["subject"] and one_subject(
                self.cleaned_data["subject"], must_be_known=True
            )
        except UnknownSubject as error:
            raise ValidationError(gettext("No such customer.") + f" {error}") from None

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
        return Report(since=since, until=until, **data | {"unit": data.get("unit") or REQUESTS})

    def query(self) -> dict[str, object]:
        """For links. They hold the subject, never an API key that was typed for it."""
        return self.cleaned_data if self.is_valid() else {**self.data, "subject": ""}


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
        context = (
            self.figures(form.report(), form.query(), "ranked" in request.GET) if form.is_valid() else {}
        )
        ranges = [
            (label, self.url("dailyusage_changelist", **form.query() | {"since": since, "last": last}))
            for label, since, last in _ranges(calendar.local(calendar.now()).date())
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
            "log_url": self.url("requestlog_changelist", **report.log_filters()),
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
        asked = form.cleaned_data
        customer = names_of([asked["subject"]]).get(asked["subject"], asked["subject"])
        about = "".join(
            f"{slugify(re.sub('[:.@/|]', '-', part))[:60]}-"
            for part in (customer, asked["policy"], asked.get("unit"))
            if part
        )
        name = f"usage-{about}by-{by}-{asked['since']}-to-{asked['last']}.csv"
        return StreamingHttpResponse(
            _in_thread(chunks) if isinstance(request, ASGIRequest) else chunks,
            content_type="text/csv; charset=utf-8",
            headers={"Content-Disposition": f'attachment; filename="{name}"'},
        )


def _ranges(today: date) -> list[tuple[str | Promise, date, date]]:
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
