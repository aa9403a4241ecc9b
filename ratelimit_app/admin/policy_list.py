"""The policy list, the limits declared in code, and the table of who gets what."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..checks import undefined_policies
from ..core.limits import Limit
from ..core.policy import ANONYMOUS
from ..policies import storage
from ..policies.declared import starting_point
from ..policies.descriptions import in_words
from ..policies.discovery import all_declarations, all_rules
from ..policies.request_rules import RequestRule
from ..runtime.limiter import limiter
from .base import BaseAdmin
from .notices import set_up_notices


class Declared(NamedTuple):
    """A row in the table of limits that are declared in code."""

    name: str
    limits: str
    saved_id: int | None  # Of the saved policy that takes its place.


class PolicyList(BaseAdmin):
    """The part of the policies' admin that only shows them."""

    list_display = ["name", "shown_mode", "covers", "counted_by", "limit_summary"]
    search_fields = ["name"]

    @admin.display(description=_("Mode"), ordering="mode")
    def shown_mode(self, row: models.Policy) -> str:
        is_on_trial = row.name in limiter().catalog().snapshot.rules.trials
        return gettext("%s, with a trial") % row.get_mode_display() if is_on_trial else row.get_mode_display()

    @admin.display(description=_("Covers"))
    def covers(self, row: models.Policy) -> str:
        if not (rule := limiter().catalog().snapshot.rules.get(row.name)):
            return ""
        places = ", ".join([*rule.policy.paths, *rule.policy.views]) or gettext("where code names it")
        return " ".join([*rule.policy.methods, places])

    @admin.display(description=_("Counted by"))
    def counted_by(self, row: models.Policy) -> str:
        if not (rule := limiter().catalog().snapshot.rules.get(row.name)):
            return ""
        if rule.policy.key:
            return " + ".join(rule.policy.key)
        is_on_a_decorator = any(row.name in declaration.names for declaration in all_declarations())
        return gettext("the decorator's key") if is_on_a_decorator else "user_or_ip"

    @admin.display(description=_("Limits"))
    def limit_summary(self, row: models.Policy) -> str:
        rule = limiter().catalog().snapshot.rules.get(row.name)
        limits = rule.policy.limits if rule else ()
        lines = ((f"{limit.tier}: " if limit.tier else "", in_words(limit)) for limit in limits)
        return format_html_join("", "<div><b>{}</b>{}</div>", lines)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[models.Policy], search_term: str
    ) -> tuple[QuerySet[models.Policy], bool]:
        text = "".join(filter(str.isprintable, search_term)).strip().lower()
        return queryset.alias(lowered=Lower("name")).filter(lowered__contains=text), False

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        context = self._list_context() if self.has_view_permission(request) else {}
        return super().changelist_view(request, context | (extra_context or {}))

    def _list_context(self) -> dict[str, object]:
        saved_ids = dict(models.Policy.objects.values_list("name", "id"))
        _document, faults = storage.load()
        trials = limiter().catalog().snapshot.rules.trials
        declared = _declared_in_code(saved_ids)
        invalid = gettext("Invalid: “%s” is enforced strictly, as listed here. Open it to see why.")
        return {
            "notices": [*set_up_notices(), *(invalid % name for name in faults)],
            "undefined": undefined_policies(),
            "declared": declared,
            "on_trial": trials,
            "is_empty": not saved_ids,
        }

    def matrix(self, request: HttpRequest) -> HttpResponse:
        snapshot = limiter().catalog().snapshot
        tiers = [ANONYMOUS, *snapshot.document.tiers]
        if not snapshot.default_tier:
            tiers.append("")  # Signed in, with no tier.
        page = Paginator(sorted(all_rules(snapshot).items()), 100).get_page(request.GET.get("p"))
        rows = [(rule.policy, snapshot.policy_ids.get(name), _cells(rule, tiers)) for name, rule in page]
        title = _("Who gets what")
        return self.page(
            request, "matrix.html", title, tiers=tiers, default=snapshot.default_tier, rows=rows, page=page
        )


def _declared_in_code(saved_ids: Mapping[str, int]) -> list[Declared]:
    by_name = {}
    for declaration in all_declarations():
        name = declaration.name_apart
        if declaration.needs_saved_policy or not (default := starting_point(name)):
            continue
        if declaration.has_limit:
            limits = "; ".join(_limits_in_words(RequestRule(default), ""))
        else:
            limits = gettext("Set by a function")
        saved_id = saved_ids.get(name) or saved_ids.get(declaration.name) or saved_ids.get(declaration.group)
        by_name[name] = Declared(name, limits, saved_id)
    return sorted(by_name.values())


def _limits_in_words(rule: RequestRule, tier: str) -> list[str]:
    return [in_words(limit) for limit in rule.limits(tier) or [Limit()]]


def _cells(rule: RequestRule, tiers: list[str]) -> list[tuple[bool, list[str]]]:
    """For each tier: whether the limits are its own, and what they are."""
    return [(tier in rule.tiers, _limits_in_words(rule, tier)) for tier in tiers]
