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


def why_not_blocked(request: HttpRequest, target: str) -> str:
    """Why a deny entry for the target must not be saved by this person, if so."""
    if target == user_subject(request.user.pk):
        return gettext("That is you. You cannot block yourself.")
    address = client_address(request)
    if target.startswith(NETWORK) and address:
        network = Networks.of([target.removeprefix(NETWORK)])
        if any(network.find(address)):
            return gettext("Your own address is in that network, so you could not sign in again to undo it.")
    if target == "global":
        return gettext("That would block every request that a policy counts as global, yours too.")
    return ""


class Blocking(BaseAdmin):
    """The part of the subject page that blocks."""

    def block(self, request: HttpRequest, subject: str) -> HttpResponse:
        target = network_subject(subject) or subject
        if target.startswith(NETWORK) and not network_subject(target):
            return HttpResponseBadRequest(gettext("That is not a network."))
        name = names_of([target]).get(target, target.removeprefix(NETWORK))
        if "now" in request.GET:
            back = self.url("recentusage_changelist")
        else:
            back = self.url("subject_changelist", subject=subject)
        form = BlockForm(request.POST if "_confirmed" in request.POST else None)
        with history.editing(Source.ADMIN, request.user.get_username(), only=()):
            entry = rows(models.AccessRule).filter(subject=target).first()
            if entry and not unexpired(entry.until):
                entry = None
            if problem := why_not_blocked(request, target) or _may_not_replace(request, entry):
                self.message_user(request, problem, messages.ERROR)
                return redirect(back)
            replaced = (entry.action, entry.until, entry.note) if entry else None
            token = confirmation([target, repr(replaced)])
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
        if created:
            self.log_addition(request, entry, gettext("Blocked."))
        else:
            self.log_change(request, entry, gettext("Blocked."))
        self.message_user(request, gettext("Blocked %s") % name, messages.SUCCESS)


def _is_from_first_click(entry: models.AccessRule, form: BlockForm) -> bool:
    seconds = form.cleaned_data["seconds"]
    if (entry.action, entry.note) != (DENY, form.cleaned_data["note"]):
        return False
    if not entry.until:
        return not seconds
    seconds_left = (entry.until - _now()).total_seconds()
    return abs(seconds_left - seconds) < 60


def _now() -> datetime:
    now = calendar.local(calendar.now())
    return now if timezone.is_aware(timezone.now()) else now.replace(tzinfo=None)


def _may_not_replace(request: HttpRequest, entry: models.AccessRule | None) -> str:
    if entry and not request.user.has_perm("ratelimit_app.change_accessrule"):
        return gettext("It has an entry already, which you may not change.")
    return ""


def _notes(target: str, entry: models.AccessRule | None) -> list[str]:
    notes = []
    if entry and entry.action == ALLOW:
        notes.append(gettext("It is exempt by an allow entry, which this replaces."))
    elif entry:
        notes.append(gettext("It is blocked already. This sets a new end."))
    if target.startswith(NETWORK):
        if exempt := _exempt_networks_inside(target):
            notes.append(
                gettext("These stay exempt, by their own entries: %s.") % ", ".join(exempt[:_LISTED])
            )
        notes.append(gettext("It stops every request from there, signed in or not, on any page."))
    return notes


def _exempt_networks_inside(target: str) -> list[str]:
    allowed = rows(models.AccessRule).filter(subject__startswith=NETWORK, action=ALLOW)
    return [
        entry.subject.removeprefix(NETWORK)
        for entry in allowed.exclude(subject=target)
        if unexpired(entry.until) and _is_inside(entry.subject, target)
    ]


def _hits(target: str) -> dict[str, object] | None:
    """Who was counted under the target in the last hour."""
    if not log_is_readable():
        return None
    since = calendar.now() - _LOOK_BACK
    if target.startswith(NETWORK):
        by_subject = _traffic_in_network(target, since)
    else:
        by_subject = recent.by_subject(since, Q(subject=target) | holding(target))
    busiest = list(by_subject)[:_LISTED]
    names = names_of(busiest)
    return {
        "count": len(by_subject),
        "listed": [(names.get(subject, subject), by_subject[subject]) for subject in busiest],
        "allowed": sum(traffic.allowed for traffic in by_subject.values()),
    }


def _traffic_in_network(target: str, since: int) -> dict[str, recent.Traffic]:
    """The database can only compare text, so it narrows by the leading octets and the rest is done here."""
    network = ip_network(target.removeprefix(NETWORK))
    start = ""
    if network.version == 4:
        octets = str(network.network_address).split(".")
        whole_octets = min(3, network.prefixlen // 8)
        start = "".join(f"{octet}." for octet in octets[:whole_octets])
    nearby = recent.by_subject(
        since, Q(subject__contains=f"ip:{start}") | Q(subject__contains=f"network:{start}")
    )
    return {
        subject: traffic
        for subject, traffic in nearby.items()
        if _is_inside(recent.address_in(subject) or "", target)
    }


def _is_inside(subject: str, target: str) -> bool:
    if not (inner := network_subject(subject)):
        return False
    return ip_network(inner.removeprefix(NETWORK)).network_address in ip_network(target.removeprefix(NETWORK))
