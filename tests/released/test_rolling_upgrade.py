"""A site on release 1.0.0 is upgraded under load, with old and new workers side by side for a minute."""

import json
import subprocess
import tarfile
import threading
import time
from collections import Counter

import pytest

from tests.conftest import redis_cache
from tests.harness.live import ROOT, Site
from tests.harness.programs import program

RELEASE = "dc3c5bc"
POLICIES = """
    [policies.metered]
    paths = ["/api/plain"]
    key = "ip"
    limits = [{ rate = "900000/month" }, { rate = "9000/m" }, { rate = "500000/h" }]

    [policies.small]
    paths = ["/api/health"]
    key = "ip"
    limits = [{ rate = "150/month" }, { rate = "500/h" }]
"""
METERED, SMALL = "/api/plain/", "/api/health"
STEADY, GONE, ONLY_OLD = "127.0.0.2", "127.0.0.3", "127.0.0.4"


class Balancer:
    """Sends steady requests to each server that it has been given, until that is taken out."""

    def __init__(self):
        self.answers, self._running = [], {}

    def add(self, web, sources):
        stop = threading.Event()
        thread = threading.Thread(target=self._send, args=(web, sources, stop), daemon=True)
        self._running[web] = stop, thread
        thread.start()

    def remove(self, web):
        stop, thread = self._running.pop(web)
        stop.set()
        thread.join()

    def remove_all(self):
        for web in list(self._running):
            self.remove(web)

    def _send(self, web, sources, stop):
        while not stop.wait(0.2):
            for source in sources:
                for path in (METERED, METERED, SMALL):
                    self.answers.append((path, source, web.get(path, source=source).status))


@pytest.fixture
def old_checkout(tmp_path):
    archive = tmp_path / "release.tar"
    made = subprocess.run([program("git"), "archive", "-o", archive, RELEASE], cwd=ROOT, capture_output=True)
    if made.returncode:
        pytest.skip("this copy has no git history")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


@pytest.mark.chaos
@pytest.mark.parametrize("database", ["postgres", "mariadb"])
def test_old_and_new_workers_side_by_side(tmp_path, stack, redis, old_checkout, database, request):
    databases = {"default": request.getfixturevalue(database).new_database()}
    old, new = (Site(tmp_path, stack, DATABASES=databases, CACHES=redis_cache(redis.url)) for _ in range(2))
    old.extra_env = {"PYTHONPATH": str(old_checkout), "PYTHONSAFEPATH": "1"}
    assert old.run("print(api.__file__)").startswith(str(old_checkout))
    old.manage("migrate")
    old.policies(POLICIES)
    old_web, balancer = old.serve("gunicorn", 2), Balancer()
    stack.callback(balancer.remove_all)
    balancer.answers += [(METERED, GONE, old_web.get(METERED, source=GONE).status) for _ in range(7)]
    balancer.add(old_web, [STEADY, ONLY_OLD])
    time.sleep(5)

    new.manage("migrate")
    new_web = new.serve("gunicorn", 2)
    balancer.add(new_web, [STEADY])
    for site in (old, new, old, new):  # Either release's roll-up may run meanwhile.
        time.sleep(15)
        site.manage("ratelimit_aggregate")
    new.policies(POLICIES.replace("900000/month", "950000/month").replace("9000/m", "9500/m"))
    time.sleep(1)
    assert [web.get(METERED).headers["X-RateLimit-Limit"] for web in (old_web, new_web)] == ["9500"] * 2
    balancer.remove(old_web)
    old_web.stop()
    time.sleep(2)
    balancer.remove(new_web)

    answers = Counter(balancer.answers)
    print(f"\n{len(balancer.answers)} requests: {dict(answers)}")
    assert {status for path, _source, status in answers if path == METERED} == {200}
    assert {status for path, _source, status in answers if path == SMALL} == {200, 429}
    assert answers[SMALL, STEADY, 200] == answers[SMALL, ONLY_OLD, 200] == 150
    assert new_web.get(SMALL, source=ONLY_OLD).status == 429
    new_web.stop()
    for web in (old_web, new_web):
        assert "Traceback" not in web.output

    for policy, path in (("metered", METERED), ("small", SMALL)):
        served = {f"ip:{source}": answers[path, source, 200] for source in (STEADY, GONE, ONLY_OLD)}
        asked = ["--policy", policy, "--format", "json"]
        reported = json.loads(new.manage("ratelimit_report", "--by", "subject", *asked))
        statements = json.loads(new.manage("ratelimit_statements", *asked))
        for rows, column in ((reported, "allowed"), (statements, "used")):
            found = Counter({row["subject"]: row[column] for row in rows})
            assert {subject: found[subject] for subject in served} == served
    hourly = new.run(f"print(sum(one.used for one in api.peek('metered', 'ip:{STEADY}').readings[-1:]))")
    assert int(hourly) == answers[METERED, STEADY, 200]
