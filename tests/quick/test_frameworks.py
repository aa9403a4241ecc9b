"""DRF, Ninja and the usage endpoint."""

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.core.cache import cache
from django.urls import path
from django.views.decorators.cache import cache_page
from rest_framework.authentication import TokenAuthentication
from rest_framework.authtoken.models import Token
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.test import APIRequestFactory

from ratelimit_app import api, models
from ratelimit_app.callers import identity
from ratelimit_app.decorators import ratelimit
from ratelimit_app.models.usage import Outcome
from tests.conftest import redis_cache
from tests.harness.calls import passes, policy, report, statuses
from tests.site import apis, views

VIEWS = ["/api/drf/", "/api/ninja/sync", "/api/ninja/async"]
PLANS = "[tiers.free]\ndefault = true\n[tiers.pro]\n" + policy(
    limits='{ rate = "2/m" }, { tier = "free", rate = "3/m" }, { tier = "pro", rate = "5/m" }'
)


@pytest.fixture
def token(member):
    def make(handle="sam", tier=None):
        api.assign_tier(user := member(handle), tier)
        return {"Authorization": f"Token {Token.objects.create(user=user)}"}

    return make


@pytest.mark.parametrize("url", VIEWS)
def test_token_users_get_their_own_tier_and_are_charged_once(limits, caller, token, url):
    limits.policies(PLANS + policy("100/m", "by-address", key="ip"))
    free, pro = token(), token("kim", "pro")
    assert [passes(caller, url, headers=headers) for headers in (free, pro)] == [3, 5]
    assert api.peek("by-address", "ip:127.0.0.1").remaining == 92
    assert api.peek("api", "ip:127.0.0.1").remaining == 2
    refused = caller.get(url, headers=free)
    assert (refused["Retry-After"], refused["Cache-Control"], refused["RateLimit"]) == (
        "60",
        "no-store",
        '"api";r=0;t=60;a=0;w=60',
    )
    assert refused["Content-Type"].startswith("application/json")
    assert list(refused.json()) == ["detail"]


@pytest.mark.parametrize("url", VIEWS)
def test_failed_authentication_is_charged_as_anonymous(limits, caller, token, url):
    limits.policies(PLANS)
    assert statuses(caller, url, 3, headers={"Authorization": "Token wrong"}) == [401, 401, 429]
    assert caller.get(url, headers=token()).status_code == 200


def test_a_failed_permission_is_charged_to_the_user(limits, caller, token):
    limits.policies(PLANS)
    assert statuses(caller, "/api/drf/staff/", 4, headers=token()) == [403, 403, 403, 429]


@pytest.mark.parametrize("url", ["/api/drf/scoped/", "/api/ninja/scoped"])
def test_a_scope_names_a_policy(limits, caller, token, url):
    limits.policies(policy("2/m", "scoped", ""))
    headers = token()
    assert [passes(caller, url, headers=headers), passes(caller, "/api/drf/", headers=headers)] == [2, 10]


def test_a_scope_works_when_a_test_calls_the_view_itself(limits, token):
    limits.policies(policy("1/m", "scoped", ""))
    headers = token()
    answers = [apis.Scoped.as_view()(APIRequestFactory().get("/", headers=headers)) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 429]


@pytest.mark.parametrize("url", VIEWS)
def test_a_denied_token_user_gets_403(limits, caller, token, url):
    limits.policies(PLANS)
    headers = token()
    models.AccessRule.objects.create(subject=f"user:{Token.objects.get().user_id}")
    denied = caller.get(url, headers=headers)
    assert (denied.status_code, denied.json()) == (403, {"detail": "Access is blocked."})


def test_a_caller_sees_only_their_own_usage_and_spends_none(limits, caller, token):
    limits.policies(
        PLANS.replace("/api/*", "/*")
        + policy("99/m", "all", key="global")
        + policy(name="trial", mode="shadow")
    )
    sam, kim = token(), token("kim", "pro")
    passes(caller, "/api/drf/", 4, headers=sam)
    passes(caller, "/api/drf/", 1, headers=kim)
    limits.flush_log()
    for headers, tier, left, used in [(sam, "free", 0, (3, 1, 3)), (kim, "pro", 4, (1, 0, 1))] * 2:
        usage = caller.get("/ratelimit/usage/", headers=headers).json()
        found = {one["policy"]: one for one in usage["policies"]}
        assert not {"all", "trial"} & set(found)
        assert (usage["tier"], found["api"]["limits"][0]["remaining"]) == (tier, left)
        assert tuple(found["api"]["usage"].values()) == used
    assert report()["api"] == (4, 1, 4)
    assert statuses(caller, "/ratelimit/usage/", 3, headers={"Authorization": "Token wrong"}) == [
        401,
        401,
        429,
    ]


def test_the_usage_endpoint_knows_session_users(limits, caller, member):
    limits.policies(PLANS)
    assert caller.get("/ratelimit/usage/").json()["tier"] == "anonymous"
    caller.force_login(member())
    assert caller.get("/ratelimit/usage/").json()["tier"] == "free"


def test_a_late_refusal_does_not_refund_the_limit_on_guesses(limits, caller):
    limits.policies(PLANS + policy("5/m", "guesses", key="ip", count=["401"]))
    answers = [caller.get("/api/drf/", headers={"Authorization": "Token guess"}) for _ in range(9)]
    assert [answer.json().get("violated-policies") for answer in answers] == [None] * 2 + [["api"]] * 3 + [
        ["guesses"]
    ] * 4


