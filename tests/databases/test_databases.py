import json
import os
import subprocess
import sys
import time
from textwrap import dedent

import pytest

from tests.harness.calls import policy
from tests.harness.live import ROOT
from tests.harness.servers import PostgreSQL

WITHOUT_THE_LOG = """
    import time
    from django.test import Client
    client, seconds = Client(), []
    client.force_login(Member.objects.create(handle="operator", is_staff=True, is_superuser=True))
    api.hit("api", "job:1", 2), api.hit("api", "job:1")
    for page in ("subject/?subject=job:1", "dailyusage/", "dailyusage/csv/", "requestlog/", "policy/"):
        began = time.monotonic()
        assert "database cannot be read" in client.get(f"/admin/ratelimit_app/{page}").text, page
        seconds.append(time.monotonic() - began)
    began = time.monotonic()
    asked = {"subject": "job:1", "policy": "api"}
    page = client.post("/admin/ratelimit_app/subject/reset/", asked, follow=True)
    assert "Reset api for job:1" in page.text
    assert api.hit("api", "job:1").allowed
    print(max(*seconds, time.monotonic() - began), time.time())
"""


@pytest.mark.parametrize("kind", ["postgres", pytest.param("mariadb", marks=pytest.mark.chaos)])
def test_usage_and_the_policy_file_work_on(kind, request):
    database = request.getfixturevalue(kind).new_database()
    files = [f"tests/quick/test_{name}.py" for name in ("usage", "ledger", "quotas", "tables", "policy_file")]
    files += [f"tests/admin/test_{name}.py" for name in ("editing", "incidents")]
    env = {**os.environ, "SITE_SETTINGS": json.dumps({"DATABASES": {"default": database}})}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files]
    run = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_logs_can_live_in_another_database(site, postgres):
    site.settings["DATABASES"]["logs"] = postgres.new_database()
    site.settings["RATELIMIT"] = {"LOG_DATABASE": "logs"}
    site.manage("migrate", "--database", "logs")
    site.policies('[policies.api]\nlimits = [{ rate = "1/h" }]')
    counts = site.run("""
        from django.core.management import call_command
        api.hit("api", "job"), api.hit("api", "job")
        call_command("ratelimit_aggregate")
        print(*(model.objects.using(alias).count() for alias in ("default", "logs")
                for model in (models.RequestLog, models.DailyUsage)))
    """)
    assert counts.split()[-4:] == ["0", "0", "2", "2"]


@pytest.mark.chaos
def test_assignments_made_at_once_do_not_deadlock(site, mariadb):
    site.settings["DATABASES"]["default"] = mariadb.new_database()
    site.manage("migrate")
    site.policies("tiers.free.default = true\ntiers.pro = {}")
    printed = site.run("""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(12) as pool:
            list(pool.map(lambda number: api.assign_tier(f"org:{number // 12}", "pro"), range(1200)))
        print(models.TierAssignment.objects.count())
    """)
    assert printed.strip() == "100"


@pytest.mark.parametrize("fault", ["stop", pytest.param("freeze", marks=pytest.mark.chaos)])
def test_pages_and_exits_do_not_wait_for_a_dead_log_database(redis_site, stack, fault):
    site, logs = redis_site, stack.enter_context(PostgreSQL())
    site.settings["DATABASES"]["logs"] = logs.settings
    site.settings["RATELIMIT"] = {"LOG_DATABASE": "logs"}
    site.policies(policy("2/month"))
    getattr(logs, fault)()
    stack.callback(logs.thaw)
    done = site.manage("shell", "-v0", "-c", site.prelude + dedent(WITHOUT_THE_LOG), check=False)
    assert done.returncode == 0, done.stderr
    slowest, ended_at = map(float, done.stdout.split())
    assert slowest < 2.5
    assert time.time() - ended_at < (2 if fault == "stop" else 4)
    assert "3 requests could not be written" in done.stderr
