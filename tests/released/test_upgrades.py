"""What a release stored opens whole: this checkout observes what the release itself observed."""

import json

import pytest

from . import stored

RELEASES = sorted(path.parent for path in stored.HERE.glob("*/database.sql"))


@pytest.mark.parametrize("store", ["embedded", "redis"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_site_is_upgraded_whole(site, redis, release, store):
    stored.configure(site, redis if store == "redis" else None)
    stored.load_sqlite(site.folder / "db.sqlite3", (release / "database.sql").read_text())
    stored.load_sqlite(site.folder / "db.ratelimit.sqlite3", (release / "embedded.sql").read_text())
    stored.load_redis(redis.client, json.loads((release / "redis.json").read_text()))
    site.manage("migrate")
    assert site.manage("ratelimit_import", release / "policies.toml", "--prune") == "No changes.\n"
    observed = json.loads(stored.run_scenario(site, "observe"))
    assert observed == json.loads((release / "observed.json").read_text())
