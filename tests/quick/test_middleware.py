import json

import http_sf
import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test.utils import CaptureQueriesContext

from ratelimit_app import api
from tests.conftest import redis_cache
from tests.harness.calls import passes, policy, report, statuses
from tests.harness.desk import START

SLOT = '{ algorithm = "concurrency", in_flight = 1 }'


def test_a_refusal_is_problem_json_with_an_honest_wait(each_store, limits, caller):
    limits.policies(policy("1/2s"))
    caller.get("/api/plain/")
    limits.advance(0.4)
    refused = caller.get("/api/plain/")
    assert (refused.status_code, refused["Retry-After"], refused["Cache-Control"]) == (429, "2", "no-store")
    assert refused["Content-Type"] == "application/problem+json"
    assert json.loads(refused.content) == {
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too many requests",
        "status": 429,
        "detail": "Try again in 2 s.",
        "violated-policies": ["api"],
    }
    assert refused["RateLimit"] == '"api";r=0;t=2;a=0;w=2'
    limits.advance(1.6)
    assert caller.get("/api/plain/").status_code == 200


def test_a_browser_gets_a_page_that_projects_can_replace(limits, caller, settings, tmp_path):
    limits.policies(policy("0/s"))
    page = caller.get("/api/plain/", headers={"Accept": "text/html"})
    assert (page.status_code, "Retry-After" in page) == (429, False)
    assert b"waiting will not help" in page.content
    (tmp_path / "ratelimit_app").mkdir()
    (tmp_path / "ratelimit_app/429.html").write_text("Slow down, says {{ policies.0 }}")
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    assert caller.get("/api/plain/", headers={"Accept": "text/html"}).content == b"Slow down, says api"


def test_headers_describe_the_tightest_limit(limits, caller):
    limits.policies(
        policy(
            name='é "x"'.replace('"', '\\"'),
            limits=f'{{ rate = "3/m" }}, {{ rate = "9/d" }}, {SLOT.replace("1", "5")}',
        )
    )
    response = caller.get("/api/plain/")
    assert [response[f"X-RateLimit-{name}"] for name in ("Limit", "Remaining", "Reset")] == [
        "3",
        "2",
        str(int(START.timestamp()) + 60),
    ]
    name = "%C3%A9 %22x%22"
    assert http_sf.parse(response["RateLimit"].encode(), tltype="list") == [
        (f"{name}-1m", {"r": 2, "t": 60, "a": 2, "w": 60})
    ]
    assert http_sf.parse(response["RateLimit-Policy"].encode(), tltype="list") == [
        (f"{name}-1m", {"q": 3, "w": 60}),
        (f"{name}-1d", {"q": 9, "w": 86_400}),
        (f"{name}-concurrency", {"q": 5, "qu": "concurrent-requests"}),
    ]


def test_the_wait_is_the_longest_over_all_limits(limits, caller):
    limits.policies(policy("1/s") + policy("1/h", "hourly"))
    caller.get("/api/plain/")
    assert caller.get("/api/plain/")["Retry-After"] == "3600"


@pytest.mark.parametrize(
    ("cache", "shown"),
    [
        ("public", False),
        ("max-age=60", False),
        ("s-maxage=5", False),
        ("private, max-age=60", True),
        ("max-age=0", True),
    ],
)
def test_a_response_that_caches_may_share_has_no_headers(limits, caller, cache, shown):
    limits.policies(policy())
    response = caller.get("/api/plain/", query_params={"cache": cache})
    assert ("RateLimit" in response, "X-RateLimit-Limit" in response) == (shown, shown)


def test_the_setting_chooses_the_headers(settings, limits, caller):
    settings.RATELIMIT = {"HEADERS": ["draft-10"]}
    limits.policies(policy())
    assert {name for name in caller.get("/api/plain/").headers if "Limit" in name} == {
        "RateLimit",
        "RateLimit-Policy",
    }


