"""Accounts, callers with no user, and what is remembered of both."""

from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest
from django.db import connection
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext
from django.urls import path
from ninja import NinjaAPI
from rest_framework.authentication import BaseAuthentication
from rest_framework.views import APIView

from ratelimit_app import api, models
from ratelimit_app.callers.accounts import Details
from ratelimit_app.contrib.ninja import PolicyThrottle
from ratelimit_app.policies import known_accounts
from tests.admin.test_pages import ADMIN
from tests.harness.calls import command, passes, policy, report

from .test_customers import PLANS, TIERS, amount, override

RESOLVER = {"TIER_RESOLVER": "tests.site.hooks.plan"}
asked = []


def org(request):
    asked.append(request)
    if number := request.headers.get("X-Org"):
        renews = datetime(2029, 12, 20, 23, tzinfo=UTC)
        return api.Account(int(number), request.headers.get("X-Org-Plan"), renews, f"Org\0 {number}")
    return None


def of(number, plan=None, **headers):
    return {"headers": {"X-Org": str(number)} | ({"X-Org-Plan": plan} if plan else {}) | headers}


@pytest.fixture
def by_org(settings, limits):
    def set_up(key="org", more="", **entries):
        keys = {"org": f"{__name__}.org", "tenant": "tests.site.hooks.tenant"}
        settings.RATELIMIT = {"KEYS": keys, **entries}
        limits.policies(TIERS + policy(limits=PLANS, key=key) + more)

    return set_up


def test_the_order_in_which_an_accounts_tier_is_found(by_org, caller, caplog):
    by_org(**RESOLVER)
    assert [amount(caller), amount(caller, **of(1)), amount(caller, **of(1, "gold"))] == [2, 3, 3]
    assert "A KEYS function returned a tier that does not exist" in caplog.text
    assert amount(caller, **of(1, **{"X-Plan": "max"})) == 7
    assert amount(caller, **of(1, "pro", **{"X-Plan": "max"})) == 5
    api.assign_tier("org:1", "free")
    assert amount(caller, **of(1, "pro")) == 3


@pytest.mark.parametrize("saved", [False, True])
def test_a_task_agrees_with_the_last_request(by_org, limits, client, saved):
    by_org()
    for plan, left in [("pro", 4), ("max", 5), (None, 0)]:
        client.get("/api/plain/", **of(1, plan))
        if saved:
            limits.flush_log()
        assert api.peek("api", "org:1").remaining == left
    limits.flush_log()
    assert list(models.KnownAccount.objects.values_list("subject", "tier", "renews", "name")) == [
        ("org:1", "", date(2029, 12, 20), "Org 1")
    ]


def test_remembering_adds_no_query_and_writes_only_a_change(by_org, limits, client):
    by_org(more=policy("99/m", "second", key=["org", "view"]), LOG="off")
    client.get("/api/plain/")
    asked.clear()
    with CaptureQueriesContext(connection) as queries:
        client.get("/api/plain/", **of(1, "max"))
    assert (len(queries), len(asked)) == (0, 1)
    limits.flush_log()
    client.get("/api/plain/", **of(1, "max"))
    with CaptureQueriesContext(connection) as queries:
        client.get("/api/plain/", **of(1, "max"))
        limits.flush_log()
    assert [query for query in queries if "knownaccount" in query["sql"]] == []


def test_the_latest_request_wins_whichever_worker_writes_last(db):
    for tier, time in [("pro", 2), ("free", 1)]:
        known_accounts._write({"org:1": (Details(tier), time)})
    assert models.KnownAccount.objects.get().tier == "pro"


def test_a_task_gets_the_tier_that_the_resolver_gave_a_user(settings, limits, client, member):
    settings.RATELIMIT = RESOLVER
    limits.policies(TIERS + policy(limits=PLANS))
    client.force_login(user := member())
    client.get("/api/plain/", headers={"X-Plan": "pro"})
    assert api.hit("api", user).remaining == 3
    limits.flush_log()
    user.delete()
    assert not models.KnownAccount.objects.exclude(tier="").exists()


@pytest.mark.parametrize("key", ["org", "tenant"])
def test_in_a_list_of_keys_the_accounts_tier_overrides_and_entries_apply(by_org, client, operator, key):
    by_org([key, "view"])
    sent, subject = of(1, **{"X-Tenant": "1"}), f"{key}:1"
    api.assign_tier(subject, "pro")
    assert amount(client, **sent) == 5
    typed = {"subject": subject, "policy": models.Policy.objects.get().pk, "rate": "9/d"}
    assert operator.post(f"{ADMIN}override/add/", typed).status_code == 302
    assert amount(client, **sent) == 9
    override(f"{subject}|view:plain", rate="8/d")
    assert (amount(client, **sent), api.peek("api", f"{subject}|view:health").remaining) == (8, 9)
    models.AccessRule.objects.create(subject=subject)
    assert client.get("/api/plain/", **sent).status_code == 403


