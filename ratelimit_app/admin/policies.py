"""The policy list and form, and the table of who gets what."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from django.contrib import admin, messages
from django.core.paginator import Paginator
from django.http import JsonResponse
from django.urls import reverse
from django.utils.html import format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..checks import undefined_policies
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import ANONYMOUS, Policy
from ..lookup.patterns import unmatched_patterns
from ..policies import storage
from ..policies.declared import declared_policies
from ..policies.descriptions import in_words
from ..policies.discovery import all_declarations, all_rules
from ..policies.document import Document
from ..policies.request_rules import RequestRule
from ..runtime.limiter import limiter
from ..simulation.simulator import MAX_CAP, MAX_REQUESTS
from .base import BaseAdmin
from .notices import set_up_notices
from .policy_forms import BY_ADDRESS, LimitForm, LimitFormSet, PolicyForm, error_text, typed_limits
from .preview import preview


def _starting_point(request: Any) -> Policy | None:
    """What the add form opens with: a decorator's limits, or the starter."""
    if request.method != "GET":
        return None  # A row that equals its initial value would not be saved.
    if "starter" in request.GET:
        exclude = (
            f"{reverse('admin:index').removeprefix(request.META.get('SCRIPT_NAME', ''))}*",
            "/static/*",
        )
        return Policy(
            name="site", paths=("/*",), exclude=exclude, key=("user_or_ip",), limits=(Limit.parse("120/min"),)
        )
    all_declarations()
    return declared_policies().get(request.GET.get("name"))


