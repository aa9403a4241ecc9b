"""The stores side by side, and what a million customers cost a worker."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.harness.calls import policy
from tests.harness.live import Site
from tests.harness.servers import MariaDB, PostgreSQL, Redis

from .usage import timed_command

# Each prints microseconds. The contenders take short turns, and a figure is the median of its turns.
TURNS = """
    import itertools, statistics, time
    def compare(turns, size, **contenders):
        found = {name: [] for name in contenders}
        for _ in range(turns):
            for name, call in contenders.items():
                began = time.perf_counter()
                for _ in range(size):
                    call()
                found[name].append((time.perf_counter() - began) / size * 1e6)
        return [statistics.median(times) for times in found.values()]
"""
FULL_LOG = """
    fresh = (f"job:{n // 10}" for n in itertools.count())
    for _ in range(7500):
        api.hit("log", "full")
    empty, full = compare(21, 112, a=lambda: api.hit("log", next(fresh)), b=lambda: api.hit("log", "full"))
    assert api.peek("log", "full").remaining == 10_000 - 7500 - 21 * 112
    print(f"nearly empty {empty:.0f}, nearly full {full:.0f}: {full / empty:.2f}")
"""
CUSTOMERS = """
    INSERT INTO ratelimit_app_tierassignment (subject, tier_id)
    SELECT 'ip:127.' || n / 65536 || '.' || n / 256 % 256 || '.' || n % 256,
        (SELECT id FROM ratelimit_app_tier WHERE name = 'pro') FROM generate_series(2, 1000001) n;
    INSERT INTO ratelimit_app_override (subject, policy_id, rate, algorithm, note)
    SELECT subject, (SELECT id FROM ratelimit_app_policy WHERE name = 'site'), id || '/h', '', ''
    FROM ratelimit_app_tierassignment WHERE subject IS NOT NULL;
    ANALYZE;
"""
BULK_EDIT = """
    from django.db import transaction
    with transaction.atomic():
        for number in range(10_000):
            api.assign_tier(f"ip:127.200.{number >> 8}.{number & 255}", "pro")
"""
MANY_ADDRESSES = """
    INSERT INTO ratelimit_app_quotause (subject, counter, day, start, "end", began, included, used, time)
    SELECT 'ip:10.' || n, counter, day, start, "end", began, included, 1, time
    FROM (SELECT * FROM ratelimit_app_quotause LIMIT 1) one, generate_series(1, 1000000) n;
    ANALYZE;
"""
# Each subject renews on a day of its own, and uses two quotas on five days of each of three periods.
THREE_MONTHS = """
    INSERT INTO ratelimit_app_quotause (subject, counter, day, start, "end", began, included, used, time)
    SELECT 'org:' || n, counter, start + d * 86400e6, start, "end", start, 999, 7, start + d * 86400e6
    FROM generate_series(1, 100000) n, generate_series(0, 2) m, generate_series(0, 20, 5) d,
        unnest(ARRAY['api:fixed_window:1mo', 'api:fixed_window:1mo/tokens']) counter,
        LATERAL (SELECT date '2026-01-01' + n % 28 + m * interval '1 month' AS at) day,
        LATERAL (SELECT extract(epoch FROM at) * 1e6 AS start,
            extract(epoch FROM at + interval '1 month') * 1e6 AS "end") period
"""


def stores(site, redis, databases):
    logs = {}
    for name, database in databases.items():
        setting = {"STORE_URL": "database://default", "LOG": "off"}
        site.settings |= {"DATABASES": {"default": database}, "RATELIMIT": setting}
        site.manage("migrate")
        site.policies(policy("10000/h", "log", ""))
        logs[name] = site.run(TURNS + FULL_LOG)
    for url in (redis.url, f"sqlite://{site.folder}/counters", "memory://"):
        site.settings["RATELIMIT"]["STORE_URL"] = url
        logs[url.partition(":")[0]] = site.run(TURNS + FULL_LOG)
    print("µs for api.hit on a sliding log of 10,000:")
    print(*(f"  {name}: {figures}" for name, figures in logs.items()), sep="", end="", flush=True)


def megabytes(web):
    status = Path(f"/proc/{next(iter(web.pids))}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def customers(site, redis, postgres):
    settings = postgres.new_database()
    site.settings |= {"DATABASES": {"default": settings}, "RATELIMIT": {"STORE_URL": redis.url}}
    site.manage("migrate")
    limits = '{ rate = "9/d" }, { tier = "pro", rate = "99/d" }'
    site.policies("tiers.pro = {}\n" + policy(name="site", limits=limits, key="ip"))
    web = site.serve("gunicorn", 1)
    web.get("/api/plain/")
    time.sleep(2)
    empty = megabytes(web)
    web.stop()
    with postgres.connect(settings["NAME"]) as database:
        database.execute(CUSTOMERS + MANY_ADDRESSES)

    web = site.serve("gunicorn", 1, until_answers=False)
    time.sleep(3)  # For Django's own start-up.
    first = web.get("/api/plain/", source="127.9.9.9")
    assert first.headers["X-RateLimit-Limit"] == "99"
    print(f"A million assignments, overrides and quota rows. The first answer: {first.seconds:.2f} s")
    web.pids = {web.get("/pid/").body.decode()}
    print(f"  the slowest request while they are read: {slowest(web, lambda: time.sleep(25)):.2f} s")
    print(f"  the slowest while 10,000 are assigned: {slowest(web, lambda: site.run(BULK_EDIT)):.2f} s")
    assert web.get("/api/plain/", source="127.200.9.9").headers["X-RateLimit-Limit"] == "99"
    redis.client.flushall()
    web.get("/api/plain/", source="127.9.9.9")
    time.sleep(2)
    assert web.get("/api/plain/", source="127.9.9.9").headers["X-RateLimit-Remaining"] == "96"
    print(f"  the worker's peak, after Redis was emptied too: {megabytes(web)} MB; with no rows, {empty} MB")


def statements(site, postgres):
    settings = site.settings["DATABASES"]["default"] = postgres.new_database()
    site.manage("migrate")
    site.policies(policy(limits='{ rate = "999/month" }, { rate = "999/month", unit = "tokens" }', where=""))
    with postgres.connect(settings["NAME"]) as database:
        database.execute(THREE_MONTHS)
        database.execute("VACUUM ANALYZE")
    asked = ["--policy", "api", "--on", "2026-02-28", "--format", "csv"]
    print(
        "Statements for 100,000 subjects: {:.1f} s, {:.0f} MB".format(
            *timed_command(site, "ratelimit_statements", *asked)
        )
    )


def slowest(web, work):
    """Of steady requests, during the work and for two seconds after it."""
    seconds = []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(lambda: (work(), time.sleep(2)))
        while not working.done():
            seconds.append(web.get("/api/plain/", source=f"127.3.3.{len(seconds) % 200 + 1}").seconds)
            time.sleep(0.02)
        working.result()
    return max(seconds)


def main():
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(PostgreSQL("-N", "100")), stack.enter_context(Redis())
        mariadb = stack.enter_context(MariaDB())
        site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        stores(site, redis, {"PostgreSQL": postgres.new_database(), "MariaDB": mariadb.new_database()})
        customers(site, redis, postgres)
        statements(site, postgres)


if __name__ == "__main__":
    main()
