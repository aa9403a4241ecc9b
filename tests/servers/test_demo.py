import os
import re
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from tests.harness.docs import examples
from tests.harness.live import ROOT, Web
from tests.harness.servers import eventually, free_port

from .test_install import ENV


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_the_demo(tmp_path, stack, redis, store):
    port = free_port()
    env = ENV | {
        "PORT": str(port),
        "DEMO_DIR": str(tmp_path),
        "REDIS_URL": redis.url if store == "redis" else "",
    }
    web = stack.enter_context(Web([sys.executable, "manage.py", "demo"], port, cwd=ROOT, env=env))
    assert re.search(r"Password: \S{16}", web.output)
    assert web.get("/").body.count(b"Fire a burst<") == 6
    assert b"<b>5 in any 10 seconds</b>" in web.get("/").body
    assert b"Sign in as a customer" in web.get("/login/").body
    assert web.burst("/api/ping/", 30, 1) == {200: 20, 429: 10}
    words = len(web.get("/api/chat/", source="127.0.0.2").body.split())
    eventually(
        lambda: f'"used": {words},'.encode() in web.get("/ratelimit/usage/", source="127.0.0.2").body, 2
    )
    assert bool(redis.client.keys("demo:ratelimit:*ip:127.0.0.1*")) == (store == "redis")
    for token in re.findall(r"Authorization: (Token \w+)", web.output):
        assert web.get("/api/orders/", {"Authorization": token}).status == 200

    if store == "embedded":
        exec(examples("how-to/retry-as-a-client.md", "python")[0], client := {})
        started = time.monotonic()
        assert [
            client["http"].request("GET", f"{web.address}/try/token_bucket/").status for _ in range(7)
        ] == [200] * 7
        assert time.monotonic() - started > 1.9

        # Beat would wait a minute, so ask the demo's worker directly.
        ask = [sys.executable, "-m", "celery", "--app=project", "call", "ratelimit_app.tasks.aggregate_usage"]
        assert subprocess.run(ask, cwd=ROOT, env=env, capture_output=True).returncode == 0
        reports = "SELECT count(*) FROM ratelimit_app_dailyusage WHERE subject = 'ip:127.0.0.1'"
        eventually(lambda: sqlite3.connect(tmp_path / "db.sqlite3").execute(reports).fetchone()[0])

    os.killpg(web.process.pid, signal.SIGINT)
    web.process.wait(20)
    with pytest.raises(ProcessLookupError):
        os.killpg(web.process.pid, 0)
