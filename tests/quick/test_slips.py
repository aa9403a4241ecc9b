"""The slips that newcomers make each give the result that was meant, or a message that names the cause."""

from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django import forms
from django.core.checks import run_checks
from django.http import HttpResponse, JsonResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views.generic import FormView
from ninja import NinjaAPI
from ninja.security import HttpBearer
from rest_framework.authentication import BaseAuthentication
from rest_framework.views import APIView

from ratelimit_app import api, models
from ratelimit_app.contrib import drf, ninja
from ratelimit_app.core.errors import InvalidPolicy
from ratelimit_app.decorators import ratelimit
from ratelimit_app.lookup.patterns import doubts
from ratelimit_app.policies import document
from ratelimit_app.views import usage_of
from tests.harness.calls import command, passes, policy, report
from tests.site import views

from .test_ledger import lose_store

PLANS = """
    tiers = { free = { default = true }, pro = {} }
    [policies.chat]
    paths = ["/api/*"]
    key = "org"
    cost = { tokens = 100 }
    limits = [
      { rate = "50/m" },
      { rate = "200/month", unit = "tokens" },
      { tier = "pro", rate = "9000/month", unit = "tokens" },
    ]
"""
KEY = {"Authorization": "Bearer key"}
key_function = SimpleNamespace(result=None)


def org(request):
    return key_function.result(request)


@pytest.fixture
def seller(limits, settings):
    """Every request is the organisation 17's, until a test gives the key function another result."""
    key_function.result = lambda request: api.Account(17)
    settings.RATELIMIT = {"KEYS": {"org": f"{__name__}.org"}}
    limits.policies(PLANS)


class Bearer(HttpBearer):
    def authenticate(self, request, token):
        return token


class AnyToken(BaseAuthentication):
    def authenticate(self, request):
        return None, "key"


def sellers_api(chat_throttle):
    site = NinjaAPI(auth=Bearer(), throttle=chat_throttle)

    @site.get("/chat")
    def chat(request):
        return "ok"

    @site.get("/usage", throttle=ninja.FreeThrottle())
    def usage(request):
        return usage_of(request)

    @site.get("/ping", throttle=ninja.FreeThrottle())
    async def ping(request):
        return "ok"

    class Chat(APIView):
        authentication_classes = [AnyToken]

        def get(self, request):
            return JsonResponse(usage_of(request) if "usage" in request.path else {})

    free = Chat.as_view(throttle_classes=[drf.FreeThrottle])
    return path("api/drf/chat", Chat.as_view()), path("api/drf/usage", free), path("api/", site.urls)


def test_a_customer_who_is_out_of_tokens_is_told_so_and_can_see_their_usage(seller, settings, caller):
    settings.ROOT_URLCONF = sellers_api(ninja.PolicyThrottle())
    assert not [problem for problem in run_checks(tags=["ratelimit"]) if problem.is_serious()]
    assert passes(caller, "/api/ping", 3, headers=KEY) == 3
    assert passes(caller, "/api/chat", headers=KEY) == 2
    for prefix in ("/api", "/api/drf"):
        assert caller.get(f"{prefix}/chat", headers=KEY).json()["detail"].startswith("Out of tokens.")
        (shown,) = caller.get(f"{prefix}/usage", headers=KEY).json()["policies"]
        assert [limit["remaining"] for limit in shown["limits"]] == [48, 0]


def test_a_free_view_is_no_place_to_guess_keys(limits, settings, client):
    class Guarded(APIView):
        throttle_classes = [drf.FreeThrottle]

        def get(self, request):
            return HttpResponse(status=401)

    settings.ROOT_URLCONF = (path("api/usage", Guarded.as_view()),)
    limits.policies(policy("2/m", key="ip", count=["401"]))
    assert passes(client, "/api/usage", status=401) == 2


def test_a_server_says_when_the_throttle_is_missing(seller, settings, client, caplog):
    settings.ROOT_URLCONF = sellers_api([])
    client.get("/api/chat", headers=KEY)
    assert "chat and views like it lack PolicyThrottle" in caplog.text


def test_the_first_look_after_the_store_lost_its_data_is_right(seller, limits, client):
    assert passes(client) == 2
    limits.flush_log()
    lose_store()
    assert client.get("/ratelimit/usage/").json()["policies"][0]["limits"][1]["used"] == 200


def test_a_task_can_bill_an_account_on_a_plan_that_no_request_has_given(seller, client):
    client.get("/api/plain/")
    api.record("chat", api.Account(17, tier="pro", renews="2029-12-15"), {"tokens": 1200.0})
    api.grant("chat", api.Account(17), Decimal(50), "tokens")
    (statement,) = api.usage("chat", "org:17", on="2030-01-10")
    assert statement == api.Statement("tokens", date(2029, 12, 15), date(2030, 1, 15), 9000, 50, 1300, 0)


@pytest.mark.parametrize("subject", ["17", "orgs:17", "Acme", "user:1", "org:None", "org: 17"])
def test_money_cannot_go_to_a_subject_that_the_policy_never_counts(seller, subject, caplog):
    api.hit("chat", subject)
    assert "none shares the counters" in caplog.text
    for call in (
        lambda: api.grant("chat", subject, 5, "tokens"),
        lambda: api.record("chat", subject, {"tokens": 5}),
        lambda: api.usage("chat", subject),
    ):
        with pytest.raises(ValueError, match='such as "org:17"'):
            call()
    assert not models.Grant.objects.exists()


