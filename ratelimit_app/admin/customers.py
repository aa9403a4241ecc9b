"""Tier assignments, overrides, and allow and deny entries."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import JsonResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..callers.keys import can_count, gives
from ..callers.subjects import ADDRESSES, network_subject
from ..callers.users import find_subject
from ..core.limits import Limit
from ..core.policy import ANONYMOUS
from ..lookup.subjects import tier_and_reason
from ..models.policies import LIMIT_FIELDS
from ..policies.customers import override_limit, unexpired
from ..policies.descriptions import in_words
from ..runtime.limiter import limiter
from .base import NamesSubjects
from .policy_forms import LimitFieldsForm, error_text
from .widgets import SubjectField


class CustomerAdmin(NamesSubjects):
    search_fields = ["subject"]
    show_full_result_count = False

    def get_search_results(self, request: Any, queryset: Any, search_term: str) -> Any:
        if not (text := search_term.strip()):
            return queryset, False
        subject = network_subject(text) if self.model is models.AccessRule else None
        return queryset.filter(
            Q(subject=subject or find_subject(text) or text) | Q(subject__contains=text)
        ), False


class AssignmentForm(forms.ModelForm):
    subject = SubjectField(required=False)


@admin.register(models.TierAssignment)
class AssignmentAdmin(CustomerAdmin):
    form = AssignmentForm
    fields = ["subject", "group", "tier", "until"]
    list_display = ["who", "group", "tier", "until"]
    list_display_links = ["who", "group"]
    list_select_related = ["group", "tier"]
    list_filter = ["tier"]

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if db_field.name == "tier":
            kwargs["queryset"] = models.Tier.objects.exclude(name=ANONYMOUS)
        return super().formfield_for_foreignkey(db_field, request, **kwargs)


class OverrideForm(LimitFieldsForm):
    subject = SubjectField()

    class Meta:
        model = models.Override
        fields = ["subject", "policy", *LIMIT_FIELDS, "until", "note"]
        help_texts = {
            "rate": _(
                "Replaces the subject's limit of the same period; its other limits stay. Or unlimited."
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
        rule = limiter().catalog().snapshot.rules.get(policy.name)
        is_routed = rule and (rule.policy.paths or rule.policy.views)  # Code can pass any subject.
        if rule and is_routed and rule.policy.key and not _sees(rule.policy.key, subject):
            message = _("This policy counts by %s, so it never sees that subject.") % " + ".join(
                rule.policy.key
            )
            raise ValidationError({"subject": message})
        for other in _other_overrides(subject, policy, self.instance.pk):
            if (other.period, other.unlimited) == (self.limit.period, self.limit.unlimited):
                raise ValidationError(
                    _("This subject already has an override of that period in this policy.")
                )


def _sees(keys: tuple[str, ...], subject: str) -> bool:
    """As its whole subject, or as the user or account in a list of keys."""
    is_a_part = not subject.startswith(ADDRESSES) and any(gives(key, subject) for key in keys)
    return is_a_part or can_count(keys, subject)


def _other_overrides(subject: str, policy: models.Policy, own_id: Any) -> list[Limit]:
    others = policy.overrides.filter(subject=subject).exclude(pk=own_id).order_by("id")
    saved = others.values_list("until", *LIMIT_FIELDS)
    live = (fields for until, *fields in saved if unexpired(until))
    return [limit for fields in live if (limit := override_limit(*fields))]


def _resulting_limits(subject: str, policy: models.Policy, overrides: list[Limit]) -> str:
    rule, (tier, _reason) = limiter().catalog().snapshot.rules.get(policy.name), tier_and_reason(subject)
    limits = rule.limits(tier, overrides) if rule else []
    return "\n".join(in_words(limit) for limit in limits or [Limit()])


@admin.register(models.Override)
class OverrideAdmin(CustomerAdmin):
    form = OverrideForm
    fields = ["subject", "policy", *LIMIT_FIELDS, "result", "until", "note"]
    readonly_fields = ["result"]
    list_display = ["who", "policy", "rate", "in_flight", "until", "note"]
    list_select_related = ["policy"]

    def get_urls(self) -> list[Any]:
        return [self.route("read-back/", "read_back", self.read_back, self.may_edit), *super().get_urls()]

    @admin.display(description=_("Resulting limits"))
    def result(self, row: models.Override) -> str:
        return (
            _resulting_limits(row.subject, row.policy, _other_overrides(row.subject, row.policy, None))
            if row.pk
            else ""
        )

    def read_back(self, request: Any) -> JsonResponse:
        typed = {name: value for name, value in request.POST.items() if not name.startswith("until")}
        form = OverrideForm(typed, instance=self.get_object(request, request.GET.get("id", "")))
        if form.is_valid() and form.limit:
            subject, policy = form.cleaned_data["subject"], form.cleaned_data["policy"]
            text = _resulting_limits(
                subject, policy, [*_other_overrides(subject, policy, form.instance.pk), form.limit]
            )
        else:
            filled = (
                typed.get("subject") and typed.get("policy") and (typed.get("rate") or typed.get("in_flight"))
            )
            text = error_text(form) if filled else gettext("Fill in the subject, the policy and a limit.")
        return JsonResponse({".field-result .readonly": text})


class SubjectOrNetworkField(SubjectField):
    def clean(self, value: Any) -> str | None:
        text = str(value or "").strip()
        if network := network_subject(text):
            return network
        if text.lower().startswith("net:") or ("/" in text and text[:1].isdigit()):
            raise ValidationError(_("That is not a network such as 203.0.113.0/24 or 2001:db8::/32."))
        return super().clean(value)


class AccessForm(forms.ModelForm):
    subject = SubjectOrNetworkField(
        label=_("Subject or network"),
        help_text=_(
            "An address or a network such as 203.0.113.0/24 applies to every request; the narrowest wins. "
            "A username, an API key or a subject applies wherever a policy counts it."
        ),
    )


@admin.register(models.AccessRule)
class AccessAdmin(CustomerAdmin):
    form = AccessForm
    fields = ["subject", "action", "until", "note"]
    list_display = ["who", "action", "until", "note"]
    list_filter = ["action"]
