"""The request log, read-only and quick however long it is."""

from functools import cached_property
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from .. import models
from ..lookup.subjects import reported_subject
from ..policies.discovery import all_rules
from ..runtime.limiter import limiter
from .base import NamesSubjects, ReadOnlyAdmin
from .notices import when

MOST_LISTED = 2000


class CappedPaginator(Paginator):
    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return rows.order_by().values("time")[:MOST_LISTED].count()


class PolicyFilter(admin.SimpleListFilter):
    """Django's own would scan the whole log for its choices."""

    title = _("policy")
    parameter_name = "policy"

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in sorted(all_rules(limiter().catalog().snapshot))[:100]]

    def has_output(self) -> bool:
        return True  # Otherwise Django would not apply it to a policy that is gone.

    def queryset(self, request: Any, queryset: Any) -> Any:
        return queryset.filter(policy=self.value()) if self.value() else queryset


@admin.register(models.RequestLog)
class RequestLogAdmin(NamesSubjects, ReadOnlyAdmin):
    list_display: Any = ["at", "who", "requests", "outcome", "policy", "endpoint", "answered", "tier"]
    fields = [*list_display, "view", "cost", "wait_ms", "store_failed"]
    list_filter = ["outcome", PolicyFilter, "store_failed"]
    search_fields = ["subject"]
    search_help_text = _("A username, an address or a subject. The newest 2,000 matching rows are listed.")
    ordering = ["-time"]
    sortable_by = ()
    paginator = CappedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        notice = self.without_log(request) if self.has_view_permission(request) else None
        return notice or super().changelist_view(request, *args, **kwargs)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        notice = self.without_log(request) if self.has_view_permission(request) else None
        return notice or super().changeform_view(request, *args, **kwargs)

    @admin.display(description=_("time"))
    def at(self, row: models.RequestLog) -> str:
        return when(row.time)

    @admin.display(description=_("endpoint"))
    def endpoint(self, row: models.RequestLog) -> str:
        return str(row) if row.method else row.view

    @admin.display(description=_("status"))
    def answered(self, row: models.RequestLog) -> int | None:
        return row.status or None  # A call from code has none.

    def get_search_results(self, request: Any, queryset: Any, search_term: str) -> Any:
        text = search_term.strip()
        return queryset.filter(subject=reported_subject(text)) if text else queryset, False