def test_a_cross_origin_caller_can_read_the_refusal_and_preflights_are_free(limits, caller):
    limits.policies(policy("1/m"))
    origin = {"Origin": "https://app.example"}
    assert passes(caller, method="options", headers=origin | {"Access-Control-Request-Method": "GET"}) == 10
    assert statuses(caller, "/api/plain/", 2, "options") == [200, 429]
    refused = caller.get("/api/plain/", headers=origin)
    assert refused["Access-Control-Allow-Origin"] == "*"
    assert {"Retry-After", "RateLimit"} <= set(refused["Access-Control-Expose-Headers"].split(", "))


@pytest.mark.parametrize(
    ("where", "answers"),
    [
        ('paths = ["/login"]', [("/login", 404), ("/login/", 200), ("/de/login/", 429)]),
        ('paths = ["/login/"]', [("/de/login", 404), ("/login", 404), ("/login/", 429)]),
        ('views = ["log*"]', [("/login/", 200), ("/de/login/", 200), ("/login/", 429)]),
        ('views = ["items"]', [("/items", 200), ("/items.json", 200), ("/items", 429)]),
        ('paths = ["/api/*"]', [("/api/users/1", 200), ("/api/no/such%0Athing", 404), ("/api/users/2", 429)]),
    ],
)
def test_every_spelling_of_an_endpoint_shares_a_counter(limits, caller, where, answers):
    limits.policies(policy(where=where))
    assert [(path, caller.get(path).status_code) for path, _ in answers] == answers
    assert caller.get("/free/").status_code == 200


def test_methods_and_exclusions_narrow_a_policy(limits, caller):
    limits.policies(policy(methods=["get"], exclude=["/api/health/"]))
    assert passes(caller, method="post") == passes(caller, "/api/health") == 10
    assert statuses(caller, "/api/plain/", 3, "head") == [200, 200, 429]


def test_a_later_stage_gives_back_the_earlier_charge(each_store, limits, caller):
    limits.policies(policy("10/m", "site"))
    assert passes(caller, "/api/search/", 5) == 3
    assert api.peek("site", "ip:127.0.0.1").remaining == 7


def test_shadow_and_off_change_nothing_for_the_caller(limits, caller):
    shaper = '{ rate = "1/10s", algorithm = "leaky_bucket", burst = 3 }'
    limits.policies(policy(name="trial", mode="shadow", limits=shaper) + policy("0/s", mode="off"))
    assert passes(caller) == 10
    assert "RateLimit" not in caller.get("/api/plain/")
    assert set(report()) == {"trial"}


def test_a_raised_limit_keeps_what_was_used(each_store, limits, caller):
    limits.policies(policy("1000/day", cost=100))
    assert passes(caller, count=12) == 10
    limits.policies(policy("2000/day", cost=100))
    assert passes(caller, count=12) == 10


def test_a_policy_that_needs_no_user_leaves_the_session_alone(limits, caller, member):
    limits.policies(policy(key="ip"))
    caller.force_login(member())
    assert "Cookie" not in caller.get("/api/plain/")["Vary"]


@pytest.mark.parametrize("path", ["/api/plain/", "/api/async/", "/named/"])
def test_a_warm_request_is_one_round_trip_and_no_query(settings, redis, limits, caller, member, path):
    settings.CACHES = redis_cache(redis.url)
    several = '{ rate = "99/s" }, { tier = "pro", rate = "99/month" }, { tier = "pro", rate = "99/s" }'
    limits.policies(
        '[tiers.pro]\ngroups = ["Pro"]\n'
        + policy(limits=several)
        + policy("99/h", "other")
        + policy("99/h", "named", "")
    )
    (user := member()).groups.add(Group.objects.get())
    caller.force_login(user)
    caller.get(path)
    before = redis.client.info("stats")["total_reads_processed"]
    with CaptureQueriesContext(connection) as queries:
        assert passes(caller, path) == 10
    assert redis.client.info("stats")["total_reads_processed"] - before == 10 + 1
    assert len(queries) == 20  # Django's own, for the session and the user.
    assert all(key.startswith(b"shop:ratelimit:") for key in redis.client.scan_iter())


