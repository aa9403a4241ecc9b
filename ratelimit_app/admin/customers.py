"""Tier assignments, overrides, and allow and deny entries."""

from collections.abc import Sequence
from datetime import datetime
from ipaddress import ip_network
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import ForeignKey, Q, QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..callers.keys import can_count, gives
from ..callers.subjects import ADDRESSES, NETWORK, network_subject
from ..callers.users import subjects_with_name
from ..core.addresses import parse_address
from ..core.costs import REQUESTS
from ..core.limits import Limit
from ..core.policy import ANONYMOUS
from ..lookup import quotas
from ..lookup.subjects import tier_and_reason
from ..lookup.typed import has_known_kind, is_known, subjects_named
from ..models.customers import Expiring
from ..models.policies import LIMIT_FIELDS
from ..policies.access import DENY
from ..policies.customers import override_limit, unexpired
from ..policies.descriptions import in_words
from ..runtime.limiter import limiter
from .base import NamesSubjects, SubjectRow, add_subject_name
from .blocking import why_not_blocked
from .editing import EditingAdmin, ReviewedForm
from .notices import when
from .policy_forms import LimitFieldsForm, error_text
from .widgets import SubjectField, UntilField


class ExpiringForm(ReviewedForm):
    """A row that has ended gives way to a new one for the same subject."""

    until = UntilField()
    unique_by: tuple[tuple[str, ...], ...] = (("subject",),)

    def clean_until(self) -> datetime | None:
        until = self.cleaned_data["until"]
        if until and not 1970 < until.year < 9999:
            raise ValidationError(_("For no end, leave it empty."))
        if not unexpired(until) and ("until" in self.changed_data or not self.instance.pk):
            raise ValidationError(_("That is in the past, so this would do nothing."))
        return until

    def clean(self) -> None:
        super().clean()  # Without it, Django skips the uniqueness checks.
        if not self.instance.pk:
            self._take_over_ended_row()

    def _take_over_ended_row(self) -> None:
        for fields in self.unique_by:
            typed = {name: self.cleaned_data.get(name) for name in fields}
            if not all(typed.values()):
                continue
            existing = type(self.instance).objects.filter(**typed).first()
            if existing and not unexpired(existing.until):
                self.instance = existing


class CustomerAdmin(NamesSubjects, EditingAdmin[ReviewedForm]):
    """An admin for rows that are about one subject and can end."""

    search_fields = ["subject"]
    search_help_text = _("Part of a name or a subject, an address, or an API key.")
    show_full_result_count = False

    @admin.display(description=_("until"), ordering="until")
    def ends(self, row: Expiring) -> str | None:
        if row.until is None:
            return None
        moment = when(int(row.until.timestamp()))
        if unexpired(row.until):
            return moment
        return format_html('<s>{}</s> <span class="rl-tag">{}</span>', moment, _("ended"))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Expiring], search_term: str
    ) -> tuple[QuerySet[Expiring], bool]:
        if not (text := "".join(filter(str.isprintable, search_term)).strip()):
            return queryset, False
        subjects = [*subjects_named(text), *subjects_with_name(text), *_networks_holding(text)]
        wanted = Q(subject__in=subjects) | Q(lowered__contains=text.lower())
        if self.model is models.TierAssignment:
            wanted |= Q(group__name__icontains=text)
        else:
            wanted |= Q(note__icontains=text)
        return queryset.alias(lowered=Lower("subject")).filter(wanted), False

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if (row := context["original"]) and not unexpired(row.until):
            context["notices"] = [gettext("This has ended, and does nothing unless you give it a new end.")]
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: SubjectRow, form: ReviewedForm, change: bool) -> None:
        if obj.subject and _is_unheard_of(obj.subject):
            message = gettext(
                "Nothing has been counted as “%s”. This applies only if your code passes that subject."
            )
            self.message_user(request, message % obj.subject, messages.WARNING)
        add_subject_name(obj)
        super().save_model(request, obj, form, change)


def _is_unheard_of(subject: str) -> bool:
    return not (subject.startswith(NETWORK) or has_known_kind(subject) or is_known(subject))