class LimitInline(admin.TabularInline):
    model = models.Limit
    form = LimitForm
    formset = LimitFormSet
    fields = ["tier", "rate", "algorithm", "burst", "in_flight", "words"]
    readonly_fields = ["words"]

    @admin.display(description=_("In words"))
    def words(self, row: models.Limit) -> str:
        try:
            return in_words(Limit.parse(row.rate, row.algorithm, row.burst, row.in_flight)) if row.pk else ""
        except InvalidPolicy:
            return ""

    def get_extra(self, request: Any, obj: Any = None, **kwargs: Any) -> int:
        return 0 if obj else len(start.limits) if (start := _starting_point(request)) else 1

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        models.Tier.objects.get_or_create(name=ANONYMOUS)
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def formfield_for_dbfield(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        field: Any = super().formfield_for_dbfield(db_field, request, **kwargs)
        field.widget = getattr(field.widget, "widget", field.widget)  # No add and edit icons on every row.
        return field

    def has_view_permission(self, request: Any, obj: Any = None) -> bool:
        return True  # Limits are part of their policy, whose page has checked.

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        return request.user.has_perm(f"ratelimit_app.{'change' if obj else 'add'}_policy")

    has_add_permission = has_delete_permission = has_change_permission


@admin.register(models.Policy)
class PolicyAdmin(BaseAdmin):
    form = PolicyForm
    inlines = [LimitInline]
    list_display = ["name", "mode", "covers", "counted_by", "limit_summary"]
    list_filter = ["mode"]
    save_as = True  # To try edited limits as a shadow copy.
    search_fields = ["name"]
    fieldsets = [
        (None, {"fields": ["name", "mode"]}),
        (_("Which requests"), {"fields": ["paths", "views", "exclude", "methods"]}),
        (_("Who is counted"), {"fields": ["key", "by_address"]}),
        (
            _("Charging and outages"),
            {"fields": ["cost", "costs", "count", "penalty", "on_store_failure"], "classes": ["collapse"]},
        ),
    ]

    def get_urls(self) -> list[Any]:
        return [
            self.route("by-tier/", "matrix", self.matrix),
            self.route("read-back/", "read_back", self.read_back, self.may_edit),
            self.route("preview/", "preview", self.preview, self.may_preview),
            *super().get_urls(),
        ]

    def may_preview(self, request: Any) -> bool:
        return self.may_edit(request) and request.user.has_perm("ratelimit_app.view_dailyusage")

    def get_fieldsets(self, request: Any, obj: Any = None) -> Any:
        if self.has_add_permission(request) and (obj is None or self.has_change_permission(request)):
            return self.fieldsets
        return [
            (title, {**part, "fields": [f for f in part["fields"] if f != "by_address"]})
            for title, part in self.fieldsets
        ]

    @admin.display(description=_("Covers"))
    def covers(self, row: models.Policy) -> str:
        if not (rule := limiter().catalog().snapshot.rules.get(row.name)):
            return ""
        places = ", ".join([*rule.policy.paths, *rule.policy.views]) or gettext("where code names it")
        return " ".join([*rule.policy.methods, places])

    @admin.display(description=_("Counted by"))
    def counted_by(self, row: models.Policy) -> str:
        rule = limiter().catalog().snapshot.rules.get(row.name)
        return (" + ".join(rule.policy.key) or gettext("the decorator's key, or user_or_ip")) if rule else ""

    @admin.display(description=_("Limits"))
    def limit_summary(self, row: models.Policy) -> str:
        rule = limiter().catalog().snapshot.rules.get(row.name)
        if rule is None:
            return gettext("Invalid: open it to see why")
        lines = ((f"{limit.tier}: " if limit.tier else "", in_words(limit)) for limit in rule.policy.limits)
        return format_html_join("", "<div><b>{}</b>{}</div>", lines)

    def changelist_view(self, request: Any, extra_context: Any = None) -> Any:
        context = self._list_context() if self.has_view_permission(request) else {}
        return super().changelist_view(request, context | (extra_context or {}))

    def _list_context(self) -> dict[str, Any]:
        saved = dict(models.Policy.objects.values_list("name", "id"))
        groups = {one.name: one.group for one in all_declarations() if not one.needs_saved_policy}
        defaults, declared = declared_policies(), []
        for name, group in sorted(groups.items()):
            limits = RequestRule(defaults[name]).limits("") if name in defaults else None
            words = (
                gettext("Set by a function")
                if limits is None
                else "; ".join(map(in_words, limits or [Limit()]))
            )
            declared.append((name, words, saved.get(name) or saved.get(group)))
        return {
            "notices": list(set_up_notices()),
            "undefined": undefined_policies(),
            "declared": declared,
            "is_empty": not saved,
        }

    def get_changeform_initial_data(self, request: Any) -> dict[str, Any]:
        start = _starting_point(request)
        return {"name": start.name, **start.settings()} if start else {"name": request.GET.get("name", "")}

    def get_formset_kwargs(self, request: Any, obj: Any, inline: Any, prefix: str) -> dict[str, Any]:
        start = None if obj.pk else _starting_point(request)
        initial = {"initial": [limit.fields() for limit in start.limits]} if start else {}
        return super().get_formset_kwargs(request, obj, inline, prefix) | initial

    def render_change_form(
        self,
        request: Any,
        context: Any,
        add: bool = False,
        change: bool = False,
        form_url: str = "",
        obj: Any = None,
    ) -> Any:
        if obj and request.method == "GET":
            saved, faults = storage.load(name=obj.name)
            context["notices"] = [f"{fault.field}: {fault.message(gettext)}" for fault in faults.values()]
            for policy in saved.policies.values():
                context["notices"] = self._warnings(policy)
                context["simulations"] = list(self._simulations(policy))[:4]
        context["may_preview"] = self.may_preview(request)
        return super().render_change_form(request, context, add, change, form_url, obj)

    def _simulations(self, policy: Policy) -> Iterator[tuple[str, str]]:
        """Links for the limits that are small enough to simulate."""
        cap = next(
            (limit.in_flight for limit in policy.limits if 0 < (limit.in_flight or 0) <= MAX_CAP), None
        )
        for limit in policy.limits:
            if limit.rate and limit.rate.amount:
                query = {"rate": limit.rate.text, "burst": limit.burst, "in_flight": cap}
                query["seconds"] = 4 * limit.rate.period.seconds if limit.rate.amount > 500 else None
                if limit.rate.amount * 4 <= MAX_REQUESTS:
                    yield limit.rate.text, self.url("simulation_changelist", **query)

    def _warnings(self, policy: Policy) -> list[str]:
        return [
            gettext("“%s” matches no route of this project.") % pattern
            for _name, pattern in unmatched_patterns([policy])
        ]

    def save_related(self, request: Any, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if (limit := form.cleaned_data.get("by_address")) and self.has_add_permission(request):
            twin = replace(form.policy, name=form.policy.name + BY_ADDRESS, key=("ip",), limits=(limit,))
            storage.save(Document(policies={twin.name: twin}))
            self.log_addition(request, models.Policy.objects.get(name=twin.name), [{"added": {}}])
            self.message_user(request, gettext("The policy %s was added too.") % twin.name)
        if "_continue" not in request.POST:  # The form shows them itself.
            for warning in self._warnings(form.policy):
                self.message_user(request, warning, messages.WARNING)

    def matrix(self, request: Any) -> Any:
        snapshot = limiter().catalog().snapshot
        tiers = [ANONYMOUS, *snapshot.document.tiers, *([] if snapshot.default_tier else [""])]
        page = Paginator(sorted(all_rules(snapshot).items()), 100).get_page(request.GET.get("p"))
        rows = [
            (
                rule.policy,
                snapshot.policy_ids.get(name),
                [
                    (tier in rule.tiers, [in_words(limit) for limit in rule.limits(tier) or [Limit()]])
                    for tier in tiers
                ],
            )
            for name, rule in page
        ]
        return self.page(
            request,
            "matrix.html",
            _("Who gets what"),
            tiers=tiers,
            default=snapshot.default_tier,
            rows=rows,
            page=page,
        )

    def read_back(self, request: Any) -> JsonResponse:
        """Each row of limits in words, as it is typed."""
        typed = typed_limits(request.POST)
        limits = {prefix: row.limit for prefix, row in typed.items() if row.is_valid() and row.limit}
        words = {
            prefix: in_words(limits[prefix]) if prefix in limits else error_text(row)
            for prefix, row in typed.items()
        }
        return JsonResponse(
            {f"#{prefix} .field-words p": text for prefix, text in words.items() if "__" not in prefix}
        )

    def preview(self, request: Any) -> Any:
        saved = self.get_object(request, request.GET.get("id", ""))
        recorded_name = saved.name if saved else request.POST.get("name", "").strip()
        form, rows = PolicyForm(request.POST, instance=saved), typed_limits(request.POST).values()
        context: dict[str, Any] = {"error": " ".join(filter(None, map(error_text, [form, *rows])))}
        if form.policy and not context["error"]:
            try:
                context = preview(
                    recorded_name, replace(form.policy, limits=tuple(row.limit for row in rows if row.limit))
                )
            except InvalidPolicy as fault:
                context = {"error": fault.message(gettext)}
        return self.page(request, "preview.html", _("Preview"), **context)
