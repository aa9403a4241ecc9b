"""Refusal pages, a project's own refusals, headers, and our endpoints among neighbours."""

import json
from datetime import timedelta

import http_sf
import pytest
from django.http import JsonResponse
from ninja import NinjaAPI
from ninja.testing import TestClient
from rest_framework.authtoken.models import Token

from ratelimit_app import api, models
from ratelimit_app.contrib.ninja import PolicyThrottle
from ratelimit_app.core.errors import InvalidPolicy
from ratelimit_app.core.rates import parse_rate
from ratelimit_app.decorators import ratelimit
from tests.harness.calls import command, passes, policy
from tests.harness.desk import START
from tests.site.views import plain

HTML = {"Accept": "text/html"}


def fields(response, name):
    return dict(http_sf.parse(response[name].encode(), tltype="list"))


@pytest.mark.parametrize(
    ("rate", "words"),
    [
        ("1/month", "in 25 days, on 1 February"),
        ("1/d", "in 24 hours, at midnight UTC"),
        ("1/h", "in 60 minutes"),
        ("1/s", "in 1 second."),
    ],
)
def test_the_page_says_when_to_come_back(limits, client, rate, words):
    limits.policies(policy(rate))
    client.get("/api/plain/")
    assert words in client.get("/api/plain/", headers=HTML).text


@pytest.mark.parametrize("subject", ["net:127.0.0.0/8", "ip:127.0.0.1"])
def test_a_block_with_an_end_gives_it(limits, client, subject):
    limits.policies(policy())
    models.AccessRule.objects.create(subject=subject, until=START + timedelta(days=3))
    page = client.get("/api/plain/", headers=HTML)
    assert (page.status_code, page["Retry-After"], "in 3 days, on 10 January" in page.text) == (
        403,
        "259200",
        True,
    )


def own(request, refusal):
    if "raise" in request.GET:
        raise RuntimeError
    body = [refusal.status, refusal.retry_after, refusal.policies, refusal.detail]
    return None if "ours" in request.GET else JsonResponse(body, safe=False, status=refusal.status)


async def own_async(request, refusal):
    return own(request, refusal)


@pytest.mark.parametrize("view", ["own", "own_async"])
@pytest.mark.parametrize("path", ["/api/plain/", "/api/drf/", "/api/ninja/async"])
def test_a_projects_own_refusal(settings, limits, caller, member, view, path, caplog):
    settings.RATELIMIT = {"REFUSAL_VIEW": f"{__name__}.{view}"}
    limits.policies(policy("1/m"))
    headers = {"Authorization": f"Token {Token.objects.create(user=member())}"}
    _, refused, *ours = (
        caller.get(f"{path}?{query}", headers=headers) for query in ("", "", "ours", "raise")
    )
    assert (refused.json(), refused["Retry-After"]) == ([429, 60, ["api"], "Try again in 60 s."], "60")
    assert [(one.status_code, "detail" in one.json()) for one in ours] == [(429, True)] * 2
    assert "raised RuntimeError" in caplog.text


def test_one_item_serves_both_drafts(settings, limits, client):
    limits.policies(policy("9/m"))
    assert fields(client.get("/api/plain/"), "RateLimit") == {"api": {"r": 8, "t": 60, "a": 8, "w": 60}}
    assert "RateLimit" not in client.get("/api/plain/?status=302")
    settings.RATELIMIT = {"HEADERS": ["draft-12"]}
    assert fields(client.get("/api/plain/"), "RateLimit") == {"api": {"a": 8, "w": 60}}


def test_stacked_decorators_have_names_of_their_own_that_a_refusal_uses(limits, rf, own_declarations):
    view = ratelimit("g", rate="1/m")(ratelimit("g", rate="5/h")(ratelimit("G", rate="7/h")(plain)))
    _, refused = (view(rf.get("/")) for _ in range(2))
    assert (
        len(refused["RateLimit-Policy"].split(","))
        == len({name.lower() for name in fields(refused, "RateLimit-Policy")})
        == 3
    )
    assert json.loads(refused.content)["violated-limits"] == list(fields(refused, "RateLimit")) == ["g-1m"]


def test_a_cap_shows_only_when_it_refuses(limits, client):
    limits.policies(policy(limits='{ rate = "60/m" }, { in_flight = 1 }'))
    stream = client.get("/api/stream/")
    assert [stream["X-RateLimit-Limit"], client.get("/api/plain/")["X-RateLimit-Limit"]] == ["60", "1"]


