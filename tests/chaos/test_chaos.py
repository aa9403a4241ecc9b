"""Faults under load from multi-worker gunicorn and uvicorn. The slow ones run in `make chaos`."""

import asyncio
import itertools
import os
import resource
import signal
import sqlite3
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.conftest import redis_cache, sentinel_cache
from tests.harness.calls import policy
from tests.harness.desk import Desk, rule
from tests.harness.live import SERVERS, open_request
from tests.harness.load import POLICIES, Load
from tests.harness.programs import program
from tests.harness.servers import (
    FAULTS,
    MariaDB,
    PostgreSQL,
    Redis,
    eventually,
    start_cluster,
    start_replicated,
)

slow = pytest.mark.chaos


def serve_both(site, policies=POLICIES):
    site.policies(policies)
    return [site.serve("gunicorn", 2, "--preload"), site.serve("uvicorn", 2)]


def remaining(web, path="/api/plain/", **options):
    return int(web.get(path, **options).headers["X-RateLimit-Remaining"])


@pytest.fixture
def own_redis(site, stack):
    server = stack.enter_context(Redis())
    site.settings["CACHES"] = redis_cache(server.url)
    return server


def test_redis_faults(site, own_redis):
    servers = serve_both(site)
    with Load(servers) as load:
        for name, (fault, mend) in FAULTS.items():
            assert (
                load.through(name, lambda fault=fault: fault(own_redis), lambda mend=mend: mend(own_redis))
                < 2
            )
        flushed = time.monotonic()
        load.through("flushed of scripts", own_redis.client.script_flush, int)
        assert {answer[3] for answer in load.since(flushed)} == {200}
    for web in servers:
        assert 0 < web.output.count("is down") == web.output.count("is back") <= 2 * len(FAULTS)

    own_redis.kill()
    site.policies(policy("0/s", "new", 'paths = ["/free/"]'))
    eventually(lambda: all(web.burst("/free/", 20) == {429: 20} for web in servers), 2)


@slow
def test_a_sentinel_failover(site, stack):
    primary, _, sentinel = start_replicated(stack)
    site.settings["CACHES"] = sentinel_cache(sentinel)

    def promoted():
        eventually(lambda: sentinel.client.sentinel_master("main")["port"] != primary.port)

    with Load(servers := serve_both(site)) as load:
        before = remaining(servers[0])
        assert load.through("Sentinel failover", primary.kill, promoted) < 2
        assert remaining(servers[0]) < before


@slow
def test_a_cluster_resharded_and_with_a_shard_down(site, stack):
    nodes, url = start_cluster(stack)
    site.settings["RATELIMIT"] = {"STORE_URL": url, "LOG": "off"}
    sources = [f"127.0.1.{number}" for number in range(1, 31)]
    ids = [node.client.execute_command("CLUSTER MYID").decode() for node in nodes]
    reshard = [program("redis-cli"), "--cluster", "reshard", f"127.0.0.1:{nodes[0].port}", "--cluster-yes"]
    reshard += ["--cluster-from", ids[0], "--cluster-to", ids[1], "--cluster-slots", "3000"]
    servers = serve_both(site)
    with Load(servers, sources) as load:
        load.through("resharding", lambda: subprocess.run(reshard, check=True, capture_output=True), int)
    served = Counter(source for _, source, path, _, _ in load.answers if path == "/api/plain/")
    assert {source: 9_000_000 - 1 - remaining(servers[0], source=source) for source in sources} == served

    on_last = {source for source in sources if nodes[2].client.keys(f"*@ip:{source}}}*")}
    for name in ("frozen", "killed"):
        fault, mend = FAULTS[name]

        def mended(mend=mend):
            mend(nodes[2])
            eventually(lambda: nodes[2].client.cluster("info")["cluster_state"] == "ok")

        with Load(servers, sources) as load:
            assert load.through(f"one shard {name}", lambda fault=fault: fault(nodes[2]), mended) < 2
        assert {answer[1] for answer in load.answers if answer[3] == 503} == on_last

    nodes[2].kill()
    late = site.serve("gunicorn", 1)
    eventually(
        lambda: {one for one in sources if late.get("/api/health", source=one).status == 503} == on_last, 3
    )


