"""What one process does when Redis fails, and the ways of reaching Redis."""

import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.cache import cache
from redis import Redis as Client
from rest_framework.authtoken.models import Token

from ratelimit_app import api, signals
from ratelimit_app.runtime.limiter import limiter
from tests.conftest import redis_cache, sentinel_cache
from tests.harness.calls import passes, policy, report, statuses
from tests.harness.programs import program
from tests.harness.servers import FAULTS, Redis, eventually, free_port, start_cluster, start_replicated


@pytest.fixture
def own_redis(settings, stack):
    server = stack.enter_context(Redis())
    settings.CACHES = redis_cache(server.url)
    return server


def is_shared(subject="probe"):
    return not api.peek("api", subject).readings[0].store_failed


@pytest.mark.parametrize(
    ("mode", "expected"), [("local", [200, 200, 429]), ("open", [200] * 3), ("closed", [503] * 3)]
)
@pytest.mark.parametrize("path", ["/api/plain/", "/api/drf/", "/api/ninja/async"])
def test_each_failure_mode(settings, limits, caller, member, mode, expected, path):
    settings.CACHES = redis_cache(f"redis://127.0.0.1:{free_port()}")
    limits.policies(policy(on_store_failure=mode, count=["2xx"]))
    headers = {"Authorization": f"Token {Token.objects.create(user=member())}"}
    assert statuses(caller, path, 3, headers=headers) == expected


def test_closed_wins_unless_it_is_a_shadow(own_redis, limits, client, caplog):
    own_redis.kill()
    limits.policies(policy() + policy(name="strict", on_store_failure="closed"))
    refused = client.get("/api/plain/")
    assert (refused.status_code, refused["Retry-After"], refused.json()["violated-policies"]) == (
        503,
        "1",
        ["strict"],
    )
    assert refused.json()["type"].endswith("#temporary-reduced-capacity")
    assert not [record for record in caplog.records if record.name == "django.request"]  # Those are emailed.
    limits.policies(policy() + policy(name="strict", on_store_failure="closed", mode="shadow"))
    assert passes(client) == 2


@pytest.mark.parametrize("fault", FAULTS)
def test_an_outage_is_waited_for_once_and_reported_once(own_redis, limits, operator, caplog, fault, stack):
    heard = []
    for news in (signals.store_failed, signals.store_recovered):
        news.connect(receiver := lambda **details: heard.append(details["signal"]), weak=False)
        stack.callback(news.disconnect, receiver)
    limits.policies(policy("5/h", key="ip"))
    assert passes(operator, count=1) == 1
    FAULTS[fault][0](own_redis)
    started = time.monotonic()
    assert passes(operator, count=40) == 5
    assert time.monotonic() - started < 2  # Forty timeouts would take ten.
    assert "store is down" in operator.get("/admin/ratelimit_app/policy/").text
    with pytest.raises(api.StoreError):
        api.reset("api", "ip:127.0.0.1")
    FAULTS[fault][1](own_redis)
    eventually(lambda: len(heard) == 2, 2)
    assert is_shared()
    assert heard == [signals.store_failed, signals.store_recovered]
    assert [record.levelname for record in caplog.records if record.name == "ratelimit_app"] == [
        "WARNING"
    ] * 2
    assert report() == {"api": (6, 35, 6)}


def test_a_call_that_timed_out_is_not_sent_again(own_redis, limits):
    limits.policies(policy("10/h"))
    api.hit("api", "a")
    own_redis.freeze()
    api.hit("api", "a")
    own_redis.thaw()
    eventually(is_shared)
    assert api.peek("api", "a").remaining == 8


def test_a_refund_goes_only_to_the_store_that_was_charged(own_redis, limits, client):
    limits.policies(policy("10/h", cost=5))
    client.get("/api/plain/")
    own_redis.client.config_set("maxmemory", 1)
    streaming = client.get("/api/stream/?cost=0")
    own_redis.client.config_set("maxmemory", 0)
    eventually(is_shared)
    list(streaming.streaming_content)
    assert api.peek("api", "ip:127.0.0.1").remaining == 5


@pytest.mark.parametrize(
    "disturb",
    [
        lambda server: server.client.script_flush(),
        lambda server: server.client.flushdb(),
        lambda server: server.client.client_kill_filter(_type="normal", skipme=True),
        lambda server: (server.kill(), server.start()),
    ],
    ids=["script flush", "cache.clear", "idle connection closed", "restart"],
)
def test_the_next_request_works_after(own_redis, limits, disturb):
    limits.policies(policy("10/h"))
    api.hit("api", "a")
    disturb(own_redis)
    assert not api.hit("api", "a").readings[0].store_failed


def test_hundreds_of_threads_are_no_outage(own_redis, limits):
    limits.policies(policy("100/h"))
    api.peek("api", "a")
    with ThreadPoolExecutor(300) as pool:
        assert sum(pool.map(lambda _: api.hit("api", "a").allowed, range(1500))) == 100


