"""The policy form."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.options import InlineModelAdmin
from django.db.models import Field, ForeignKey, Model
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import URLPattern, reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import ANONYMOUS, Policy
from ..lookup import consequences
from ..lookup.patterns import doubts
from ..models.policies import LIMIT_FIELDS
from ..policies import storage
from ..policies.declared import starting_point
from ..policies.descriptions import in_words
from ..policies.discovery import all_declarations
from ..policies.rows import rows
from ..policies.states import differences, in_text, policy_states, state_of, tier_names
from ..policies.writes import put_policy
from ..runtime.limiter import limiter
from ..simulation.simulator import MAX_CAP, MAX_REQUESTS
from .base import in_forms_words
from .editing import Values
from .history import HasHistory
from .policy_forms import LimitForm, LimitFormSet, PolicyForm, as_new_rows, error_text, typed_limits
from .policy_list import PolicyList
from .preview import preview
from .theme import TabularInline
from .trials import TrialActions, current_policy, why_not_tried

_LISTS = ("paths", "views", "exclude", "methods", "key", "cost", "costs", "count")


def _opens_with(request: HttpRequest) -> Policy | None:
    """What the add form opens with: a decorator's limits, or the starter."""
    if request.method != "GET":
        return None
    if "starter" in request.GET:
        site = request.resolver_match.namespace if request.resolver_match else None
        own_pages = reverse("admin:index", current_app=site).removeprefix(request.META.get("SCRIPT_NAME", ""))
        limits = (Limit.parse("120/min"),)
        return Policy(
            name="site",
            paths=("/*",),
            exclude=(f"{own_pages}*", "/static/*"),
            key=("user_or_ip",),
            limits=limits,
        )
    all_declarations()
    return starting_point(request.GET.get("name", ""))


def _key_in_url(request: HttpRequest) -> str:
    """The policy whose page this is. Under "Save as new", Django passes the hooks the copy instead."""
    return request.resolver_match.kwargs.get("object_id", "") if request.resolver_match else ""


def _saved_policy(key: object) -> Policy | None:
    saved, _faults = storage.load(id=key)
    return next(iter(saved.policies.values()), None)


def _warnings_about(policy: Policy) -> list[str]:
    return [sentence for _name, sentence in doubts([policy])]


def _as_text(name: str) -> Callable[[models.Policy], str]:
    """For those who may only view: Django would show the JSON."""

    @admin.display(description=models.Policy._meta.get_field(name).verbose_name)  # type: ignore[union-attr]
    def show(row: models.Policy) -> str:
        value = row.unit_costs if name == "cost" and row.unit_costs else getattr(row, name)
        return in_text({name: value}, {})[name] or "-"

    show.__name__ = name
    return show


class LimitInline(TabularInline):
    """The table of limits on a policy's form."""

    model = models.Limit
    form = LimitForm
    formset = LimitFormSet
    fields = ["tier", "rate", "algorithm", "burst", "in_flight", "unit", "overage", "description"]
    readonly_fields = ["description"]

    @admin.display(description=_("In words"))
    def description(self, row: models.Limit) -> str:
        try:
            return in_words(Limit.parse(**{name: getattr(row, name) for name in LIMIT_FIELDS}))
        except InvalidPolicy:
            return ""

    def get_extra(self, request: HttpRequest, obj: Model | None = None, **kwargs: Any) -> int:
        if obj:
            return 0
        start = _opens_with(request)
        return len(start.limits) if start else 1

    def formfield_for_foreignkey(
        self, db_field: ForeignKey, request: HttpRequest, **kwargs: Any
    ) -> forms.ModelChoiceField | None:
        models.Tier.objects.get_or_create(name=ANONYMOUS)
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def formfield_for_dbfield(
        self, db_field: Field, request: HttpRequest, **kwargs: Any
    ) -> forms.Field | None:
        field = super().formfield_for_dbfield(db_field, request, **kwargs)
        if field:
            # Unwrapped, so that there are no add and edit icons on every row.
            field.widget = getattr(field.widget, "widget", field.widget)
        return field

    def has_view_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return True  # Limits are part of their policy, whose page has checked.

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return request.user.has_perm(f"ratelimit_app.{'change' if obj else 'add'}_policy")

    has_add_permission = has_delete_permission = has_change_permission


