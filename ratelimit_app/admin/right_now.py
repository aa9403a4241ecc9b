"""The last 15 minutes, for an operator on call."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import NamedTuple

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from ..callers.subjects import network_subject
from ..callers.users import names_of
from ..policies.access import DENY
from ..runtime.limiter import limiter
from ..usage import calendar, recent
from ..usage.recent import Traffic
from .base import ReadOnlyAdmin
from .charts import Column, chart
from .notices import partial_log_notices, set_up_notices

_TOP = 10


class Ranking(NamedTuple):
    """One of the page's tables."""

    heading: str
    lines: list[dict[str, object]]
    are_networks: bool = False


class RightNowAdmin(ReadOnlyAdmin):
    """The page that shows who is busiest and who is being refused."""

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", "changelist", self.show)]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return request.user.has_perm("ratelimit_app.view_dailyusage")

    def show(self, request: HttpRequest) -> HttpResponse:
        if notice := self.without_log(request):
            return notice
        since = recent.first_minute()
        minutes, subjects = recent.by_minute(since), recent.by_subject(since)
        networks = recent.by_network(subjects)
        rankings = [
            Ranking(_("Busiest networks"), _ranked(networks, attrgetter("requests")), are_networks=True),
            Ranking(_("Busiest subjects"), _ranked(subjects, attrgetter("requests"))),
            Ranking(_("Most refused subjects"), _ranked(subjects, attrgetter("refused"))),
        ]
        notices = [*set_up_notices(), *partial_log_notices()]
        if len(subjects) == recent.MOST_SUBJECTS:
            notices.append(_("Only the %s busiest subjects are ranked and grouped.") % f"{len(subjects):,}")
        return self.page(
            request,
            "right_now.html",
            _("Right now"),
            notices=notices,
            allowed=sum(minute.allowed for minute in minutes.values()),
            refused=sum(minute.refused for minute in minutes.values()),
            chart=_by_minute(since, minutes) if minutes else None,
            rankings=rankings,
        )


def _ranked(by_subject: Mapping[str, Traffic], size: Callable[[Traffic], int]) -> list[dict[str, object]]:
    sizes = {subject: size(traffic) for subject, traffic in by_subject.items() if size(traffic)}
    top = sorted(sizes, key=lambda subject: sizes[subject], reverse=True)[:_TOP]
    names = names_of(top)
    return [
        {
            "subject": subject,
            "label": names.get(subject, subject.removeprefix("network:")),
            "traffic": by_subject[subject],
            "is_blocked": _is_blocked(subject),
        }
        for subject in top
    ]


def _is_blocked(subject: str) -> bool:
    catalog = limiter().catalog()
    own_entry = catalog.customers.access.action_for(network_subject(subject) or subject)
    return DENY in (own_entry, catalog.access_of(subject, None, catalog.network_of(subject)))


def _by_minute(since: int, minutes: Mapping[int, Traffic]) -> dict[str, object]:
    starts = range(since, since + recent.MINUTES * 60, 60)
    tooltip = _("%(time)s: %(passed)s allowed, %(refused)s refused")
    columns = []
    for start in starts:
        traffic = minutes.get(start, Traffic())
        counts = {"passed": traffic.allowed, "refused": traffic.refused}
        columns.append(Column(tooltip % {"time": f"{calendar.local(start):%H:%M}", **counts}, counts))
    return chart(columns, [f"{calendar.local(start):%H:%M}" for start in starts[::3]])
