"""Imports, admin pages and replays, small and large; and what a subject costs Redis."""

import random
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC
from pathlib import Path

from ratelimit_app.core.charges import charges_for
from ratelimit_app.core.counters import DECIDE, Call
from ratelimit_app.core.limits import ALGORITHM_NAMES, Limit
from ratelimit_app.core.policy import Policy
from ratelimit_app.core.rules import Rule
from ratelimit_app.stores.urls import open_store
from tests.harness.calls import policy
from tests.harness.live import Site
from tests.harness.servers import PostgreSQL, Redis

from .usage import SIGN_IN, show_pages, timed_command

CUSTOMERS = """
    INSERT INTO site_member (id, password, is_superuser, is_staff, handle)
    SELECT gen_random_uuid(), '', false, false, 'customer' || n FROM generate_series(1, 1000000) n;
    INSERT INTO ratelimit_app_override (subject, policy_id, rate, algorithm, note)
    SELECT 'user:' || id, 1, '9/s', '', '' FROM site_member LIMIT 100000;
    ANALYZE;
"""
PAGES = [
    "policy/",
    "policy/1/change/",
    "policy/by-tier/",
    "override/",
    "override/add/",
    "subject/?subject=user:1",
]


def admin(site, postgres):
    cookie = {"Cookie": site.run(SIGN_IN).strip()}
    print("start-up alone: {:.2f} s".format(timed_command(site, "check")[0]))
    for count in (10, 1000):
        limits = '{ rate = "9/s" }, { rate = "999/d" }'
        text = "".join(
            policy(name=f"p{n}", where=f'paths = ["/v{n}/*"]', limits=limits) for n in range(count)
        )
        (site.folder / "p.toml").write_text(text)
        seconds, _ = timed_command(site, "ratelimit_import", site.folder / "p.toml")
        print(f"\nimport {count} policies: {seconds:.2f} s")
        if count == 1000:
            print("with a million users and 100,000 overrides:")
            with postgres.connect() as database:
                database.execute(CUSTOMERS)
        web = site.serve("gunicorn", 1)
        show_pages(
            web,
            cookie,
            [*PAGES, "override/?q=customer777", "simulation/", "simulation/?rate=500/s&traffic=steady"],
        )
        web.stop()


def replays(site):
    (site.folder / "p.toml").write_text(
        policy(where='paths = ["/*"]', limits='{ rate = "10/m" }, { rate = "500/d" }')
    )
    for count in (100_000, 1_000_000):
        dice = random.Random(1)
        with (site.folder / "log").open("w") as log:
            for number in range(count):
                client = int(dice.paretovariate(0.2)) % 65_536
                when = time.strftime(
                    "%d/%b/%Y:%X +0000", time.gmtime(1.8e9 + number / 20 + dice.random() * 30)
                )
                request = f"GET /api/users/{dice.randrange(count)}?page=2 HTTP/1.1"
                log.write(
                    f'198.18.{client >> 8}.{client & 255} - - [{when}] "{request}" 200 512 "-" "curl/8"\n'
                )
        figures = timed_command(
            site, "ratelimit_replay", site.folder / "log", "--policies", site.folder / "p.toml"
        )
        print("replay {:,} lines: {:.1f} s, {:.0f} MB".format(count, *figures), flush=True)


def redis_costs(redis):
    print("\nalgorithm        hits  bytes a subject  µs of Redis a call")
    store = open_store(redis.url, 5, "ratelimit:")
    shapes = {"leaky_bucket": ("1/20s", "leaky_bucket", 2), "concurrency": ("", "concurrency", None, 5)}
    for name, hits in [*((name, 1) for name in ALGORITHM_NAMES), ("sliding_log", 100)]:
        rule = Rule(Policy(name="api", limits=(Limit.parse(*shapes.get(name, ("100/d", name))),)), UTC)
        subjects = [f"user:{number}" for number in range(100_000 // hits)]
        redis.client.flushall()
        before, busy = redis.client.info("memory")["used_memory"], redis.client.info("cpu")
        for start in range(0, 100_000, 100):
            batch = (subjects[(start + index) % len(subjects)] for index in range(100))
            store.run_many([Call(DECIDE, charges_for(rule.counters(""), subject, 1)) for subject in batch])
        size, after = (
            (redis.client.info("memory")["used_memory"] - before) / len(subjects),
            redis.client.info("cpu"),
        )
        seconds = sum(after[part] - busy[part] for part in ("used_cpu_sys", "used_cpu_user"))
        print(f"{name:<16}{hits:5}{size:17.0f}{seconds * 10:20.1f}", flush=True)


def main():
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(PostgreSQL("-N", "100")), stack.enter_context(Redis())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = Site(
            folder, stack, DATABASES={"default": postgres.settings}, RATELIMIT={"STORE_URL": redis.url}
        )
        site.manage("migrate")
        admin(site, postgres)
        replays(site)
        redis_costs(redis)


if __name__ == "__main__":
    main()
