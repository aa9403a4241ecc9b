"""Tiers, overrides, allow and deny entries, and the Python API."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, Group
from django.db import connection
from django.test.utils import CaptureQueriesContext

from ratelimit_app import api, models
from tests.conftest import redis_cache
from tests.harness.calls import passes, policy, report, statuses
from tests.harness.desk import START

TIERS = """
tiers.free = { default = true }
tiers.pro = { groups = ["Pro"], rank = 1 }
tiers.max = { groups = ["Max"], rank = 2 }
"""
PLANS = ", ".join(
    f'{{ tier = "{tier}", rate = "{amount}/d" }}'
    for tier, amount in {"": 1, "anonymous": 2, "free": 3, "pro": 5, "max": 7}.items()
)
LATER = START + timedelta(minutes=1)


def amount(client, **options):
    return int(client.get("/api/plain/", **options)["X-RateLimit-Limit"])


def override(subject, **fields):
    return models.Override.objects.create(
        subject=subject, policy=models.Policy.objects.get(name="api"), **fields
    )


def test_the_order_in_which_a_tier_is_found(settings, limits, client, member, caplog):
    settings.RATELIMIT = {"TIER_RESOLVER": "tests.site.hooks.plan"}
    limits.policies(TIERS + policy(limits=PLANS))
    assert amount(client, HTTP_X_PLAN="max") == 2
    client.force_login(user := member())
    assert amount(client) == amount(client, HTTP_X_PLAN="no such tier") == 3
    user.groups.add(Group.objects.get(name="Pro"))
    assert amount(client) == 5
    Group.objects.get(name="Max").user_set.add(user)
    assert amount(client) == 7
    api.assign_tier(user, "free", until=LATER)
    assert [amount(client), amount(client, HTTP_X_PLAN="pro")] == [3, 5]
    limits.advance(60)
    assert amount(client) == 7
    models.TierAssignment.objects.filter(group__name="Max").get().delete()
    assert amount(client) == 5
    assert f"user:{user.pk}" in report("subject")
    assert "returned a tier that does not exist" in caplog.text


def test_an_upgrade_keeps_usage(each_store, limits, client, member):
    limits.policies(TIERS + policy(limits=PLANS))
    client.force_login(user := member())
    assert passes(client) == 3
    api.assign_tier(user, "pro")
    assert passes(client) == 2


def test_tiers_share_a_counter_when_one_is_too_large_for_a_log(limits):
    limits.policies(TIERS + policy(limits='{ rate = "5/h" }, { tier = "pro", rate = "20000/h" }'))
    api.hit("api", "tenant:a", cost=5)
    assert api.peek("api", "tenant:a", tier="pro").remaining == 19_995


def test_a_tenants_assignment_wins_and_an_invented_one_costs_no_query(settings, limits, client):
    settings.RATELIMIT = {"KEYS": {"tenant": "tests.site.hooks.tenant"}}
    limits.policies(TIERS + policy(limits=PLANS, key="tenant"))
    api.assign_tier("tenant:acme", "max")
    assert amount(client, HTTP_X_TENANT="acme") == 7
    with CaptureQueriesContext(connection) as queries:
        assert amount(client, HTTP_X_TENANT="invented") == 2
    assert not queries


def test_an_override_replaces_one_limit_until_it_expires(each_store, limits, client):
    limits.policies(policy(limits='{ rate = "2/h", algorithm = "fixed_window" }, { rate = "6/d" }'))
    assert passes(client) == 2
    override("ip:127.0.0.1", rate="5/h", until=LATER)
    assert [passes(client), passes(client, REMOTE_ADDR="192.0.2.1")] == [3, 2]
    limits.advance(3600)
    assert (amount(client), passes(client)) == (6, 0)


def test_an_unlimited_override_keeps_only_the_concurrency_limit(limits, client):
    limits.policies(policy(limits='{ rate = "2/h" }, { in_flight = 4 }'))
    override("ip:127.0.0.1", rate="unlimited")
    assert (passes(client), amount(client)) == (10, 4)


def test_the_narrowest_network_decides_and_a_deny_costs_no_store_call(settings, redis, limits, client):
    settings.CACHES = redis_cache(redis.url)
    limits.policies(policy())
    models.AccessRule.objects.create(subject="net:192.0.2.0/24", action="deny", until=LATER)
    models.AccessRule.objects.create(subject="net:192.0.2.7/32", action="allow")
    before = redis.calls("evalsha")
    assert [client.get(path, REMOTE_ADDR="192.0.2.1").status_code for path in ("/api/plain/", "/free/")] == [
        403,
        403,
    ]
    assert statuses(client, "/api/search/", 5, REMOTE_ADDR="192.0.2.7") == [200] * 5
    assert not api.hit("api", "ip:192.0.2.1").allowed
    assert redis.calls("evalsha") == before
    limits.advance(60)
    assert statuses(client, "/api/plain/", 3, REMOTE_ADDR="192.0.2.1") == [200, 200, 429]


def test_a_user_can_be_allowed_or_denied(limits, client, member):
    limits.policies(policy())
    client.force_login(user := member())
    entry = models.AccessRule.objects.create(subject=f"user:{user.pk}", action="allow")
    assert passes(client) == 10
    entry.action = "deny"
    entry.save()
    assert statuses(client, "/api/plain/", 1) == [403]
    assert (report(), report("endpoint")) == ({"api": (10, 0, 10)}, {"/api/plain/": (10, 1, 10)})
    user.delete()
    assert not models.AccessRule.objects.exists()


def test_hit_peek_and_reset(each_store, limits, member):
    limits.policies(TIERS + policy(limits=PLANS))
    (user := member()).groups.add(Group.objects.get(name="Pro"))
    assert async_to_sync(api.ahit)("api", user, cost=2).remaining == 3
    assert api.peek("api", f"user:{user.pk}").remaining == api.peek("api", user).remaining == 3
    refused = api.hit("api", user, cost=4)
    assert (refused.allowed, refused.remaining, refused.retry_after) == (False, 3, 86_400)
    assert api.hit("api", user, cost=6).retry_after is None
    api.reset("api", user)
    assert api.hit("api", user, tier="max").remaining == 6
    assert report() == {"api": (2, 2, 3)}


def test_hit_leaves_a_shapers_wait_to_the_caller(limits):
    limits.policies(
        policy(limits='{ rate = "2/s", algorithm = "leaky_bucket", burst = 3 }, { in_flight = 1 }')
    )
    assert [api.hit("api", "job").delay for _ in range(3)] == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("nope", "a"), api.UnknownPolicy, "no policy 'nope'"),
        (("api", "a", -1), ValueError, "whole number"),
        (("api", "a", 1.5), ValueError, "whole number"),
        (("api", "a", True), ValueError, "whole number"),
        (("api", "a", 1, "gold"), ValueError, "no tier 'gold'"),
        (("api", " "), ValueError, "empty"),
        (("api", AnonymousUser()), TypeError, "saved user"),
        (("slots", "a"), ValueError, "only concurrency"),
    ],
)
def test_a_bad_call_is_a_clear_error(limits, arguments, error, message):
    limits.policies(policy() + policy(name="slots", limits="{ in_flight = 1 }"))
    with pytest.raises(error, match=message):
        api.hit(*arguments)


def test_a_policy_broken_behind_the_validation_keeps_its_last_form(limits, client, caplog):
    limits.policies(policy())
    client.get("/api/plain/")
    models.Limit.objects.update(rate="lots")
    models.Policy.objects.get().save()
    assert passes(client) == 1
    assert "'lots' is not a rate" in caplog.text


def test_test_policies_can_be_scoped_to_a_block(limits):
    limits.policies(policy("1/m"))
    with limits.policies(TIERS + policy("2/m")):
        api.assign_tier("tenant:a", "pro")
        assert api.peek("api", "a").remaining == 2
    assert (api.peek("api", "a").remaining, models.Tier.objects.count()) == (1, 0)
