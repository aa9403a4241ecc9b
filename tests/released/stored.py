"""Keeps what a release stored, as text, and puts it back.

To pin a release, check it out beside this one, write its policies.toml, and run:

    python -m tests.released.stored 1.0.0 ../that-checkout
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from tests.harness.live import Site
from tests.harness.servers import Redis

HERE = Path(__file__).parent


def configure(site, redis=None):
    site.settings["RATELIMIT"] = {"KEYS": {"tenant": "tests.site.hooks.tenant"}}
    if redis:
        cache = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis.url, "KEY_PREFIX": "shop"}
        site.settings["CACHES"] = {"default": cache}


def run_scenario(site, step):
    return site.run(f"import runpy; runpy.run_path({str(HERE / 'scenario.py')!r})[{step!r}]()")


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        return "".join(f"{line}\n" for line in database.iterdump() if '"django_session" VALUES' not in line)


def load_sqlite(path, script):
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def dump_redis(client):
    """Counters only: the notes that workers leave for each other are written anew."""
    found = {}
    for key in sorted(client.keys("*{@*")):
        match client.type(key):
            case b"string":
                value = client.get(key).hex()
            case b"list":
                value = [item.hex() for item in client.lrange(key, 0, -1)]
            case _:
                value = {ticket.decode(): end for ticket, end in client.zrange(key, 0, -1, withscores=True)}
        found[key.decode()] = value
    return found


def load_redis(client, values):
    for key, value in values.items():
        if isinstance(value, str):
            client.set(key, bytes.fromhex(value))
        elif isinstance(value, list):
            client.rpush(key, *map(bytes.fromhex, value))
        else:
            client.zadd(key, value)


def pin(release, checkout):
    pinned = HERE / release
    for store in ("embedded", "redis"):
        with ExitStack() as stack:
            site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
            site.extra_env = {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
            redis = stack.enter_context(Redis()) if store == "redis" else None
            configure(site, redis)
            assert site.run("print(api.__file__)").startswith(str(checkout))
            site.manage("migrate")
            site.policies((pinned / "policies.toml").read_text())
            run_scenario(site, "use")
            if redis:
                (pinned / "redis.json").write_text(json.dumps(dump_redis(redis.client), indent=1) + "\n")
            else:
                (pinned / "embedded.sql").write_text(dump_sqlite(site.folder / "db.ratelimit.sqlite3"))
            (pinned / "database.sql").write_text(dump_sqlite(site.folder / "db.sqlite3"))
            (pinned / "observed.json").write_text(run_scenario(site, "observe"))


if __name__ == "__main__":
    pin(sys.argv[1], Path(sys.argv[2]).resolve())
