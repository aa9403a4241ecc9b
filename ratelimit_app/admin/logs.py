"""The request log, read-only and quick however long it is."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.contrib import admin, messages
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..callers.users import names_of
from ..lookup.typed import UnknownSubject, one_subject
from ..models.usage import Outcome
from ..policies.discovery import all_rules
from ..runtime.limiter import limiter
from .base import NamesSubjects, ReadOnlyAdmin
from .notices import when

MOST_LISTED = 2000
_COLUMNS = ("at", "who", "amount", "outcome", "policy_name", "endpoint", "answered", "tier_name")

LogRows = QuerySet[models.RequestLog]


class CappedPaginator(Paginator):
    """A paginator that stops counting at MOST_LISTED rows."""

    object_list: LogRows

    @cached_property
    def count(self) -> int:
        return self.object_list.order_by().values("time")[:MOST_LISTED].count()


class PolicyFilter(admin.SimpleListFilter):
    """A filter by policy. Django's own would scan the whole log for its choices."""

    title = _("policy")
    parameter_name = "policy"

    def lookups(self, request: HttpRequest, model_admin: admin.ModelAdmin) -> list[tuple[str, str]]:
        rules = sorted(all_rules(limiter().catalog().snapshot).items())
        return [(rule.logged_as, name) for name, rule in rules[:100]]

    def has_output(self) -> bool:
        return True  # Otherwise Django would not apply it to a policy that is gone.

    def queryset(self, request: HttpRequest, queryset: LogRows) -> LogRows:
        return queryset.filter(policy=self.value()) if self.value() else queryset


class RequestLogAdmin(NamesSubjects, ReadOnlyAdmin):
    """The pages that list the request log and show one of its rows."""

    list_display = _COLUMNS
    fields = [*_COLUMNS, "view", "cost", "wait_ms", "store_failed"]
    list_filter = ["outcome", PolicyFilter, "store_failed"]
    search_fields = ["subject"]
    search_help_text = _("A username, an address or a subject. The newest 2,000 matching rows are listed.")
    ordering = ["-time"]
    sortable_by = ()
    paginator = CappedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, extra_context: object = None) -> HttpResponse:
        if self.has_view_permission(request) and (notice := self.without_log(request)):
            return notice
        return super().changelist_view(request, {"active_filters": list(_active_filters(request.GET))})

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if self.has_view_permission(request) and (notice := self.without_log(request)):
            return notice
        return super().changeform_view(request, *args, **kwargs)

    @admin.display(description=_("time"))
    def at(self, row: models.RequestLog) -> str:
        return when(row.time)

    @admin.display(description=_("requests"))
    def amount(self, row: models.RequestLog) -> int | str:
        return f"{row.cost:,} {row.unit}" if row.unit else row.requests

    @admin.display(description=_("policy"))
    def policy_name(self, row: models.RequestLog) -> str:
        return limiter().catalog().snapshot.saved.policy_records.to_shown(row.policy)

    @admin.display(description=_("tier"))
    def tier_name(self, row: models.RequestLog) -> str:
        return limiter().catalog().snapshot.saved.tier_records.to_shown(row.tier)

    @admin.display(description=_("endpoint"))
    def endpoint(self, row: models.RequestLog) -> str:
        return str(row)

    @admin.display(description=_("status"))
    def answered(self, row: models.RequestLog) -> int | None:
        return row.status or None  # A call from code has none.

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        is_too_long = lookup.endswith("__in") and any(len(item) > 18 for item in value.split(","))
        return not is_too_long and super().lookup_allowed(lookup, value, request)  # type: ignore[arg-type]

    def get_search_results(
        self, request: HttpRequest, queryset: LogRows, search_term: str
    ) -> tuple[LogRows, bool]:
        if not search_term.strip():
            return queryset, False
        try:
            return queryset.filter(subject=one_subject(search_term, must_be_known=True)), False
        except UnknownSubject as error:
            self.message_user(request, str(error), messages.WARNING)
            return queryset.none(), False


def _active_filters(query: QueryDict) -> Iterator[tuple[str, str]]:
    """Those that a link from a report has set, which the side panel does not show. Each with a way out."""
    saved = limiter().catalog().snapshot.saved
    in_words: dict[str, Callable[[str], str]] = {
        "time__gte": lambda value: gettext("From %s") % when(int(value)),
        "time__lt": lambda value: gettext("Before %s") % when(int(value)),
        "subject": lambda value: gettext("Subject: %s") % names_of([value]).get(value, value),
        "policy": lambda value: gettext("Policy: %s") % saved.policy_records.to_shown(value),
        "tier": lambda value: gettext("Tier: %s") % saved.tier_records.to_shown(value),
        "route": lambda value: gettext("Endpoint: %s") % value,
        "outcome__in": lambda value: ", ".join(str(Outcome(int(code)).label) for code in value.split(",")),
        "lead__gte": lambda value: gettext("One row for each request"),
    }
    for name, describe in in_words.items():
        if value := query.get(name):
            without = query.copy()
            del without[name]
            with suppress(ValueError, OverflowError, OSError):  # Django says that the filter is wrong.
                yield describe(value), f"?{without.urlencode()}"
