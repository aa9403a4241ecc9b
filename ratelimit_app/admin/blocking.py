"""Blocking a subject or a network, after a page that shows what else it would hit."""

from datetime import datetime, timedelta
from ipaddress import ip_network

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..callers.addresses import client_address
from ..callers.subjects import NETWORK, network_subject, user_subject
from ..callers.users import names_of
from ..core.addresses import Networks
from ..models.history import Source
from ..policies import history
from ..policies.access import ALLOW, DENY
from ..policies.customers import unexpired
from ..policies.rows import rows
from ..runtime.limiter import log_is_readable
from ..usage import calendar, recent
from ..usage.erasure import holding
from .base import BaseAdmin
from .editing import confirmation

_LISTED = 20
_LOOK_BACK = 3600


class BlockForm(forms.Form):
    """How long a block lasts, and why."""

    seconds = forms.TypedChoiceField(
        label=_("For"),
        coerce=int,
        initial=3600,
        choices=[
            (900, _("15 minutes")),
            (3600, _("An hour")),
            (86_400, _("A day")),
            (604_800, _("A week")),
            (0, _("Ever")),
        ],
    )
    note = forms.CharField(
        label=_("Note"), max_length=500, required=False, widget=forms.TextInput({"class": "vTextField"})
    )


def lock_out(request: HttpRequest, target: str) -> str:
    """Why a deny entry for the target must not be saved by this person, if so."""
    if target == user_subject(request.user.pk):
        return gettext("That is you. You cannot block yourself.")
    address = client_address(request)
    if (
        target.startswith(NETWORK)
        and address
        and any(Networks.of([target.removeprefix(NETWORK)]).find(address))
    ):
        return gettext("Your own address is in that network, so you could not sign in again to undo it.")
    return (
        gettext("That would block every request that a policy counts as global, yours too.")
        if target == "global"
        else ""
    )


class Blocking(BaseAdmin):
    """The part of the subject page that blocks."""

    def block(self, request: HttpRequest, subject: str) -> HttpResponse:
        target = network_subject(subject) or subject
        if target.startswith(NETWORK) and not network_subject(target):
            return HttpResponseBadRequest(gettext("That is not a network."))
        name = names_of([target]).get(target, target.removeprefix(NETWORK))
        back = (
            self.url("recentusage_changelist")
            if "now" in request.GET
            else self.url("subject_changelist", subject=subject)
        )
        form = BlockForm(request.POST if "_confirmed" in request.POST else None)
        with history.editing(Source.ADMIN, request.user.get_username(), only=()):
            entry = rows(models.AccessRule).filter(subject=target).first()
            entry = entry if entry and unexpired(entry.until) else None
            if problem := lock_out(request, target) or _may_not_replace(request, entry):
                self.message_user(request, problem, messages.ERROR)
                return redirect(back)
            token = confirmation([target, repr(entry and (entry.action, entry.until, entry.note))])
            if entry and form.is_valid() and _is_from_first_click(entry, form):
                return redirect(back)
            if form.is_valid() and request.POST["_confirmed"] == token:
                self._save(request, target, name, form)
                return redirect(back)
        title = gettext("Block %s?") % name
        context = {
            "form": form,
            "subject": subject,
            "confirmation": token,
            "back": back,
            "hits": _hits(target),
        }
        return self.page(request, "block.html", title, notices=_notes(target, entry), **context)

    def _save(self, request: HttpRequest, target: str, name: str, form: BlockForm) -> None:
        seconds = form.cleaned_data["seconds"]
        until = _now() + timedelta(seconds=seconds) if seconds else None
        fields = {"action": DENY, "until": until, "note": form.cleaned_data["note"]}
        entry, created = rows(models.AccessRule).update_or_create(subject=target, defaults=fields)
        entry.subject_name = name
        (self.log_addition if created else self.log_change)(request, entry, gettext("Blocked."))
        self.message_user(request, gettext("Blocked %s") % name, messages.SUCCESS)


def _is_from_first_click(entry: models.AccessRule, form: BlockForm) -> bool:
    seconds = form.cleaned_data["seconds"]
    if (entry.action, entry.note) != (DENY, form.cleaned_data["note"]):
        return False
    return abs((entry.until - _now()).total_seconds() - seconds) < 60 if entry.until else not seconds


def _now() -> datetime:
    now = calendar.local(calendar.now())
    return now if timezone.is_aware(timezone.now()) else now.replace(tzinfo=None)


def _may_not_replace(request: HttpRequest, entry: models.AccessRule | None) -> str:
    if entry and not request.user.has_perm("ratelimit_app.change_accessrule"):
        return gettext("It has an entry already, which you may not change.")
    return ""


def _notes(target: str, entry: models.AccessRule | None) -> list[str]:
    notes = []
    if entry:
        replaced = gettext("It is exempt by an allow entry, which this replaces.")
        notes.append(
            replaced if entry.action == ALLOW else gettext("It is blocked already. This sets a new end.")
        )
    if target.startswith(NETWORK):
        allowed = (
            rows(models.AccessRule).filter(subject__startswith=NETWORK, action=ALLOW).exclude(subject=target)
        )
        if inside := [
            one.subject.removeprefix(NETWORK)
            for one in allowed
            if unexpired(one.until) and _is_inside(one.subject, target)
        ]:
            notes.append(
                gettext("These stay exempt, by their own entries: %s.") % ", ".join(inside[:_LISTED])
            )
        notes.append(gettext("It stops every request from there, signed in or not, on any page."))
    return notes


def _hits(target: str) -> dict[str, object] | None:
    """Who was counted under the target in the last hour."""
    if not log_is_readable():
        return None
    since = calendar.now() - _LOOK_BACK
    if target.startswith(NETWORK):
        network = ip_network(target.removeprefix(NETWORK))
        whole_parts = str(network.network_address).split(".")[: min(3, network.prefixlen // 8)]
        start = "".join(f"{part}." for part in whole_parts) if network.version == 4 else ""
        found = recent.by_subject(
            since, Q(subject__contains=f"ip:{start}") | Q(subject__contains=f"network:{start}")
        )
        found = {one: it for one, it in found.items() if _is_inside(recent.address_in(one) or "", target)}
    else:
        found = recent.by_subject(since, Q(subject=target) | holding(target))
    names = names_of(list(found)[:_LISTED])
    listed = [(names.get(subject, subject), traffic) for subject, traffic in list(found.items())[:_LISTED]]
    return {
        "count": len(found),
        "listed": listed,
        "allowed": sum(traffic.allowed for traffic in found.values()),
    }


def _is_inside(subject: str, target: str) -> bool:
    if not (inner := network_subject(subject)):
        return False
    return ip_network(inner.removeprefix(NETWORK)).network_address in ip_network(target.removeprefix(NETWORK))