@pytest.mark.parametrize("path", ["/api/plain/", "/api/async/"])
def test_a_slot_comes_back_however_the_view_ends(each_store, limits, caller, path):
    limits.policies(policy(limits=SLOT))
    with pytest.raises(RuntimeError, match="the view failed"):
        caller.get("/api/plain/?raise")
    assert passes(caller, path, 3) == 3


@pytest.mark.parametrize("query", ["", "?raise"])
def test_a_slot_is_held_until_a_stream_ends(each_store, limits, caller, query):
    limits.policies(policy(limits=SLOT))
    streaming = caller.get(f"/api/stream/{query}")
    assert caller.get("/api/plain/")["Retry-After"] == "1"
    try:
        body = b"".join(streaming.streaming_content)
    except RuntimeError:
        body = None
    assert body == (None if query else b"firstlast")
    assert caller.get("/api/plain/").status_code == 200


def test_a_penalty_keeps_a_caller_out_until_it_is_reset(each_store, limits, caller):
    limits.policies(policy("1/s", penalty="15m"))
    assert passes(caller) == 1
    limits.advance(60)
    refused = caller.get("/api/plain/")
    assert (refused["Retry-After"], refused["X-RateLimit-Limit"]) == ("840", "1")
    api.reset("api", "ip:127.0.0.1")
    assert passes(caller) == 1


def test_a_flood_is_refused_from_memory_and_still_recorded(settings, redis, limits, caller):
    settings.CACHES = redis_cache(redis.url)
    limits.policies(policy("1/h"))
    passes(caller, count=2)
    before = redis.calls("evalsha")
    limits.advance(0.9)
    assert passes(caller, count=20) == redis.calls("evalsha") - before == 0
    limits.advance(0.1)
    assert caller.get("/api/plain/")["Retry-After"] == "3599"
    assert redis.calls("evalsha") - before == 1
    assert report() == {"api": (1, 22, 1)}


def test_only_staff_who_edit_policies_cannot_be_locked_out(limits, caller, member):
    limits.policies(policy("0/s", where='paths = ["/*"]'))
    pages = [
        "/admin/ratelimit_app/",
        "/admin/ratelimit_app/policy/",
        "/admin/auth/group/",
        "/api/users/ratelimit_app/",
    ]
    caller.force_login(member("viewer", "view_policy"))
    assert [caller.get(page).status_code for page in pages] == [429] * 4
    caller.force_login(member("editor", "change_policy"))
    assert [caller.get(page).status_code for page in pages] == [200, 200, 429, 429]


def test_disabled_limits_nothing(settings, limits, caller):
    settings.RATELIMIT = {"ENABLED": False}
    limits.policies(policy("0/s"))
    assert passes(caller, "/api/search/") == 10
    assert api.hit("api", "user:1").allowed


def test_a_slot_comes_back_when_outer_middleware_drops_the_stream(settings, limits, caller):
    settings.MIDDLEWARE = ["django.middleware.http.ConditionalGetMiddleware", *settings.MIDDLEWARE]
    limits.policies(policy(limits=SLOT))
    assert statuses(caller, "/api/stream/", 3, headers={"If-None-Match": '"same"'}) == [304] * 3


def test_a_full_waiting_room_starts_no_penalty(settings, limits, client):
    settings.RATELIMIT = {"MAX_WAITING": 0}
    limits.policies(policy(limits='{ rate = "10/s", algorithm = "leaky_bucket", burst = 20 }', penalty="15m"))
    client.get("/api/plain/")
    assert client.get("/api/plain/")["Retry-After"] == "1"


def test_a_stream_that_a_test_drops_unread_returns_its_slot(limits, client):
    limits.policies(policy(limits=SLOT))
    assert statuses(client, "/api/stream/", 3) == [200] * 3
