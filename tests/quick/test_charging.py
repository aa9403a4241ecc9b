import pytest
from django.contrib.auth import authenticate
from django.http import HttpResponse
from django.urls import path

from ratelimit_app import api, models, signals
from ratelimit_app.core.limits import RATE_ALGORITHMS
from tests.harness.calls import passes, policy, report, statuses

COUNTING = RATE_ALGORITHMS[:4]


def with_algorithm(algorithm, rate="2/m", **settings):
    return policy(limits=f'{{ rate = "{rate}", algorithm = "{algorithm}" }}', **settings)


@pytest.fixture
def heard(stack):
    def listen(signal):
        calls = []

        def receiver(**details):
            calls.append(details)
            raise RuntimeError("a receiver's fault must not reach the request")

        signal.connect(receiver, weak=False)
        stack.callback(signal.disconnect, receiver)
        return calls

    return listen


@pytest.mark.parametrize("algorithm", COUNTING)
def test_server_errors_are_not_billed(each_store, limits, client, algorithm):
    limits.policies(with_algorithm(algorithm, count=["2xx", 404]))
    assert statuses(client, "/api/plain/?status=502", 5) == [502] * 5
    assert client.get("/api/plain/?status=502")["X-RateLimit-Remaining"] == "2"
    assert statuses(client, "/api/nothing", 1) + statuses(client, "/api/plain/", 2) == [404, 200, 429]
    assert report() == {"api": (8, 1, 2)}


@pytest.mark.parametrize(
    ("url", "wrong", "right"),
    [("/login/", 200, 302), ("/admin/login/", 200, 302), ("/api-token/", 400, 200)],
)
def test_only_failed_logins_count(limits, client, member, url, wrong, right):
    limits.policies(policy(where=f'paths = ["{url}"]', key="ip", methods=["POST"], count=["login_failed"]))
    member(is_staff=True)
    assert statuses(client, url, 5, "post", data={"username": "sam", "password": "right"}) == [right] * 5
    assert statuses(client, url, 3, "post", data={"username": "sam", "password": "no"}) == [
        wrong,
        wrong,
        429,
    ]


@pytest.mark.parametrize(("algorithm", "wait"), list(zip(COUNTING, [60, 60, 99, 96], strict=True)))
def test_a_true_cost_can_run_into_debt_which_ends(each_store, limits, client, algorithm, wait):
    limits.policies(with_algorithm(algorithm, "10/m"))
    assert client.get("/api/plain/?cost=25")["X-RateLimit-Remaining"] == "0"
    assert client.get("/api/plain/")["Retry-After"] == str(wait)
    limits.advance(wait)
    assert client.get("/api/plain/").status_code == 200
    assert report() == {"api": (2, 1, 26)}


@pytest.mark.parametrize("algorithm", COUNTING)
def test_a_true_cost_can_return_an_estimate(each_store, limits, client, algorithm):
    limits.policies(with_algorithm(algorithm, "10/m", cost=8))
    client.get("/api/plain/?cost=3")
    assert api.peek("api", "ip:127.0.0.1").remaining == 7


def test_a_stream_can_set_its_cost_as_it_ends(limits, client):
    limits.policies(policy("10/m"))
    list(client.get("/api/stream/?cost=6").streaming_content)
    assert api.peek("api", "ip:127.0.0.1").remaining == 4


@pytest.mark.parametrize("cost", [-1, 1.5, "3", None])
def test_a_bad_true_cost_is_an_error(rf, cost):
    with pytest.raises(ValueError, match="whole number"):
        api.set_cost(rf.get("/"), cost)


def test_each_refusal_is_signalled(limits, client, heard):
    limits.policies(policy() + policy("9/m", "wide"))
    refusals = heard(signals.request_refused)
    assert passes(client, count=4) == 2
    assert [(one["policy"], one["subject"], one["retry_after"]) for one in refusals] == [
        ("api", "ip:127.0.0.1", 60)
    ] * 2


def test_crossing_80_percent_is_signalled_once_a_period(each_store, limits, client, heard):
    limits.policies(policy("10/day", count=["2xx"]))
    warnings = heard(signals.quota_nearly_used)
    passes(client, count=7)
    assert passes(client, "/api/plain/?status=500", status=500) == 10
    assert not warnings
    passes(client)
    api.reset("api", "ip:127.0.0.1")
    passes(client)
    assert [(one["used"], one["amount"]) for one in warnings] == [(8, 10)]
    limits.advance(86_400)
    client.get("/api/plain/?cost=9")
    assert [one["used"] for one in warnings] == [8, 9]


