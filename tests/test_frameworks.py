"""DRF, Ninja and the usage endpoint."""

import pytest
from rest_framework.authtoken.models import Token
from rest_framework.test import APIRequestFactory

from ratelimit_app import api, models

from .calls import passes, policy, report, statuses
from .site import apis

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


@pytest.mark.parametrize("path", VIEWS)
def test_token_users_get_their_own_tier_and_are_charged_once(limits, caller, token, path):
    limits.policies(PLANS + policy("100/m", "by-address", key="ip"))
    free, pro = token(), token("kim", "pro")
    assert [passes(caller, path, headers=headers) for headers in (free, pro)] == [3, 5]
    assert api.peek("by-address", "ip:127.0.0.1").remaining == 92
    assert api.peek("api", "ip:127.0.0.1").remaining == 2
    refused = caller.get(path, headers=free)
    assert (refused["Retry-After"], refused["Cache-Control"], refused["RateLimit"]) == (
        "60",
        "no-store",
        '"api";r=0;t=60',
    )
    assert refused["Content-Type"].startswith("application/json")
    assert list(refused.json()) == ["detail"]


@pytest.mark.parametrize("path", VIEWS)
def test_failed_authentication_is_charged_as_anonymous(limits, caller, token, path):
    limits.policies(PLANS)
    assert statuses(caller, path, 3, headers={"Authorization": "Token wrong"}) == [401, 401, 429]
    assert caller.get(path, headers=token()).status_code == 200


def test_a_failed_permission_is_charged_to_the_user(limits, caller, token):
    limits.policies(PLANS)
    assert statuses(caller, "/api/drf/staff/", 4, headers=token()) == [403, 403, 403, 429]


@pytest.mark.parametrize("path", ["/api/drf/scoped/", "/api/ninja/scoped"])
def test_a_scope_names_a_policy(limits, caller, token, path):
    limits.policies(policy("2/m", "scoped", ""))
    headers = token()
    assert [passes(caller, path, headers=headers), passes(caller, "/api/drf/", headers=headers)] == [2, 10]


def test_a_scope_works_when_a_test_calls_the_view_itself(limits, token):
    limits.policies(policy("1/m", "scoped", ""))
    headers = token()
    answers = [apis.Scoped.as_view()(APIRequestFactory().get("/", headers=headers)) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 429]


@pytest.mark.parametrize("path", VIEWS)
def test_a_denied_token_user_gets_403(limits, caller, token, path):
    limits.policies(PLANS)
    headers = token()
    models.AccessRule.objects.create(subject=f"user:{Token.objects.get().user_id}")
    denied = caller.get(path, headers=headers)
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