def test_a_view_that_chooses_its_throttles_is_still_refused_before_it_runs(settings, limits, client, token):
    ran = []

    class Choosy(apis.Orders):
        def get_throttles(self):
            return []

        def post(self, request):
            ran.append(True)
            return self.get(request)

    settings.ROOT_URLCONF = (path("api/", Choosy.as_view()),)
    limits.policies(PLANS)
    assert passes(client, "/api/", method="post", headers=token()) == len(ran) == 3


def test_a_decorator_on_a_drf_class_sees_the_token_user(settings, limits, client, token, own_declarations):
    @ratelimit(key="user", rate=lambda group, request: "4/m" if request.user.is_authenticated else "1/m")
    class Decorated(apis.Orders):
        pass

    settings.ROOT_URLCONF = (path("", Decorated.as_view()),)
    assert [passes(client, "/", headers=token(name)) for name in ("sam", "kim")] == [4, 4]


@pytest.mark.parametrize(
    ("auth", "subject"), [({"user_id": 7}, "user:7"), ({"sub": "abc"}, "sub:abc"), ({}, None)]
)
def test_ninjas_claims_name_the_caller(rf, auth, subject):
    (request := rf.get("/")).auth = auth
    assert identity.Visitor(request).user() == subject


def test_the_usage_endpoint_hides_unused_views_and_can_be_limited_by_name(limits, client):
    limits.policies(policy(where='views = ["ratelimit_app:usage"]'))
    client.get("/api/search/")
    assert [one["policy"] for one in client.get("/ratelimit/usage/").json()["policies"]] == ["api", "search"]
    assert passes(client, "/ratelimit/usage/") == 1


def test_the_usage_endpoint_passes_on_an_authenticators_own_error(limits, client, monkeypatch):
    def expired(self, request):
        raise AuthenticationFailed({"detail": "Expired.", "code": "token_not_valid"})

    monkeypatch.setattr(TokenAuthentication, "authenticate", expired)
    assert client.get("/ratelimit/usage/").json() == {"detail": "Expired.", "code": "token_not_valid"}


def test_a_view_that_skips_its_throttles_is_still_refused_before_it_runs(settings, limits, client, token):
    ran = []

    class Careless(apis.Orders):
        def check_throttles(self, request):
            pass

        def post(self, request):
            ran.append(True)
            return self.get(request)

    before = dict(vars(Careless))
    settings.ROOT_URLCONF = (path("api/", Careless.as_view()),)
    limits.policies(PLANS)
    assert passes(client, "/api/", method="post", headers=token()) == len(ran) == 3
    assert vars(Careless) == before


def test_a_cached_answer_is_not_charged_as_anonymous(settings, limits, client, token):
    cache.clear()
    settings.ROOT_URLCONF = (path("api/", cache_page(60)(apis.Orders.as_view())),)
    limits.policies(PLANS)
    assert passes(client, "/api/", headers=token()) == 10


@pytest.mark.parametrize("url", ["/api/drf", "/api/plain"])
def test_djangos_redirect_to_a_final_slash_is_free(settings, limits, client, token, url):
    settings.MIDDLEWARE = ["django.middleware.common.CommonMiddleware", *settings.MIDDLEWARE]
    limits.policies(PLANS)
    headers = token(tier="pro")
    if url == "/api/plain":
        client.force_login(Token.objects.get().user)
    assert passes(client, url, headers=headers, follow=True) == 5
    assert passes(client.__class__(), "/api/nothing", status=404) == 2


def test_djangos_redirect_to_a_language_is_free(settings, limits, client):
    settings.ROOT_URLCONF = tuple(i18n_patterns(path("api/", views.plain)))
    limits.policies(policy("4/m"))
    assert passes(client, "/api/", follow=True) == 4


@pytest.mark.parametrize("url", ["/api/drf/", "/api/ninja/sync", "/api/plain/", "/free/"])
def test_a_denied_network_is_recorded_once_and_as_no_policys_refusal(limits, caller, url):
    limits.policies(PLANS + policy("9/m", "by-address", key="ip"))
    models.AccessRule.objects.create(subject="net:127.0.0.0/8")
    assert caller.get(url).status_code == 403
    assert (report(), report("subject")) == ({}, {"ip:127.0.0.1": (0, 1, 0)})
    assert list(models.RequestLog.objects.values_list("outcome", "status")) == [(Outcome.BLOCKED, 403)]


def test_the_usage_endpoint_spends_nothing_of_an_address_policy(settings, redis, limits, caller):
    settings.CACHES = redis_cache(redis.url)
    limits.policies(policy(where='paths = ["/*"]', key="ip"))

    def remaining():
        return caller.get("/ratelimit/usage/").json()["policies"][0]["limits"][0]["remaining"]

    assert [remaining(), passes(caller), remaining()] == [2, 2, 0]
    before = redis.calls("evalsha")
    assert passes(caller) == redis.calls("evalsha") - before == 0  # The refusal is still remembered.


def test_the_usage_endpoint_is_no_place_to_guess_tokens(limits, client, token):
    limits.policies(policy(where='paths = ["/*"]', key="ip", count=["401"]))
    headers = token()
    assert (
        client.get("/ratelimit/usage/", headers=headers).json()["policies"][0]["limits"][0]["remaining"] == 2
    )
    assert passes(client, "/ratelimit/usage/", status=401, headers={"Authorization": "Token guess"}) == 2
    assert client.get("/ratelimit/usage/", headers=headers).status_code == 429