@pytest.mark.parametrize(
    ("account", "said"), [(api.Account(17, tier="Pro"), "no tier 'Pro'"), (api.Account("org:17"), "without")]
)
def test_a_wrong_account_bills_nothing(seller, account, said):
    with pytest.raises(ValueError, match=said):
        api.record("chat", account, {"tokens": 5})
    assert not models.QuotaUse.objects.exists()


def test_a_number_that_was_meant_as_tokens(seller, client, caplog):
    with pytest.raises(ValueError, match=r"Pass \{'tokens': 5000\}"):
        api.record("chat", "org:17", 5000)
    client.get("/api/plain/?cost=25")
    assert "got a number, which is requests" in caplog.text


@pytest.mark.parametrize(
    ("result", "said"),
    [
        (lambda request: models.Tier(pk=17, name="Acme"), "returned a Tier"),
        (lambda request: (17, "pro"), "returned a tuple"),
        (lambda request: api.Account("org:17"), "returned a whole subject"),
        (lambda request: api.Account(17, renews=15), f"`renews` must be a date, not int.) at {__file__}"),
    ],
)
def test_a_key_function_that_returns_the_wrong_thing(seller, client, caplog, result, said):
    key_function.result = result
    assert client.get("/api/plain/").status_code == 200
    assert said in caplog.text


def test_an_account_of_a_model_is_counted_by_its_primary_key(seller, client):
    key_function.result = lambda request: api.Account(models.Tier(pk=17, name="Acme"))
    client.get("/api/plain/")
    assert list(report("subject")) == ["org:17"]


def test_a_saved_key_that_the_settings_have_lost(seller, settings, client, caplog):
    settings.RATELIMIT = {"KEYS": {"orgs": f"{__name__}.org"}}
    client.get("/api/plain/")
    assert "counts by 'org', which RATELIMIT" in caplog.text
    assert "ratelimit_app.W015" in [problem.id for problem in run_checks(databases=["default"])]


@pytest.mark.parametrize("until", [date(2030, 1, 7), "2030-01-07", "2030-01-07T23:59:59Z"])
def test_an_assignment_until_a_date_lasts_through_that_day(seller, until):
    api.assign_tier("org:17", "pro", until=until)
    assert models.TierAssignment.objects.get().until == datetime(2030, 1, 7, 23, 59, 59, tzinfo=UTC)


def test_an_assignment_that_can_do_nothing_is_logged(seller, caplog):
    api.assign_tier("17", "pro", until=date(2020, 1, 1))
    assert 'Customers are like "org:17"' in caplog.text
    assert "which has passed" in caplog.text


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        (policy(limits='{ rate = "9/m", unit = "tokens" }, { rate = "9/d", unit = "token" }'), "two units"),
        (policy(methods=["GET"], count=["login_failed"]), "does not cover POST"),
        (policy(penalty="2"), "is seconds"),
    ],
)
def test_what_is_valid_but_was_not_meant(toml, said):
    ((_name, doubt),) = doubts(document.parse(toml).policies.values())
    assert said in doubt


def test_a_pair_of_keys_can_be_written_as_the_form_has_it():
    assert document.parse(policy(key="ip, post:username")).policies["api"].key == ("ip", "post:username")


@pytest.mark.parametrize("name", ["RATELIMITS", "RATELIMIT_ENABLE", "RATELIMIT_TRUSTED_PROXIES"])
def test_a_setting_that_nothing_reads(settings, name):
    setattr(settings, name, {})
    (problem,) = [problem for problem in run_checks(tags=["ratelimit"]) if problem.id.endswith("W014")]
    assert name in problem.msg


def test_a_dot_for_a_colon_is_an_error_at_import(own_declarations):
    with pytest.raises(InvalidPolicy, match="has a colon") as raised:
        ratelimit(key="post.email", rate="1/m")
    assert raised.value.__notes__ == ["It is about the key of @ratelimit."]


def test_numbers_for_a_penalty_and_a_status(limits, settings, client, own_declarations):
    settings.ROOT_URLCONF = (path("", ratelimit("few", rate="1/s", penalty=60, count=200)(views.plain)),)
    assert [client.get("/").get("Retry-After") for _ in range(2)] == [None, "60"]


def test_method_decorator_on_a_method_that_takes_no_request(limits, settings, client, own_declarations):
    @method_decorator(ratelimit("sent", key="ip", rate="2/m"), name="form_valid")
    class Contact(FormView):
        form_class = forms.Form

        def form_valid(self, form):
            return HttpResponse()

    settings.ROOT_URLCONF = (path("", Contact.as_view()),)
    assert passes(client, "/", method="post") == 2


def test_tests_can_load_the_projects_own_policy_file(limits, client, tmp_path):
    (file := tmp_path / "policies.toml").write_text(policy("3/m"), "utf-8-sig")
    for given in (file, file.read_text()):
        limits.policies(given)
        assert "3/m" in command("ratelimit_export")