def test_the_usage_endpoint_says_what_enforcement_would_do(settings, limits, client, member):
    settings.MIDDLEWARE = [
        *settings.MIDDLEWARE[:-1],
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
        settings.MIDDLEWARE[-1],
    ]
    limits.policies(policy("9/m") + policy("9/m", "edge", key="ip"))
    user = member()
    headers = {"Authorization": f"Token {Token.objects.create(user=user)}"}
    api.hit("edge", "ip:127.0.0.1"), api.hit("search", "ip:127.0.0.1")
    limits.flush_log(), limits.advance(3600)

    def shown():
        return {
            one["policy"]: one for one in client.get("/ratelimit/usage/", headers=headers).json()["policies"]
        }

    assert (shown()["edge"]["usage"]["allowed"], shown()["search"]["limits"][0]["remaining"]) == (1, 3)
    entry = models.AccessRule.objects.create(subject=f"user:{user.pk}", action="allow")
    assert (shown()["api"]["access"], shown()["api"]["limits"]) == ("exempt", [])
    entry.action = "deny"
    entry.save()
    assert (shown()["api"]["access"], shown()["api"]["limits"][0]["remaining"]) == ("denied", 0)
    assert client.get("/ratelimit/metrics/").status_code == 403


def test_ninjas_test_client(limits, own_declarations):
    ninja = NinjaAPI(throttle=PolicyThrottle("api"), urls_namespace="tested")
    ninja.get("/one")(lambda request: 1)
    ninja.get("/two", throttle=[])(ratelimit("two", key="ip", rate="1/m")(lambda request: 2))
    limits.policies(policy("1/m", where=""))
    tester = TestClient(ninja)
    assert [tester.get(path).status_code for path in ("/one", "/one", "/two", "/two")] == [200, 429] * 2


def test_a_requests_subject_is_the_one_that_policies_count(limits, client, rf):
    limits.policies(policy("9/m", key=["network", "header:X-Api-Key"]))
    passes(client, count=3, HTTP_X_API_KEY="k")
    subject = api.subject_for(rf.get("/", HTTP_X_API_KEY="k"), ["network", "header:X-Api-Key"])
    assert api.peek("api", subject).remaining == 6


@pytest.mark.parametrize(
    ("typed", "usual"),
    [
        ("1000/year", "1000/12mo"),
        ("10k/day", "10000/d"),
        ("1.5M/month", "1500000/mo"),
        ("10r/s", "10/s"),
        ("100 requests per minute", "100/m"),
    ],
)
def test_other_ways_to_write_a_rate(typed, usual):
    assert parse_rate(typed) == parse_rate(usual)


@pytest.mark.parametrize(
    ("typed", "said"),
    [("1.5/s", "like 3/2 seconds"), ("5/m;100/d", "a limit of its own"), ("5/m, 100/d", "several")],
)
def test_a_rate_that_needs_another_form_is_told_it(typed, said):
    with pytest.raises(InvalidPolicy, match=said):
        parse_rate(typed)


REST = '[17/May/2026:10:05:03 +0000] "GET /api/x HTTP/1.1" 200 5'


@pytest.mark.parametrize(
    "line",
    [
        f'10.0.0.1 - - {REST} "-" "curl \\"8\\"" "9.9.9.9, CLIENT"',
        f"9.9.9.9, CLIENT, 10.0.0.1 - - {REST}",
        f'shop.example:443 CLIENT - - {REST} "-" "curl"',
        f"CLIENT ident - {REST}",
        "CLIENT - - " + REST.replace("/x", '/\\"x'),
    ],
)
def test_replay_finds_the_client(settings, limits, tmp_path, line):
    settings.RATELIMIT = {"TRUSTED_PROXIES": ["10.0.0.0/8"]}
    limits.policies(policy())
    (log := tmp_path / "log").write_text(
        "".join(line.replace("CLIENT", f"192.0.2.{n // 3}") + "\n" for n in range(4))
    )
    result = json.loads(command("ratelimit_replay", log, "--format", "json"))
    assert (result["skipped"], result["refused_by_subject"]) == (0, {"ip:192.0.2.0": 1})


def test_replay_says_first_when_it_sees_only_a_balancer(limits, tmp_path, capsys):
    limits.policies(policy())
    (log := tmp_path / "log").write_text(
        "".join(f'10.0.0.1 - - {REST} "-" "-" "192.0.2.{n}"\n' for n in range(20))
    )
    command("ratelimit_replay", log)
    assert "100% of the lines come from ip:10.0.0.1" in capsys.readouterr().err