def test_an_account_is_shown_and_found_by_name(by_org, limits, client, operator):
    by_org(more=policy("9/m", "each", key=["org", "view"]))
    passes(client, **of(17, "pro"))
    limits.flush_log()
    usage = client.get("/ratelimit/usage/", **of(17, "pro")).json()
    assert (usage["tier"], usage["account"], usage["policies"][0]["usage"]["allowed"]) == ("pro", "Org 17", 5)
    profiles = operator.post(f"{ADMIN}subject/", {"who": "org 17"}, follow=True).context["profiles"]
    assert [(one["name"], one["tier"]) for one in profiles] == [
        ("Org 17", "pro"),
        ("Org 17 | view:plain", "pro"),
    ]
    assert ">Org 17<" in operator.get(f"{ADMIN}dailyusage/").text
    assert report("policy", "--subject", "Org 17") == {"api": (5, 5, 5)}
    assert "Org 17" in command("ratelimit_report", "--by", "subject", "--format", "csv")
    assert operator.post(f"{ADMIN}subject/suggest/", {"start": "org"}).json() == ["Org 17"]


def test_a_name_that_two_accounts_have_picks_neither(by_org, operator):
    by_org()
    known_accounts._write({subject: (Details(name="Acme"), 1) for subject in ("org:1", "org:2")})
    typed = {"subject": "Acme", "tier": models.Tier.objects.get(name="pro").pk}
    assert "type one: org:1, org:2" in operator.post(f"{ADMIN}tierassignment/add/", typed).text


@pytest.mark.parametrize(
    ("arguments", "error"),
    [([None], ValueError), ([1, "pro", "1 May"], ValueError), ([1, "pro", 15], TypeError)],
)
def test_a_bad_account_is_a_clear_error(arguments, error):
    with pytest.raises(error, match=r"needs an identifier|`renews` must be a date"):
        api.Account(*arguments)


def with_plain_application_id(name):
    token = models.Tier(pk=len(name))
    token.application_id = "no foreign key"
    return token


CREDENTIALS = {
    "model with an application_id": with_plain_application_id,
    "text": lambda name: name,
    "claims": lambda name: {"client_id": name, "jti": object()},
    "jwt": lambda name: SimpleNamespace(payload={"azp": name}),
    "table": lambda name: {"team": name},
    "model": lambda name: models.Tier(pk=len(name)),
}


@pytest.mark.parametrize(
    ("url", "kind"),
    [*((url, kind) for url in ("/api/drf", "/api/ninja/") for kind in CREDENTIALS), ("/api/drf", "opaque")],
)
def test_callers_with_no_user_are_signed_in_and_told_apart(settings, limits, caller, url, kind):
    def credential(request):
        return CREDENTIALS.get(kind, lambda name: object())(request.headers["Authorization"].split()[1])

    class Authentication(BaseAuthentication):
        def authenticate(self, request):
            return None, credential(request)

        def authenticate_header(self, request):
            return 'Bearer realm="api"'

    class View(APIView):
        authentication_classes = [Authentication]

        def get(self, request):
            return HttpResponse()

    ninja = NinjaAPI(auth=credential, throttle=PolicyThrottle())
    ninja.get("/")(lambda request: "ok")
    settings.ROOT_URLCONF, settings.RATELIMIT = (
        (path("api/drf", View.as_view()), path("api/ninja/", ninja.urls)),
        RESOLVER,
    )
    limits.policies(TIERS + policy(limits=PLANS))
    sent = [{"Authorization": "Bearer a"}, {"Authorization": "Bearer bb", "X-Plan": "pro"}]
    assert [passes(caller, url, headers=headers) for headers in sent] == [3, 5]
    assert sorted(api.peek("api", subject, 5).retry_after is None for subject in report("subject")) == [
        False,
        True,
    ]


def test_a_ninja_operation_that_lets_anybody_in_signs_nobody_in(settings, limits, client):
    ninja = NinjaAPI(auth=lambda request: True, throttle=PolicyThrottle())
    ninja.get("/")(lambda request: "ok")
    settings.ROOT_URLCONF = (path("api/", ninja.urls),)
    limits.policies(TIERS + policy(limits=PLANS))
    assert sum(passes(client, "/api/", 1, headers={"Authorization": f"Bearer {n}"}) for n in range(5)) == 2
