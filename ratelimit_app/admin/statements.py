"""Statements and grants on the subject page."""

import secrets
from collections.abc import Sequence
from datetime import timedelta

from django import forms
from django.contrib import messages
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..callers.users import names_of
from ..core.clock import SECOND
from ..core.rates import MAX_AMOUNT
from ..core.rules import Rule, longest_quotas
from ..lookup import billing, quotas
from ..lookup.standing import Standing
from ..policies.discovery import all_rules
from ..policies.rows import rows
from ..runtime.limiter import limiter
from ..usage import statements
from ..usage.statements import Statement
from .base import BaseAdmin
from .notices import when

_MOST_PERIODS = 13
_MOST_GRANTS = 10
_MOST_UNUSED = 20


class GrantForm(forms.Form):
    """An extra amount for this period. The `receipt` posted with it makes a second click do nothing."""

    amount = forms.IntegerField(label=_("Amount"), min_value=1, max_value=MAX_AMOUNT, localize=True)
    unit = forms.ChoiceField(label=_("Unit"))
    note = forms.CharField(
        label=_("Note (required)"), max_length=500, widget=forms.TextInput({"class": "vTextField"})
    )

    def __init__(self, data: dict[str, str] | None, units: list[str]) -> None:
        super().__init__(data)
        self.fields["unit"].choices = [(unit, unit) for unit in units]  # type: ignore[attr-defined]


def bills(standings: Sequence[Standing]) -> list[dict[str, object]]:
    """For one subject's policies that have a quota.

    Each takes several queries. So among many such policies, those that it has never used are left out.
    """
    with_quota = [standing for standing in standings if _has_quota(standing)]
    if not with_quota or not limiter().log_probe.answers():
        return []
    try:
        if len(with_quota) > _MOST_UNUSED:
            rows_of_subject = models.QuotaUse.objects.filter(subject=with_quota[0].subject)
            used = set(rows_of_subject.values_list("counter", flat=True).distinct())
            with_quota = [standing for standing in with_quota if _is_in_use(standing, used)]
        return [_bill(standing.rule, standing.subject) for standing in with_quota]
    except DatabaseError:
        return []


def _has_quota(standing: Standing) -> bool:
    return any(gauge.period for gauge in standing.gauges)


def _is_in_use(standing: Standing, used_counters: set[str]) -> bool:
    return any(gauge.used or gauge.counter in used_counters for gauge in standing.gauges)


def _bill(rule: Rule, subject: str) -> dict[str, object]:
    """The subject's statements under a policy, the latest first, and its last grants."""
    latest_first = _statements(rule, subject)
    grants = (
        rows(models.Grant).filter(policy=rule.policy.record, subject=subject).order_by("-id")[:_MOST_GRANTS]
    )
    return {
        "policy": rule.name,
        "statements": [(statement, statement.end - timedelta(days=1)) for statement in latest_first],
        "grants": [(when(grant.time // SECOND), grant) for grant in grants],
    }


def _statements(rule: Rule, subject: str) -> list[Statement]:
    listed = billing.usage(rule, subject, None)
    record = rule.policy.record
    used = models.QuotaUse.objects.filter(subject=subject, counter__in=statements.counters_of(record))
    # Past days are left out where there are longer periods: they are not what anyone is billed for.
    longest = [counter.name for counter in longest_quotas(quotas.quotas_of(rule, subject)).values()]
    starts = used.filter(counter__in=longest).order_by("-start").values_list("start", flat=True).distinct()
    for start in starts[:_MOST_PERIODS]:
        periods = [
            period for name in longest if (period := statements.period_of(record, name, subject, start))
        ]
        of_periods = statements.statements_of(record, subject, start, periods)
        listed += [statement for statement in of_periods if statement not in listed]
    return listed


class Granting(BaseAdmin):
    """The part of the subject page that grants."""

    def grant(self, request: HttpRequest, subject: str) -> HttpResponse:
        back = self.url("subject_changelist", subject=subject)
        rule = all_rules(limiter().catalog().snapshot).get(request.GET.get("policy", ""))
        units = list(longest_quotas(quotas.quotas_of(rule, subject))) if rule else []
        if not rule or not units:
            self.message_user(
                request, gettext("That policy has no quota for this subject any more."), messages.ERROR
            )
            return redirect(back)
        form = GrantForm(request.POST.dict() if "receipt" in request.POST else None, units)
        name = names_of([subject]).get(subject, subject)
        if form.is_valid():
            asked, who = form.cleaned_data, request.user.get_username()
            receipt = f"admin {request.POST['receipt']} {asked['amount']} {asked['unit']}"
            quotas.grant(rule, subject, asked["amount"], asked["unit"], receipt, asked["note"], who)
            done = gettext("Granted %(amount)s %(unit)s to %(name)s, for the current period.")
            self.message_user(
                request, done % {**asked, "amount": f"{asked['amount']:,}", "name": name}, messages.SUCCESS
            )
            return redirect(back)
        title = gettext("Grant to %(name)s under %(policy)s") % {"name": name, "policy": rule.name}
        return self.page(request, "grant.html", title, form=form, back=back, receipt=secrets.token_hex(8))
