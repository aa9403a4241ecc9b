"""Reports at scale: 5 million log rows and 100,000 subjects on PostgreSQL with default settings."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tests.harness.live import Site
from tests.harness.servers import PostgreSQL, Redis

ROWS, SUBJECTS, DAYS = 5_000_000, 100_000, int(os.environ.get("DAYS", 30))
# Subjects and their 20 routes are drawn evenly, which leaves roll-ups almost nothing to merge.
FILL = f"""
    INSERT INTO ratelimit_app_requestlog (time, policy, tier, route, view, method, status, outcome, lead,
        store_failed, requests, cost, asked, wait_ms, subject, batch)
    SELECT extract(epoch FROM now())::bigint - {DAYS} * 86400 + n::bigint * {DAYS} * 86400 / {ROWS},
        'api', (ARRAY['free', 'pro'])[1 + who % 2], '/api/' || floor(random() * 20), 'view', 'GET',
        CASE WHEN refused THEN 429 ELSE 200 END, CASE WHEN refused THEN 1 ELSE 3 END, 2,
        false, 1, CASE WHEN refused THEN 0 ELSE 1 END, 1, 0, 'tenant:' || who, n / 100
    FROM (SELECT n, floor(random() * {SUBJECTS})::int AS who, random() < 0.05 AS refused
          FROM generate_series(1, {ROWS}) n) requests;
    INSERT INTO ratelimit_app_pendingbatch (id, first, last, size)
    SELECT batch, min(time), max(time), count(*) FROM ratelimit_app_requestlog GROUP BY batch;
"""
SIGN_IN = """
    from django.test import Client
    (browser := Client()).force_login(Member.objects.create(is_staff=True, is_superuser=True))
    print(browser.cookies.output(["value"], "").strip())
"""


def timed_command(site, *arguments):
    """Seconds and peak megabytes."""
    started = time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "django", *map(str, arguments)], env=site.env, **quiet)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.monotonic() - started, used.ru_maxrss / 1024


def show_pages(web, cookie, pages):
    for page in pages:
        answers = [web.get(f"/admin/ratelimit_app/{page}", cookie) for _ in range(3)]
        assert {answer.status for answer in answers} == {200}, page
        print(f"{page:<58}{median(answer.seconds for answer in answers):6.2f} s", flush=True)


def main():
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(PostgreSQL("-N", "100")), stack.enter_context(Redis())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = Site(folder, stack, DATABASES={"default": postgres.settings})
        site.settings["RATELIMIT"] = {"STORE_URL": redis.url, "LOG_RETENTION_DAYS": DAYS // 2}
        site.manage("migrate")
        with postgres.connect() as database:
            database.execute(FILL)
            database.execute("VACUUM ANALYZE")
            seconds, peak = timed_command(site, "ratelimit_aggregate")
            print(f"aggregate: {ROWS / seconds:,.0f} rows a second, {peak:.0f} MB", flush=True)
            database.execute("VACUUM ANALYZE")  # As autovacuum would have.
        assert sum(site.report()["api"][name] for name in ("allowed", "refused")) == ROWS

        web, cookie = site.serve("uvicorn", 1), {"Cookie": site.run(SIGN_IN).strip()}
        month = time.strftime("since=%Y-%m-%d", time.gmtime(time.time() - 30 * 86_400))
        filters = [
            "",
            "?ranked=1",
            f"?{month}",
            f"?{month}&ranked=1",
            "?endpoint=/api/7",
            f"?subject=tenant:77&{month}",
        ]
        show_pages(web, cookie, [f"dailyusage/{query}" for query in filters])
        show_pages(
            web,
            cookie,
            [f"requestlog/{query}" for query in ("", "?q=tenant:77", "?outcome__exact=1", "?policy=rare")],
        )
        show_pages(web, cookie, ["recentusage/", "subject/?subject=tenant:77", f"dailyusage/csv/?{month}"])
        peak = Path(f"/proc/{web.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        print(f"the server's peak, CSV included: {int(peak) / 1024:.0f} MB")
        print("prune half: {:.0f} s, {:.0f} MB".format(*timed_command(site, "ratelimit_prune")))


if __name__ == "__main__":
    main()
