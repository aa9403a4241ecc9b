import pytest

from ratelimit_app import api, signals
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
    ("path", "wrong", "right"),
    [("/login/", 200, 302), ("/admin/login/", 200, 302), ("/api-token/", 400, 200)],
)
def test_only_failed_logins_count(limits, client, member, path, wrong, right):
    limits.policies(policy(where=f'paths = ["{path}"]', key="ip", methods=["POST"], count=["login_failed"]))
    member(is_staff=True)
    assert statuses(client, path, 5, "post", data={"username": "sam", "password": "right"}) == [right] * 5
    assert statuses(client, path, 3, "post", data={"username": "sam", "password": "no"}) == [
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
    for path in ("/login/", "/de/login/", "/admin/login/"):
        client.post(path, {"username": "sam", "password": "no"})
    assert [record.args for record in caplog.records] == [("admin:login",)]
    assert report("endpoint") == {"/login/": (2, 0, 2)}
