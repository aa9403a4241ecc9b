"""A plan in tokens, under parallel streams and workers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.live import open_request
from tests.harness.servers import Redis, eventually

PLAN = """
    tiers.pro = {}
    [policies.api]
    paths = ["/api/*"]
    key = "ip"
    cost = { tokens = 1000 }
    limits = [{ rate = "99/m" }, { rate = "3000/month", unit = "tokens", overage = 1000 }]
"""


@pytest.mark.parametrize("store", ["redis", pytest.param("database", marks=pytest.mark.chaos)])
def test_parallel_streams_and_repeated_keys_are_exact(site, stack, postgres, store):
    site.settings["DATABASES"]["default"] = postgres.new_database()
    if store == "redis":
        site.settings["RATELIMIT"] = {"STORE_URL": (redis := stack.enter_context(Redis())).url}
    site.manage("migrate")
    site.policies(PLAN)
    repeat = """
        from concurrent.futures import ThreadPoolExecutor
        def both(number):
            was_new = api.grant("api", "ip:127.0.0.1", 700, "tokens", number % 3)
            return was_new + api.record("api", "ip:127.0.0.1", {"tokens": 33}, number % 3)
        print(sum(ThreadPoolExecutor(6).map(both, range(12))))
    """
    with ThreadPoolExecutor(2) as pool:
        assert sum(map(int, pool.map(site.run, [repeat] * 2))) == 6
    web = site.serve("uvicorn", 2)
    assert web.passes("/api/chat/?tokens=3&sleep=0.5", 10) == 6  # There is room for 6,001.

    def statement():
        return json.loads(web.get("/ratelimit/usage/").body)["policies"][0]["limits"][1]

    eventually(lambda: statement()["used"] == 99 + 6 * 300, 2)
    with open_request(web, "/api/chat/?tokens=99&sleep=9") as leaving:
        eventually(lambda: leaving.recv(4096).endswith(b"x\r\n"))
    eventually(lambda: statement()["used"] == 1999, 2)
    web.stop()
    if store == "redis":
        redis.kill()
    printed = site.run("""
        api.record("api", "ip:127.0.0.1", {"tokens": 3200}), api.grant("api", "ip:127.0.0.1", 1, "tokens")
        (statement,) = api.usage("api", "ip:127.0.0.1")
        print(statement.granted, statement.used, statement.overage)
    """)
    assert printed.split() == ["2101", "5199", "98"]