@slow
def test_postgresql_stopped_and_restarted(site, own_redis, stack):
    database = stack.enter_context(PostgreSQL())
    site.settings["DATABASES"]["default"] = database.settings
    site.manage("migrate")
    servers = serve_both(site, POLICIES + policy("3/d", "few", 'paths = ["/free/"]', key="ip"))

    def stop_and_start_a_worker():
        database.stop()
        servers.append(site.serve("gunicorn", 1))
        assert [web.passes("/free/", 9) for web in reversed(servers)] == [3, 0, 0]

    with Load(servers) as load:
        load.through("PostgreSQL stopped", stop_and_start_a_worker, database.start)
    for web in servers:
        web.stop()
    report = site.report()
    assert report["api"]["allowed"] + report["closed"]["allowed"] == len(load.answers)
    assert (report["few"]["allowed"], report["few"]["refused"]) == (3, 24)


@slow
@pytest.mark.parametrize("kind", SERVERS)
def test_a_live_workers_slots_last_and_a_killed_ones_return(site, own_redis, kind):
    site.policies(policy(limits="{ in_flight = 1 }"))
    web = site.serve(kind)
    with open_request(web, "/api/plain/?mark=pid&sleep=60"):
        eventually(site.marks)
        time.sleep(14)
        assert web.get("/api/plain/").status == 429
        os.kill(int(site.marks()[0]), signal.SIGKILL)
        waited = eventually(lambda: web.get("/api/plain/").status == 200, 15, 0.2)
    print(f"\n{kind}: a killed worker's slot returned after {waited:.1f} s")


