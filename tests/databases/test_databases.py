import json
import os
import subprocess
import sys

import pytest

from tests.harness.live import ROOT
from tests.harness.servers import MariaDB


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_usage_and_the_policy_file_work_on(kind, request, stack):
    server = request.getfixturevalue("postgres") if kind == "postgresql" else stack.enter_context(MariaDB())
    database = server.new_database() if kind == "postgresql" else server.settings
    files = ["tests/quick/test_usage.py", "tests/quick/test_policy_file.py", "tests/quick/test_admin.py"]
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
