"""Trying limits in shadow: starting a trial from the form, its figures, and Adopt and Discard."""

from dataclasses import replace

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from .. import models
from ..callers.users import with_names
from ..conf import config
from ..core.policy import Policy
from ..models.history import Source
from ..policies import storage
from ..policies.declared import starting_point
from ..policies.descriptions import in_words
from ..policies.discovery import all_declarations
from ..policies.rows import rows
from ..policies.states import limit_rows, tier_names
from ..policies.trials import load_trials, start_trial
from ..policies.writes import put_policy
from ..runtime.limiter import log_is_readable
from ..usage import calendar
from ..usage.reports import Report
from .editing import EditingAdmin
from .notices import log_is_down, when
from .policy_forms import PolicyForm

_LISTED = 15


def current_policy(name: str) -> Policy | None:
    """The saved one, or else what decorators declare."""
    all_declarations()
    saved, _faults = storage.load(name=name)
    return saved.policies.get(name) or starting_point(name)


def _saved_id(name: str) -> int | None:
    return rows(models.Policy).filter(name=name).values_list("id", flat=True).first()


def why_not_tried(typed: Policy, current: Policy | None) -> str:
    if current is None:
        return _("Only a policy that is saved, or declared in code, can have a trial.")
    if replace(typed, limits=current.limits) != current:
        return _("A trial changes only the limits. Save or undo your other changes first.")
    if typed.limits == current.limits:
        return _("Type the limits to try first. These are the ones in force.")
    if current.mode == "off":
        return _("The policy is off, so a trial would see nothing.")
    return ""


class TrialActions(EditingAdmin[PolicyForm]):
    """The part of the policies' admin that runs trials."""

    def begin_trial(self, request: HttpRequest, typed: Policy) -> HttpResponse:
        real = current_policy(typed.name) or typed
        start_trial(typed.name, typed.limits, real.limits, request.user.get_username())
        self.message_user(
            request, _("The trial has begun. It refuses nothing, and the limits in force are unchanged.")
        )
        return redirect(self.page_of(typed.name))

    def page_of(self, name: str) -> str:
        key = _saved_id(name)
        return self.url("policy_change", key) if key else self.url("policy_add", name=name)

    def trial_card(self, request: HttpRequest, name: str) -> dict[str, object] | None:
        row = rows(models.Trial).filter(policy=name).first()
        trial = load_trials(tier_names(), policy=name).get(name)
        if not row or not trial:
            return None
        card: dict[str, object] = {
            "row": row,
            "since": when(row.time),
            "limits": [(limit.tier, in_words(limit)) for limit in trial.limits],
            "may_end": self._may_end(request, name),
        }
        if not request.user.has_perm("ratelimit_app.view_dailyusage"):
            return card | {"note": _("Its figures need the permission to view usage reports.")}
        if config().LOG == "off":
            return card | {"note": _("The log is off, so there are no figures.")}
        if not log_is_readable():
            return card | {"note": log_is_down()}
        first_midnight, _next_midnight = calendar.day_of(row.time)
        report = Report(since=first_midnight, policy=trial.logged_as)
        return card | {
            "refused": sum(total["would_refuse"] for total in report.rows("policy")),
            "subjects": list(with_names(report.top_subjects(["would_refuse"], _LISTED)["would_refuse"])),
            "csv": self.url("dailyusage_csv", policy=trial.logged_as, since=calendar.local(row.time).date()),
        }

    def end_trial(self, request: HttpRequest) -> HttpResponse:
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        with self.editing(request, Source.TRIAL):
            row = rows(models.Trial).filter(code=request.POST.get("code", "").replace("\0", "")).first()
            if row is None:
                self.message_user(
                    request, _("That trial has ended, or another has replaced it."), messages.WARNING
                )
                return redirect(self.url("policy_changelist"))
            if not self._may_end(request, row.policy):
                raise PermissionDenied
            trial = load_trials(tier_names(), policy=row.policy).get(row.policy)
            policy = current_policy(row.policy)
            adopts = "_adopt" in request.POST
            if adopts and policy and limit_rows(policy.limits, tier_names()) != row.replaces:
                reason = _(
                    "The limits in force were edited during the trial, and adopting it would undo that."
                )
                self.message_user(request, reason + " " + _("Type its limits in the form."), messages.ERROR)
                return redirect(self.page_of(row.policy))
            row.delete()
            if adopts and trial and policy:
                put_policy(replace(policy, limits=trial.limits), _saved_id(policy.name))
                self.message_user(
                    request, _("The trial's limits are now in force, and usage is kept."), messages.SUCCESS
                )
            else:
                self.message_user(request, _("The trial was discarded."), messages.SUCCESS)
        return redirect(self.page_of(row.policy))

    def _may_end(self, request: HttpRequest, name: str) -> bool:
        is_saved = rows(models.Policy).filter(name=name).exists()
        return self.has_change_permission(request) if is_saved else self.has_add_permission(request)
