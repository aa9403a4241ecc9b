"""What works for the project's cache works for the counters."""

import queue
import socket
import time
from contextlib import ExitStack

import pytest
from django.core.cache import cache
from django_redis.pool import ConnectionFactory
from fakeredis import FakeConnection
from redis.sentinel import SentinelManagedSSLConnection

from ratelimit_app import api
from ratelimit_app.runtime.limiter import limiter
from tests.conftest import redis_cache
from tests.harness.calls import policy
from tests.harness.docs import examples
from tests.harness.servers import Redis, start_lone_cluster


class Credentials(ConnectionFactory):
    def make_connection_params(self, url):
        return super().make_connection_params(url) | {"password": "a;b"}


def test_other_ways_to_reach_the_server(settings, limits, stack):
    server = stack.enter_context(Redis("--requirepass", "a;b"))
    address = f"127.0.0.1:{server.port}"
    blocking = {
        "CONNECTION_POOL_CLASS": "redis.BlockingConnectionPool",
        "CONNECTION_POOL_KWARGS": {"queue_class": queue.LifoQueue, "timeout": 3, "protocol": 3},
    }
    valkey = {"BACKEND": "django_valkey.cache.ValkeyCache", "LOCATION": f"valkey://:a;b@{address}/4"}
    limits.policies(policy("10/h"))
    for caches in [
        redis_cache(f"redis://:a;b@{address}/1"),
        redis_cache(f"redis://{address}/2", CONNECTION_FACTORY=f"{__name__}.Credentials"),
        redis_cache(f"redis://{address}/3", PASSWORD="a;b", **blocking),
        {"default": valkey},
    ]:
        settings.CACHES = caches
        cache.set("the project's own", 1)
        (reading,) = api.hit("api", "a").readings
        assert (reading.store_failed, limiter().store.shared.shared) == (False, True), caches
    (link,) = limiter().store.shared.connections.idle
    assert link.socket.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    settings.RATELIMIT = {"STORE_URL": valkey["LOCATION"]}
    assert not api.hit("api", "a").readings[0].store_failed


def test_a_project_that_tests_with_fakeredis_gets_counters_in_memory(settings, limits):
    settings.CACHES = redis_cache("redis://fake", CONNECTION_POOL_KWARGS={"connection_class": FakeConnection})
    limits.policies(policy("1/h", on_store_failure="closed"))
    assert [api.hit("api", "a").allowed for _ in range(2)] == [True, False]
    api.reset("api", "a")
    assert api.hit("api", "a").allowed


def test_sentinels_that_hang_share_one_timeout(settings, limits, stack):
    silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname() for _ in range(3)]
    encrypted = {"connection_class": SentinelManagedSSLConnection, "ssl_cert_reqs": None}
    settings.CACHES = redis_cache("redis://main/0", SENTINELS=silent, CONNECTION_POOL_KWARGS=encrypted)
    limits.policies(policy())
    assert limiter().store.shared.connections._pool.connection_class is SentinelManagedSSLConnection
    limiter().catalog()
    began = time.monotonic()
    assert api.hit("api", "a").readings[0].store_failed
    assert time.monotonic() - began < 0.6  # A timeout for each would take 0.75.


@pytest.fixture(scope="module")
def lone_cluster():
    with ExitStack() as exits:
        yield start_lone_cluster(exits)


def test_a_cluster_behind_one_address_enforces_the_login_recipe(settings, limits, caller, lone_cluster):
    settings.CACHES = redis_cache(lone_cluster.url)
    lone_cluster.client.flushall()
    recipe = examples("how-to/protect-a-login.md", "toml")[0]
    limits.policies(
        recipe + policy("99/m", "strict", 'paths = ["/*"]', key="global", on_store_failure="closed")
    )
    guesses = [caller.post("/login/", {"username": "sam", "password": "wrong"}).status_code for _ in range(8)]
    assert guesses == [200] * 5 + [429] * 3
    assert not limiter().store.breaker.down
    assert api.peek("strict", "global").remaining == 94