def test_a_locked_embedded_file_is_an_outage_that_ends(settings, limits, tmp_path):
    settings.RATELIMIT = {"STORE_URL": f"sqlite://{tmp_path}/counters"}
    limits.policies(policy("10/h"))
    api.hit("api", "a")
    (holder := sqlite3.connect(tmp_path / "counters")).execute("BEGIN IMMEDIATE")
    assert api.hit("api", "a").readings[0].store_failed
    holder.close()
    eventually(is_shared)
    assert api.peek("api", "a").remaining == 9


def test_credentials_sockets_and_tls_come_from_the_cache(settings, limits, stack, tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
    tls = [
        "--tls-port",
        port,
        "--tls-key-file",
        key,
        "--tls-cert-file",
        certificate,
        "--tls-auth-clients",
        "no",
    ]
    socket = f"/tmp/ratelimit-{port}.sock"
    server = stack.enter_context(Redis("--requirepass", "p@ss", "--unixsocket", socket, *tls))
    Client(port=server.port, password="p@ss").execute_command(
        "ACL SETUSER app on >word ~*ratelimit:* +@all -@dangerous"
    )
    plain = f"127.0.0.1:{server.port}"
    djangos_own = {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": [server.url, "redis://replica"],
    }
    limits.policies(policy("10/h"))
    for caches in [
        redis_cache(f"redis://:p%40ss@{plain}/1"),
        redis_cache(
            server.url, PASSWORD="p@ss", SOCKET_TIMEOUT=60, CONNECTION_POOL_KWARGS={"max_connections": 1}
        ),
        redis_cache(f"redis://app:word@{plain}"),
        redis_cache(f"unix://{socket}?db=2", PASSWORD="p@ss"),
        redis_cache(
            f"rediss://app:word@127.0.0.1:{port}", CONNECTION_POOL_KWARGS={"ssl_ca_certs": str(certificate)}
        ),
        {"default": djangos_own | {"OPTIONS": {"password": "p@ss", "db": 3}}},
    ]:
        settings.CACHES = caches
        assert [api.hit("api", "a").remaining, is_shared()] == [9, True], caches


def test_counters_follow_a_sentinel_failover(settings, limits, stack):
    primary, replica, sentinel = start_replicated(stack)
    settings.CACHES = sentinel_cache(sentinel)
    limits.policies(policy("10/h"))
    api.hit("api", "a", 4)
    cache.set("the project's own", 1)
    eventually(lambda: replica.client.dbsize() == 2)
    primary.kill()
    assert not is_shared()
    eventually(is_shared)
    assert api.hit("api", "a").remaining == 5


def test_a_cluster_gives_back_across_subjects_and_degrades_by_shard(settings, limits, stack, client):
    nodes, url = start_cluster(stack)
    settings.RATELIMIT = {"STORE_URL": url}
    limits.policies(policy("9/h", "all", key="global") + policy(limits='{ rate = "3/h" }, { rate = "5/d" }'))
    assert passes(client) == 3
    assert api.peek("all", "global").remaining == 6

    subjects = [f"job:{number}" for number in range(60)]
    assert all(api.hit("api", subject).allowed for subject in subjects)
    before = sum(node.calls("evalsha") for node in nodes)
    assert [api.hit("api", subject).remaining for subject in subjects] == [1] * 60
    assert sum(node.calls("evalsha") for node in nodes) - before == 60
    on_first = {subject for subject in subjects if nodes[0].client.keys(f"*@{subject}}}*")}
    assert 5 < len(on_first) < 40

    nodes[0].freeze()
    assert {subject for subject in subjects if not is_shared(subject)} == on_first
    nodes[0].thaw()
    eventually(lambda: not limiter().store.breaker.down)
    assert [api.peek("api", subject).remaining for subject in subjects] == [1] * 60


def test_a_known_refusal_outlasts_an_outage(own_redis, limits):
    limits.policies(policy(limits='{ rate = "60/month" }, { rate = "100/m" }') + policy("1/m", "brief"))
    for name, cost in (("api", 60), ("brief", 1)):
        assert [api.hit(name, "a", cost).allowed, api.hit(name, "a").allowed] == [True, False]
    own_redis.kill()
    limits.advance(61)
    assert api.hit("api", "b").readings[0].store_failed
    assert api.hit("api", "a").retry_after == 25 * 86_400 - 61
    assert api.hit("brief", "a").allowed


def test_a_refused_password_guesser_gains_nothing_from_an_outage(own_redis, limits, client):
    limits.policies(policy("3/h", where='views = ["login"]', key="ip", count=["login_failed"]))
    guess = {"method": "post", "data": {"username": "sam", "password": "wrong"}}
    assert passes(client, "/login/", **guess) == 3
    own_redis.kill()
    assert passes(client, "/login/", **guess) == 0


def test_signals_do_not_prolong_the_wait_for_a_frozen_store(own_redis, limits):
    limits.policies(policy())
    api.hit("api", "a")
    own_redis.freeze()
    ticks = []

    def tick(*signal_and_frame):
        ticks.append(True)
        assert len(ticks) < 100, "the call is still waiting"

    before = signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
    try:
        assert api.hit("api", "a").readings[0].store_failed
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        own_redis.thaw()
    assert len(ticks) < 100