class PolicyAdmin(PolicyList, TrialActions, HasHistory[PolicyForm]):
    """The pages that add, change and delete a policy."""

    form = PolicyForm
    inlines = [LimitInline]
    save_as = True
    fieldsets = [
        (None, {"fields": ["name", "mode"]}),
        (_("Which requests"), {"fields": ["paths", "views", "exclude", "methods"]}),
        (_("Who is counted"), {"fields": ["key", "by_address"]}),
        (
            _("Charging and outages"),
            {"fields": ["cost", "costs", "count", "penalty", "on_store_failure"], "classes": ["collapse"]},
        ),
    ]
    _read_only = {name: _as_text(name) for name in _LISTS}

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("by-tier/", "matrix", self.matrix),
            self.route("read-back/", "read_back", self.read_back, self.may_edit),
            self.route("preview/", "preview", self.preview, self.may_preview),
            self.route("end-trial/", "end_trial", self.end_trial, self.may_edit),
            *super().get_urls(),
        ]

    def may_preview(self, request: HttpRequest) -> bool:
        return self.may_edit(request) and request.user.has_perm("ratelimit_app.view_dailyusage")

    def get_readonly_fields(self, request: HttpRequest, obj: Model | None = None) -> Any:
        return list(self._read_only.values()) if obj and not self.has_change_permission(request) else []

    def get_fieldsets(self, request: HttpRequest, obj: Model | None = None) -> Any:
        may_change = obj is None or self.has_change_permission(request)
        shown: dict[str, object] = {} if may_change else dict(self._read_only)
        hidden = () if may_change and self.has_add_permission(request) else ("by_address",)
        fieldsets = []
        for title, options in self.fieldsets:
            fields = [shown.get(str(name), name) for name in options["fields"] if name not in hidden]
            fieldsets.append((title, {**options, "fields": fields}))
        return fieldsets

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        start = _opens_with(request)
        return {"name": start.name, **start.settings()} if start else {"name": request.GET.get("name", "")}

    def get_formset_kwargs(
        self, request: HttpRequest, obj: models.Policy, inline: InlineModelAdmin, prefix: str
    ) -> dict[str, Any]:
        arguments = super().get_formset_kwargs(request, obj, inline, prefix)
        if request.method == "POST":
            return arguments | {"data": as_new_rows(request.POST), "queryset": models.Limit.objects.none()}
        if not obj.pk and (start := _opens_with(request)):
            return arguments | {"initial": [limit.fields() for limit in start.limits]}
        return arguments

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        key = _key_in_url(request)
        row = self.get_object(request, key) if key else None
        name = row.name if row else request.GET.get("name", "").replace("\0", "")
        if row and request.method == "GET":
            saved, faults = storage.load(name=name)
            context["notices"] = [f"{fault.field}: {in_forms_words(fault)}" for fault in faults.values()]
            for policy in saved.policies.values():
                context["notices"] += _warnings_about(policy)
                context["simulations"] = list(self._simulations(policy))[:4]
        context["may_preview"] = self.may_preview(request)
        context["may_try"] = "_saveasnew" not in request.POST and current_policy(name) is not None
        context["trial"] = self.trial_card(request, name)
        if row and self.has_add_permission(request) and request.user.has_perm("ratelimit_app.add_override"):
            context["overrides"] = row.overrides.count()
            context["copies_overrides"] = request.method != "POST" or "_copy_overrides" in request.POST
        return super().render_change_form(request, context, *args, **kwargs)

    def _simulations(self, policy: Policy) -> Iterator[tuple[str, str]]:
        """Links for the limits that are small enough to simulate, each with its own tier's cap."""
        caps = {
            limit.tier: limit.in_flight for limit in policy.limits if 0 < (limit.in_flight or 0) <= MAX_CAP
        }
        for limit in policy.limits:
            if not limit.rate or (limit.burst or 0) > MAX_REQUESTS:
                continue
            if 0 < limit.rate.amount * 2 <= MAX_REQUESTS:
                query = {"rate": limit.rate.text, "burst": limit.burst, "in_flight": caps.get(limit.tier)}
                yield limit.rate.text, self.url("simulation_changelist", **query)

    def saved_values(self, request: HttpRequest, key: object) -> Values | None:
        row = self.get_object(request, str(key))
        return in_text(policy_states(id=row.pk).get(row.pk), tier_names()) if row else None

    def typed_values(self, form: PolicyForm) -> Values:
        state = state_of(form.policy, tier_names()) if form.policy else None
        return in_text(state, tier_names())

    def review(self, request: HttpRequest, form: PolicyForm, key: object) -> None:
        form.before = _saved_policy(key) if key else None
        super().review(request, form, key)
        if "_trial" not in request.POST or not form.policy or form.errors:
            return
        if reason := why_not_tried(form.policy, form.before or current_policy(form.policy.name)):
            form.add_error(None, reason)

    def consequences(self, request: HttpRequest, form: PolicyForm) -> Sequence[str]:
        if not form.policy or "_trial" in request.POST:
            return ()
        return consequences.of_policy(form.before, form.policy)

    def consequences_of_deleting(self, row: Model) -> Sequence[str]:
        policy = _saved_policy(row.pk)
        return consequences.of_policy(policy, None) if policy else []

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        with self.editing(request):
            if "_trial" in request.POST and (policy := self._typed_for_trial(request, object_id)):
                return self.begin_trial(request, policy)
            return super().changeform_view(request, object_id, *args, **kwargs)

    def _typed_for_trial(self, request: HttpRequest, object_id: str | None) -> Policy | None:
        """None if the form is invalid or not permitted, which Django's own view then reports."""
        row = self.get_object(request, object_id) if object_id else None
        if object_id and not row:
            return None
        may_try = self.has_change_permission(request) if row else self.has_add_permission(request)
        if not may_try:
            return None
        form_class = self.get_form(request, row, change=bool(row))
        form = form_class(request.POST, instance=row)
        return form.policy if isinstance(form, PolicyForm) and form.is_valid() else None

    def save_model(self, request: HttpRequest, obj: models.Policy, form: PolicyForm, change: bool) -> None:
        obj.pk = put_policy(form.valid_policy(), obj.pk)

    def save_related(self, request: HttpRequest, form: PolicyForm, formsets: object, change: bool) -> None:
        policy = form.valid_policy()
        if (limit := form.cleaned_data.get("by_address")) and self.has_add_permission(request):
            twin = replace(policy, name=policy.name + consequences.BY_ADDRESS, key=("ip",), limits=(limit,))
            twin_key = put_policy(twin, None)
            self.log_addition(request, rows(models.Policy).get(id=twin_key), [{"added": {}}])
            self.message_user(request, gettext("The policy %s was added too.") % twin.name)
        if "_saveasnew" in request.POST and "_copy_overrides" in request.POST:
            self._copy_overrides(request, form.instance)
        # The form shows the warnings itself.
        returns_to_form = "_continue" in request.POST or "_saveasnew" in request.POST
        if not returns_to_form:
            for warning in _warnings_about(policy):
                self.message_user(request, warning, messages.WARNING)

    def _copy_overrides(self, request: HttpRequest, new: models.Policy) -> None:
        original = self.get_object(request, _key_in_url(request))
        if original and request.user.has_perm("ratelimit_app.add_override"):
            copies = list(original.overrides.order_by("id"))
            for override in copies:
                override.pk, override.policy_id = None, new.pk
            rows(models.Override).bulk_create(copies, batch_size=500)
            limiter().source.announce(override.subject for override in copies)

    def construct_change_message(
        self, request: HttpRequest, form: Any, formsets: object, add: bool = False
    ) -> list[dict[str, dict[str, list[str]]]]:
        if add:
            return [{"added": {}}]
        before = in_text(state_of(form.before, tier_names()), tier_names())
        changed = [name for name, _old, _new in differences(before, self.typed_values(form))]
        return [{"changed": {"fields": changed}}] if changed else []

    def read_back(self, request: HttpRequest) -> JsonResponse:
        """Each row of limits in words, as it is typed."""
        text_by_selector = {}
        for prefix, row in typed_limits(request.POST).items():
            selector = f"tr:has(#id_{prefix}-rate) .field-description :is(p, .readonly)"
            text_by_selector[selector] = (
                in_words(row.limit) if row.is_valid() and row.limit else error_text(row)
            )
        return JsonResponse(text_by_selector)

    def preview(self, request: HttpRequest) -> HttpResponse:
        saved = self.get_object(request, request.GET.get("id", ""))
        name = saved.name if saved else request.POST.get("name", "").strip()
        form = PolicyForm(request.POST, instance=saved)
        formset_class = LimitInline(self.model, self.admin_site).get_formset(request, saved)
        formset = formset_class(as_new_rows(request.POST), prefix="limits")
        errors = [*map(error_text, [form, *formset.forms]), *map(str, formset.non_form_errors())]
        if not form.policy or any(errors):
            return self.page(request, "preview.html", _("Preview"), error=" ".join(filter(None, errors)))
        return self.page(request, "preview.html", _("Preview"), **preview(name, form.policy))
