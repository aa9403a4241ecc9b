"""Tier assignments, overrides, and allow and deny entries."""

from datetime import datetime
from ipaddress import ip_network
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.db.models.functions import Lower
from django.http import HttpRequest, JsonResponse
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
from .base import NamesSubjects, named
from .blocking import lock_out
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
        for fields in self.unique_by if not self.instance.pk else ():
            if all(values := [self.cleaned_data.get(name) for name in fields]):
                same = type(self.instance).objects.filter(**dict(zip(fields, values, strict=True))).first()
                if same and not unexpired(same.until):
                    self.instance = same


class CustomerAdmin(NamesSubjects, EditingAdmin):
    search_fields = ["subject"]
    search_help_text = _("Part of a name or a subject, an address, or an API key.")
    show_full_result_count = False

    @admin.display(description=_("until"), ordering="until")
    def ends(self, row: Expiring) -> str | None:
        if row.until is None:
            return None
        moment = when(int(row.until.timestamp()))
        return (
            moment
            if unexpired(row.until)
            else format_html('<s>{}</s> <span class="rl-tag">{}</span>', moment, _("ended"))
        )

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Any], search_term: str) -> Any:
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
    ) -> Any:
        if (row := context["original"]) and not unexpired(row.until):
            context["notices"] = [gettext("This has ended, and does nothing unless you give it a new end.")]
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        is_unheard_of = (
            obj.subject and not obj.subject.startswith(NETWORK) and not has_known_kind(obj.subject)
        )
        if is_unheard_of and not is_known(obj.subject):
            message = gettext(
                "Nothing has been counted as “%s”. This applies only if your code passes that subject."
            )
            self.message_user(request, message % obj.subject, messages.WARNING)
        super().save_model(request, named(obj), form, change)


def _networks_holding(text: str) -> list[str]:
    if not (subject := network_subject(text)):
        return []
    network = ip_network(subject.removeprefix(NETWORK))
    return [f"{NETWORK}{network.supernet(new_prefix=size)}" for size in range(network.prefixlen + 1)]


class AssignmentForm(ExpiringForm):
    subject = SubjectField(required=False)
    unique_by = (("subject",), ("group", "tier"))

    def clean(self) -> None:
        super().clean()
        if self.cleaned_data.get("renews") and self.cleaned_data.get("group"):
            self.add_error("renews", _("Only a subject has a renewal date, not a group."))


class AssignmentAdmin(CustomerAdmin):
    form = AssignmentForm
    fields = ["subject", "group", "tier", "until", "renews"]
    list_display = ["who", "group", "tier", "ends", "renews"]
    list_display_links = ["who", "group"]
    list_select_related = ["group", "tier"]
    list_filter = ["tier"]

    def save_model(self, request: HttpRequest, obj: models.TierAssignment, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if obj.subject and "renews" in form.changed_data:
            quotas.follow_renewal(obj.subject)

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        if db_field.name == "tier":
            kwargs["queryset"] = models.Tier.objects.exclude(name=ANONYMOUS)
        return super().formfield_for_foreignkey(db_field, request, **kwargs)


class OverrideForm(LimitFieldsForm, ExpiringForm):
    unique_by = ()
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
        if rule and self.limit.unit not in (REQUESTS, *rule.units):
            raise ValidationError({"unit": _("No limit of this policy counts that unit.")})
        for other in _other_overrides(subject, policy, self.instance.pk):
            if (other.period, other.unlimited, other.unit) == (
                self.limit.period,
                self.limit.unlimited,
                self.limit.unit,
            ):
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


class OverrideAdmin(CustomerAdmin):
    form = OverrideForm
    fields = ["subject", "policy", *LIMIT_FIELDS, "result", "until", "note"]
    readonly_fields = ["result"]
    list_display = ["who", "policy", "rate", "unit", "in_flight", "ends", "note"]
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


class AccessForm(ExpiringForm):
    subject = SubjectOrNetworkField(
        label=_("Subject or network"),
        help_text=_(
            "An address or a network such as 203.0.113.0/24 applies to every request; the narrowest wins. "
            "A username, an API key or a subject applies wherever a policy counts it."
        ),
    )


class AccessAdmin(CustomerAdmin):
    form = AccessForm
    fields = ["subject", "action", "until", "note"]
    list_display = ["who", "action", "ends", "note"]
    list_filter = ["action"]

    def review(self, request: HttpRequest, form: ReviewedForm, key: object) -> None:
        typed = form.cleaned_data
        if (
            typed.get("action") == DENY
            and typed.get("subject")
            and (problem := lock_out(request, typed["subject"]))
        ):
            form.add_error("subject", problem)
        super().review(request, form, key)

    def save_model(self, request: HttpRequest, obj: models.AccessRule, form: Any, change: bool) -> None:
        address, slash, _size = form.data["subject"].strip().lower().removeprefix(NETWORK).partition("/")
        if slash and obj.subject.startswith(NETWORK):
            network = ip_network(obj.subject.removeprefix(NETWORK))
            if parse_address(address) != parse_address(str(network.network_address)):
                message = gettext("That is the whole network %(network)s, from %(first)s to %(last)s.")
                ends = {"network": network, "first": network[0], "last": network[-1]}
                self.message_user(request, message % ends, messages.WARNING)
        super().save_model(request, obj, form, change)