def _networks_holding(text: str) -> list[str]:
    if not (subject := network_subject(text)):
        return []
    network = ip_network(subject.removeprefix(NETWORK))
    return [f"{NETWORK}{network.supernet(new_prefix=size)}" for size in range(network.prefixlen + 1)]


class AssignmentForm(ExpiringForm):
    """Puts a subject or a group in a tier."""

    subject = SubjectField(required=False)
    unique_by = (("subject",), ("group", "tier"))

    def clean(self) -> None:
        super().clean()
        if self.cleaned_data.get("renews") and self.cleaned_data.get("group"):
            self.add_error("renews", _("Only a subject has a renewal date, not a group."))


class AssignmentAdmin(CustomerAdmin):
    """The pages for tier assignments."""

    form = AssignmentForm
    fields = ["subject", "group", "tier", "until", "renews"]
    list_display = ["who", "group", "tier", "ends", "renews"]
    list_display_links = ["who", "group"]
    list_select_related = ["group", "tier"]
    list_filter = ["tier"]

    def save_model(self, request: HttpRequest, obj: SubjectRow, form: ReviewedForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if obj.subject and "renews" in form.changed_data:
            quotas.follow_renewal(obj.subject)

    def formfield_for_foreignkey(
        self, db_field: ForeignKey, request: HttpRequest, **kwargs: Any
    ) -> forms.ModelChoiceField | None:
        if db_field.name == "tier":
            kwargs["queryset"] = models.Tier.objects.exclude(name=ANONYMOUS)
        return super().formfield_for_foreignkey(db_field, request, **kwargs)


class OverrideForm(LimitFieldsForm, ExpiringForm):
    """One subject's own limit in one policy."""

    unique_by = ()
    subject = SubjectField()

    class Meta:
        model = models.Override
        fields = ["subject", "policy", *LIMIT_FIELDS, "until", "note"]
        help_texts = {
            "rate": _(
                "Replaces the subject's limit of the same period and unit; the others stay. Or unlimited."
            ),
            "algorithm": _(
                "Automatic keeps the algorithm, and so the counter, of the limit that it replaces."
            ),
        }

    def clean(self) -> None:
        super().clean()
        subject, policy = self.cleaned_data.get("subject"), self.cleaned_data.get("policy")
        if not (self.limit and subject and policy):
            return
        if rule := limiter().catalog().snapshot.rules.get(policy.name):
            keys = rule.policy.key
            is_routed = rule.policy.paths or rule.policy.views  # Code can pass any subject.
            if is_routed and keys and not _sees(keys, subject):
                message = _("This policy counts by %s, so it never sees that subject.") % " + ".join(keys)
                raise ValidationError({"subject": message})
            if self.limit.unit not in (REQUESTS, *rule.units):
                raise ValidationError({"unit": _("No limit of this policy counts that unit.")})
        others = _other_overrides(subject, policy, self.instance.pk)
        if any(_replace_the_same_limit(other, self.limit) for other in others):
            raise ValidationError(_("This subject already has an override of that period in this policy."))


def _replace_the_same_limit(first: Limit, second: Limit) -> bool:
    return first.period == second.period and first.unlimited == second.unlimited and first.unit == second.unit


def _sees(keys: tuple[str, ...], subject: str) -> bool:
    """As its whole subject, or as the user or account in a list of keys."""
    is_a_part = not subject.startswith(ADDRESSES) and any(gives(key, subject) for key in keys)
    return is_a_part or can_count(keys, subject)


def _other_overrides(subject: str, policy: models.Policy, own_id: int | None) -> list[Limit]:
    others = policy.overrides.filter(subject=subject).order_by("id")
    if own_id is not None:
        others = others.exclude(pk=own_id)
    limits = []
    for until, *fields in others.values_list("until", *LIMIT_FIELDS):
        if unexpired(until) and (limit := override_limit(*fields)):
            limits.append(limit)
    return limits


def _resulting_limits(subject: str, policy: models.Policy, overrides: list[Limit]) -> str:
    rule = limiter().catalog().snapshot.rules.get(policy.name)
    tier, _reason = tier_and_reason(subject)
    limits = rule.limits(tier, overrides) if rule else []
    return "\n".join(in_words(limit) for limit in limits or [Limit()])


class OverrideAdmin(CustomerAdmin):
    """The pages for overrides, which show the limits that the subject ends up with."""

    form = OverrideForm
    fields = ["subject", "policy", *LIMIT_FIELDS, "result", "until", "note"]
    readonly_fields = ["result"]
    list_display = ["who", "policy", "rate", "unit", "in_flight", "ends", "note"]
    list_select_related = ["policy"]

    def get_urls(self) -> list[URLPattern]:
        return [self.route("read-back/", "read_back", self.read_back, self.may_edit), *super().get_urls()]

    def consequences(self, request: HttpRequest, form: ReviewedForm) -> Sequence[str]:
        """An empty unit is requests, which is seldom meant where only tokens are limited in that period."""
        limit, policy = getattr(form, "limit", None), form.cleaned_data.get("policy")
        rule = limiter().catalog().snapshot.rules.get(policy.name) if policy else None
        if not limit or not limit.period or not rule:
            return ()
        units = sorted({other.unit for other in rule.policy.limits if other.period == limit.period})
        if not units or limit.unit in units:
            return ()
        template = gettext(
            "This adds a limit in %(new)s. To replace the one in %(old)s, give that as the unit."
        )
        return [template % {"new": limit.unit, "old": ", ".join(units)}]

    @admin.display(description=_("Resulting limits"))
    def result(self, row: models.Override) -> str:
        if not row.pk:
            return ""
        return _resulting_limits(row.subject, row.policy, _other_overrides(row.subject, row.policy, None))

    def read_back(self, request: HttpRequest) -> JsonResponse:
        typed = {name: value for name, value in request.POST.items() if not name.startswith("until")}
        form = OverrideForm(typed, instance=self.get_object(request, request.GET.get("id", "")))
        if form.is_valid() and form.limit:
            subject, policy = form.cleaned_data["subject"], form.cleaned_data["policy"]
            others = _other_overrides(subject, policy, form.instance.pk)
            text = _resulting_limits(subject, policy, [*others, form.limit])
        elif typed.get("subject") and typed.get("policy") and (typed.get("rate") or typed.get("in_flight")):
            text = error_text(form)
        else:
            text = gettext("Fill in the subject, the policy and a limit.")
        return JsonResponse({".field-result .readonly": text})


class SubjectOrNetworkField(SubjectField):
    """A subject field that also takes a network, such as 203.0.113.0/24."""

    def clean(self, value: object) -> str | None:
        text = str(value or "").strip()
        if network := network_subject(text):
            return network
        if text.lower().startswith("net:") or ("/" in text and text[:1].isdigit()):
            raise ValidationError(_("That is not a network such as 203.0.113.0/24 or 2001:db8::/32."))
        return super().clean(value)


class AccessForm(ExpiringForm):
    """An allow or deny entry."""

    subject = SubjectOrNetworkField(
        label=_("Subject or network"),
        help_text=_(
            "An address or a network such as 203.0.113.0/24 applies to every request; the narrowest wins. "
            "A username, an API key or a subject applies wherever a policy counts it."
        ),
    )


class AccessAdmin(CustomerAdmin):
    """The pages for allow and deny entries."""

    form = AccessForm
    fields = ["subject", "action", "until", "note"]
    list_display = ["who", "action", "ends", "note"]
    list_filter = ["action"]

    def review(self, request: HttpRequest, form: ReviewedForm, key: object) -> None:
        subject = form.cleaned_data.get("subject")
        is_denied = form.cleaned_data.get("action") == DENY
        if is_denied and subject and (problem := why_not_blocked(request, subject)):
            form.add_error("subject", problem)
        super().review(request, form, key)

    def save_model(self, request: HttpRequest, obj: SubjectRow, form: ReviewedForm, change: bool) -> None:
        address, slash, _size = form.data["subject"].strip().lower().removeprefix(NETWORK).partition("/")
        if slash and obj.subject and obj.subject.startswith(NETWORK):
            network = ip_network(obj.subject.removeprefix(NETWORK))
            if parse_address(address) != parse_address(str(network.network_address)):
                message = gettext("That is the whole network %(network)s, from %(first)s to %(last)s.")
                ends = {"network": network, "first": network[0], "last": network[-1]}
                self.message_user(request, message % ends, messages.WARNING)
        super().save_model(request, obj, form, change)