@slow
def test_2000_concurrent_asgi_requests_are_admitted_exactly(site, own_redis):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    site.policies(policy("1000/month"))
    web = site.serve("uvicorn", 2, "--backlog", "4096", "--timeout-worker-healthcheck", "60")

    async def burst():
        streams = await asyncio.gather(*(asyncio.open_connection("127.0.0.1", web.port) for _ in range(2000)))
        for _, writer in streams:
            writer.write(b"GET /api/async/?sleep=1 HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        return Counter([(await reader.read())[9:12] for reader, _ in streams])

    assert asyncio.run(asyncio.wait_for(burst(), 90)) == {b"200": 1000, b"429": 1000}
    assert "is down" not in web.output


@slow
def test_a_quota_outlives_redis(site, own_redis):
    servers = serve_both(site, policy("100/month", key="ip"))
    for web in servers:
        for source in ("127.0.0.2", "127.0.0.3"):
            web.burst("/api/plain/", 30, source=source)
    time.sleep(1)
    site.manage("ratelimit_reset", "127.0.0.3")
    own_redis.client.save()
    servers[0].burst("/api/plain/", 40, source="127.0.0.2")

    def evict():
        own_redis.client.config_set("maxmemory-policy", "allkeys-lru")
        own_redis.client.config_set("maxmemory", own_redis.client.info()["used_memory"] + 2_000_000)
        for number in itertools.takewhile(lambda _: own_redis.client.keys("*127.0.0.2*"), range(5000)):
            own_redis.client.set(f"page:{number}", "x" * 20_000)
        own_redis.client.config_set("maxmemory", 0)

    for name, lose in [
        ("restarted from an old snapshot", lambda: (own_redis.kill(), own_redis.start())),
        ("under allkeys-lru pressure", evict),
        ("cleared", own_redis.client.flushdb),
    ]:
        time.sleep(1.5)
        lose()
        eventually(lambda: servers[0].get("/api/plain/", source="127.0.0.2").status == 200, 5, 0.2)
        waited = eventually(lambda: servers[1].get("/api/plain/", source="127.0.0.2").status == 429, 5, 0.2)
        print(f"\n{name}: refused again after {waited:.1f} s")
    assert remaining(servers[0], source="127.0.0.3") == 99
    time.sleep(1.5)
    assert remaining(servers[0], source="127.0.0.3") == 98


@slow
@pytest.mark.parametrize("kind", [PostgreSQL, MariaDB])
def test_the_database_that_holds_the_counters_fails(site, stack, kind):
    database = stack.enter_context(kind())
    site.settings["DATABASES"]["default"] = database.new_database()
    site.manage("migrate")

    def signal_all(number):
        children = Path(f"/proc/{database.process.pid}/task/{database.process.pid}/children").read_text()
        for pid in (database.process.pid, *map(int, children.split())):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    with Load(serve_both(site)) as load:
        assert load.through(f"{kind.__name__} stopped", database.stop, database.start) < 2
        freeze, thaw = partial(signal_all, signal.SIGSTOP), partial(signal_all, signal.SIGCONT)
        assert load.through(f"{kind.__name__} frozen", freeze, thaw) < 2


@slow
def test_writes_that_bypass_signals_arrive_within_a_minute(site, own_redis):
    site.policies(policy("5/s"))
    web = site.serve("gunicorn", 1)
    web.get("/api/plain/")
    site.run("""
        models.Limit.objects.update(rate="77/s")
        models.AccessRule.objects.bulk_create([models.AccessRule(subject="net:127.0.0.9/32")])
    """)
    eventually(lambda: web.get("/free/", source="127.0.0.9").status == 403, 60, 0.5)
    assert web.get("/api/plain/").headers["X-RateLimit-Limit"] == "77"


@slow
@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_a_million_one_off_addresses(kind, tmp_path, monkeypatch):
    desk, limit = Desk(f"{kind}://{tmp_path}/counters", monkeypatch), rule("10/m")
    for number in range(1_000_000):  # 100 a second, so 6,000 matter at a time.
        desk.at(number / 100).run(limit, subject=f"ip:{number * 7919 % 1_000_000}")
    if kind == "memory":
        kept = len(desk.store._states)
    else:
        (kept,) = sqlite3.connect(tmp_path / "counters").execute("SELECT count(*) FROM states").fetchone()
        print(f"\nthe file is {(tmp_path / 'counters').stat().st_size / 1e6:.1f} MB", end="")
    print(f"\n{kind}: {kept:,} counters kept")
    assert kept < 15_000


def footprint(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) // 1024, int(status["Threads"]), len(os.listdir(f"/proc/{pid}/fd"))


@slow
def test_a_ten_minute_soak_with_ever_new_addresses(site, own_redis, postgres):
    site.settings |= {"RATELIMIT": {"TRUSTED_PROXIES": 1}, "DATABASES": {"default": postgres.new_database()}}
    site.manage("migrate")
    servers = serve_both(site, policy(limits='{ rate = "2/10s" }, { in_flight = 5 }', key="ip"))
    numbers, samples = iter(range(2**24)), []

    def visit(web):
        number = next(numbers)
        headers = {"X-Forwarded-For": f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"}
        return [web.get(f"/api/users/{number}", headers).status for _ in range(3)]

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            minute_ends = time.monotonic() + 60
            while time.monotonic() < minute_ends:
                assert list(pool.map(visit, servers * 10)) == [[200, 200, 429]] * 20
                time.sleep(0.05)
            samples.append([footprint(pid) for web in servers for pid in sorted(web.pids)])
    print(
        f"\n{next(numbers):,} addresses; (MB, threads, files) of each worker by minute:", *samples, sep="\n"
    )
    for warm, last in zip(samples[4], samples[-1], strict=True):
        assert all(
            after <= before + slack for before, after, slack in zip(warm, last, (3, 4, 4), strict=True)
        )