def test_a_login_view_that_no_login_policy_covers_is_named(limits, client, caplog):
    limits.policies(policy(where='views = ["login"]', count=["login_failed"]))
    for url in ("/login/", "/de/login/", "/admin/login/"):
        client.post(url, {"username": "sam", "password": "no"})
    assert [record.args for record in caplog.records] == [("admin:login",)]
    assert report("endpoint") == {"/login/": (2, 0, 2)}


def test_a_call_has_no_status_so_its_charge_stays(limits):
    limits.policies(policy("3/m", count=["login_failed"]))
    assert sum(api.hit("api", "job").allowed for _ in range(50)) == 3


@pytest.mark.parametrize("name", ["a-address", "z-address"])
def test_an_allowed_user_is_exempt_only_where_a_policy_reads_the_user(limits, client, member, name):
    limits.policies(policy("1/m", "m-user") + policy("3/m", name, key="ip"))
    client.force_login(user := member())
    models.AccessRule.objects.create(subject=f"user:{user.pk}", action="allow")
    assert passes(client) == 3


def test_a_penalty_starts_only_from_charges_that_were_kept(each_store, limits, client):
    limits.policies(policy("3/h", count=["4xx"], penalty="2h"))
    running = [client.get("/api/stream/") for _ in range(3)]
    assert client.get("/api/plain/")["Retry-After"] == "3600"
    for response in running:
        list(response.streaming_content)
    assert statuses(client, "/api/plain/?status=401", 4) == [401, 401, 401, 429]
    assert client.get("/api/plain/")["Retry-After"] == "7200"
    api.reset("api", "ip:127.0.0.1")
    running = [client.get("/api/stream/") for _ in range(3)]
    assert client.get("/api/plain/")["Retry-After"] == "3600"


def test_each_failed_login_in_a_request_is_charged(settings, limits, caller):
    def guess(request):
        for _ in range(50):
            authenticate(username="sam", password="guess")
        return HttpResponse()

    settings.ROOT_URLCONF = (path("api/", guess),)
    limits.policies(policy("5/m", count=["login_failed"]))
    assert statuses(caller, "/api/", 2) == [200, 429]
    assert report() == {"api": (1, 1, 50)}


@pytest.mark.parametrize("algorithm", COUNTING)
def test_what_is_owed_after_its_window_has_gone_is_charged_now(each_store, limits, client, algorithm):
    limits.policies(with_algorithm(algorithm, "100000/m"))
    stream = client.get("/api/stream/?cost=500000")
    limits.advance(125)
    list(stream.streaming_content)
    assert client.get("/api/plain/").status_code == 429


def test_a_cost_settled_after_midnight_is_logged_on_the_day_that_it_counts_against(limits, client):
    limits.policies(policy("100/d"))
    stream = client.get("/api/stream/?cost=30")
    limits.advance(86_400)
    list(stream.streaming_content)
    assert api.peek("api", "ip:127.0.0.1").remaining == 71
    assert (report(), report("policy", "--since", "2030-01-08")) == ({"api": (1, 0, 30)}, {"api": (0, 0, 29)})


def test_overlapping_streams_that_settle_past_80_percent_are_signalled(each_store, limits, client, heard):
    limits.policies(policy("1000/month"))
    warnings = heard(signals.quota_nearly_used)
    for stream in [client.get("/api/stream/?cost=450") for _ in range(2)]:
        list(stream.streaming_content)
    client.get("/api/plain/")
    assert [one["used"] for one in warnings] == [900]


def test_raising_a_limit_past_10000_keeps_every_tiers_usage(each_store, limits):
    def with_pro_at(amount):
        rates = f'{{ rate = "5/h" }}, {{ tier = "pro", rate = "{amount}/h" }}'
        limits.policies("[tiers.pro]\n" + policy(limits=rates))

    with_pro_at(10_000)
    api.hit("api", "large", 10_000, "pro"), api.hit("api", "small", 4)
    with_pro_at(12_000)
    assert [api.peek("api", "large", tier="pro").remaining, api.peek("api", "small").remaining] == [2000, 1]


def test_a_refusal_is_forgotten_when_a_true_cost_gives_quota_back(limits, client):
    limits.policies(policy("1/m"))
    stream = client.get("/api/stream/?cost=0")
    assert client.get("/api/plain/").status_code == 429
    list(stream.streaming_content)
    assert client.get("/api/plain/").status_code == 200


def test_a_trusted_proxies_of_none_is_the_default(settings, limits, client):
    settings.RATELIMIT = {"TRUSTED_PROXIES": None}
    limits.policies(policy())
    assert passes(client) == 2


def test_a_misspelt_policy_is_reported_even_where_none_covers_the_request(limits, rf, caplog):
    api.set_cost(rf.get("/"), 5, "misspelt")
    assert "'misspelt', which does not exist" in caplog.text
