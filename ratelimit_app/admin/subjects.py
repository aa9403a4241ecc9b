"""The subject page: why was this caller limited, and what can be done about it."""

from collections.abc import Callable

from django import forms
from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest, JsonResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from .. import models
from ..callers.subjects import as_subject
from ..callers.users import names_of, suggest_names
from ..core.policy import METHODS
from ..lookup import forgetting
from ..lookup import subjects as lookup
from ..lookup.resets import counters_of, reset_counters
from ..lookup.standing import Standing
from ..lookup.typed import UnknownSubject
from ..lookup.urls import matching_rules
from ..policies.descriptions import in_words
from ..policies.discovery import all_rules
from ..runtime.limiter import limiter
from ..stores.base import StoreError
from ..usage.erasure import ERASED
from .base import PermissionTest, ReadOnlyAdmin
from .blocking import Blocking
from .notices import log_is_down, when
from .statements import Granting, bills
from .widgets import subject_input

# Any of these opens a form in which a user's name is typed.
_PICKS_USERS = [
    "view_subject",
    "add_tierassignment",
    "add_override",
    "add_accessrule",
    "change_tierassignment",
    "change_override",
    "change_accessrule",
]


class WhoForm(forms.Form):
    """Asks whom to look up."""

    who = forms.CharField(
        label=_("Username, account, address or API key"), max_length=2000, widget=subject_input()
    )


class MatchForm(forms.Form):
    """Asks for a request, to list the policies that match it."""

    method = forms.ChoiceField(label=_("Method"), choices=[(method, method) for method in METHODS])
    url = forms.CharField(
        label=_("URL or path"), max_length=2000, widget=forms.TextInput({"class": "vTextField"})
    )


def _allowed_to(permission: str) -> PermissionTest:
    """Acting on a subject takes the permission to view one too."""

    def is_allowed(request: HttpRequest) -> bool:
        return request.user.has_perm("ratelimit_app.view_subject") and request.user.has_perm(
            f"ratelimit_app.{permission}"
        )

    return is_allowed


def _may_pick_users(request: HttpRequest) -> bool:
    return any(request.user.has_perm(f"ratelimit_app.{name}") for name in _PICKS_USERS)


def _with_subject(act: Callable[[HttpRequest, str], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """A view that passes `act` the subject that the request names."""

    def view(request: HttpRequest) -> HttpResponse:
        text = request.POST.get("subject") or request.GET.get("subject", "")
        if not text.strip():
            return HttpResponseBadRequest(gettext("No subject was given."))
        return act(request, as_subject(text))

    return view


def _describe_standing(standing: Standing, policy_id: int | None) -> dict[str, object]:
    return {
        **vars(standing),
        "id": policy_id,
        "penalty_until": when(standing.penalty_until) if standing.penalty_until else None,
        "gauges": [
            (gauge, in_words(gauge.limit), when(gauge.reset) if gauge.reset else None)
            for gauge in standing.gauges
        ],
    }


class SubjectAdmin(Blocking, Granting, ReadOnlyAdmin):
    """The page that looks a subject up, and its buttons."""

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("", "changelist", sensitive_post_parameters("who")(self.look_up)),
            self.route(
                "reset/", "reset", require_POST(_with_subject(self.reset)), _allowed_to("reset_subject")
            ),
            self.route("block/", "block", _with_subject(self.block), _allowed_to("add_accessrule")),
            self.route("forget/", "forget", _with_subject(self.forget), _allowed_to("forget_subject")),
            self.route("grant/", "grant", _with_subject(self.grant), _allowed_to("grant_subject")),
            self.route("suggest/", "suggest", self.suggest, _may_pick_users),
        ]

    def look_up(self, request: HttpRequest) -> HttpResponse:
        # Posted, so that an API key stays out of URLs and access logs.
        who = WhoForm(request.POST if "who" in request.POST else None)
        match = MatchForm(request.POST if "url" in request.POST else None)
        subjects = [
            as_subject(text)
            for text in request.GET.getlist("subject")[: 2 * lookup.MOST_PAIRS]
            if text.strip()
        ]
        if who.is_valid():
            try:
                named = lookup.subjects_for(who.cleaned_data["who"])
                beside = [text for text in request.POST.getlist("beside")[:5] if text.strip()]
                return redirect(self.url("subject_changelist", subject=list(dict.fromkeys(beside + named))))
            except UnknownSubject as error:
                who.add_error("who", str(error))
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
        profiles = [self.describe(profile) for profile in lookup.profiles(subjects)]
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

    def describe(self, profile: lookup.Profile) -> dict[str, object]:
        ids = limiter().catalog().snapshot.policy_ids
        return {
            **vars(profile),
            "is_refused": profile.is_refused,
            "tier_reason": gettext(profile.tier_reason),
            "policies": [
                _describe_standing(standing, ids.get(standing.rule.name)) for standing in profile.standings
            ],
            "billing": bills(profile.standings),
            "refusals": [(when(row.time), row) for row in profile.refusals],
        }

    def reset(self, request: HttpRequest, subject: str) -> HttpResponse:
        back = redirect(self.url("subject_changelist", subject=request.GET.getlist("subject") or subject))
        policy = request.POST.get("policy", "")
        only_counter = request.POST.get("counter", "")
        rule = all_rules(limiter().catalog().snapshot).get(policy)
        if not (counters := counters_of(rule, subject, only_counter) if rule else []):
            self.message_user(
                request, gettext("Nothing was reset: that limit has been changed or deleted."), messages.ERROR
            )
            return back
        try:
            reset_counters(counters, subject)
        except StoreError:
            self.message_user(request, gettext("Nothing was reset: the store is down."), messages.ERROR)
            return back
        counter = counters[0]
        if only_counter and counter.limit and counter.limit.period:
            last_part = counter.name.split(":")[-1]
            policy = f"{policy} ({last_part})"
        names = {"policy": policy, "subject": names_of([subject]).get(subject, subject)}
        self._log(request, subject, gettext("Reset %(policy)s for %(subject)s") % names)
        return back

    def forget(self, request: HttpRequest, subject: str) -> HttpResponse:
        back = self.url("subject_changelist", subject=subject)
        if notice := self.without_log(request):
            return notice
        if "_confirmed" not in request.POST:
            title = gettext("Erase %s?") % names_of([subject]).get(subject, subject)
            return self.page(request, "forget.html", title, subject=subject, back=back)
        try:
            forgetting.forget(subject)
        except StoreError:
            self.message_user(
                request, gettext("The store is down, so it was not erased. Try again."), messages.ERROR
            )
            return redirect(back)
        self._log(request, ERASED, gettext("Erased a subject"))
        return redirect(self.url("subject_changelist"))

    def _log(self, request: HttpRequest, subject: str, done: str) -> None:
        LogEntry.objects.create(
            user_id=request.user.pk,  # type: ignore[misc]
            content_type=ContentType.objects.get_for_model(models.Subject, for_concrete_model=False),
            object_id=subject,
            object_repr=done[:200],
            action_flag=CHANGE,
            change_message=done,
        )
        self.message_user(request, done, messages.SUCCESS)

    def suggest(self, request: HttpRequest) -> JsonResponse:
        start = request.POST.get("start", "").strip()
        return JsonResponse(suggest_names(start) if start and start.isprintable() else [], safe=False)
