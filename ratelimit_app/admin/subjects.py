"""The subject page: why was this caller limited, and what can be done about it."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.http import HttpResponseBadRequest, JsonResponse
from django.shortcuts import redirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from .. import api, models
from ..callers.subjects import as_subject, network_subject
from ..callers.users import suggest_names
from ..core.policy import METHODS
from ..lookup import subjects as lookup
from ..lookup.urls import matching_rules
from ..policies.descriptions import in_words
from ..runtime.limiter import limiter
from .base import ReadOnlyAdmin
from .notices import log_is_down, when
from .widgets import subject_input

_PICKS_USERS = ["view_subject"] + [
    f"{action}_{model}"
    for action in ("add", "change")
    for model in ("tierassignment", "override", "accessrule")
]


class WhoForm(forms.Form):
    who = forms.CharField(
        label=_("Username, account, address or API key"), max_length=2000, widget=subject_input()
    )


class MatchForm(forms.Form):
    method = forms.ChoiceField(label=_("Method"), choices=[(method, method) for method in METHODS])
    url = forms.CharField(
        label=_("URL or path"), max_length=2000, widget=forms.TextInput({"class": "vTextField"})
    )


def _allowed_to(*permissions: str) -> Any:
    return lambda request: all(request.user.has_perm(f"ratelimit_app.{name}") for name in permissions)


@admin.register(models.Subject)
class SubjectAdmin(ReadOnlyAdmin):
    def get_urls(self) -> list[Any]:
        return [
            self.route("", "changelist", sensitive_post_parameters("who")(self.look_up)),
            self.route(
                "reset/", "reset", self.action(self.reset), _allowed_to("view_subject", "reset_subject")
            ),
            self.route(
                "block/", "block", self.action(self.block), _allowed_to("view_subject", "add_accessrule")
            ),
            self.route(
                "suggest/",
                "suggest",
                self.suggest,
                lambda request: any(_allowed_to(name)(request) for name in _PICKS_USERS),
            ),
        ]

    def look_up(self, request: Any) -> Any:
        # Posted, so that an API key stays out of URLs and access logs.
        who = WhoForm(request.POST if "who" in request.POST else None)
        match = MatchForm(request.POST if "url" in request.POST else None)
        subjects = [
            as_subject(text)
            for text in request.GET.getlist("subject")[: 2 * lookup.MOST_PAIRS]
            if text.strip()
        ]
        if who.is_valid():
            if found := lookup.subjects_for(who.cleaned_data["who"]):
                return redirect(self.url("subject_changelist", subject=found))
            who.add_error("who", _("No user, address or key goes by that name."))
        matches = None
        if match.is_valid():
            ids = limiter().catalog().snapshot.policy_ids
            try:
                matches = [
                    (rule.policy, ids.get(rule.name), cost)
                    for rule, cost in matching_rules(**match.cleaned_data)
                ]
            except ValueError:
                match.add_error("url", _("That is not a URL or a path."))
        profiles = [self.describe(lookup.profile(subject)) for subject in subjects]
        return self.page(
            request,
            "subject.html",
            _("Subject look-up"),
            who=who,
            match=match,
            matches=matches,
            profiles=profiles,
            notices=[] if limiter().log_probe.answers() else [log_is_down()],
        )

    def describe(self, profile: lookup.Profile) -> dict[str, Any]:
        ids = limiter().catalog().snapshot.policy_ids
        return {
            **vars(profile),
            "tier_reason": gettext(profile.tier_reason),
            "policies": [
                {
                    **vars(standing),
                    "id": ids.get(standing.rule.name),
                    "penalty_until": standing.penalty_until and when(standing.penalty_until),
                    "gauges": [
                        (gauge, in_words(gauge.limit), gauge.reset and when(gauge.reset))
                        for gauge in standing.gauges
                    ],
                }
                for standing in profile.standings
            ],
            "refusals": [(when(row.time), row) for row in profile.refusals],
        }

    def action(self, act: Any) -> Any:
        @require_POST
        def view(request: Any) -> Any:
            if not request.POST.get("subject", "").strip():
                return HttpResponseBadRequest(gettext("No subject was given."))
            act(request, subject := as_subject(request.POST["subject"]))
            return redirect(self.url("subject_changelist", subject=subject))

        return view

    def reset(self, request: Any, subject: str) -> None:
        policy = request.POST.get("policy", "")
        try:
            api.reset(policy, subject)
        except (api.UnknownPolicy, api.StoreError):
            self.message_user(
                request,
                gettext("Nothing was reset: the store is down, or the policy is gone."),
                messages.ERROR,
            )
            return
        done = gettext("Reset %(policy)s for %(subject)s") % {"policy": policy, "subject": subject}
        LogEntry.objects.create(
            user_id=request.user.pk,
            content_type=ContentType.objects.get_for_model(models.Subject, for_concrete_model=False),
            object_id=subject,
            object_repr=done[:200],
            action_flag=CHANGE,
            change_message=done,
        )
        self.message_user(request, done, messages.SUCCESS)

    def block(self, request: Any, subject: str) -> None:
        target = network_subject(subject) or subject
        if models.AccessRule.objects.filter(subject=target).exists() and not _allowed_to("change_accessrule")(
            request
        ):
            self.message_user(
                request, gettext("It has an entry already, which you may not change."), messages.ERROR
            )
            return
        entry, created = models.AccessRule.objects.update_or_create(
            subject=target, defaults={"action": "deny", "until": None}
        )
        (self.log_addition if created else self.log_change)(
            request, entry, gettext("Blocked from the subject page.")
        )
        self.message_user(request, gettext("Blocked %s") % subject, messages.SUCCESS)

    def suggest(self, request: Any) -> JsonResponse:
        start = request.POST.get("start", "").strip()
        return JsonResponse(suggest_names(start) if start and start.isprintable() else [], safe=False)
