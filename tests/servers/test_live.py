"""Multi-worker gunicorn and uvicorn."""

import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest
from celery import Celery

from ratelimit_app.core.limits import RATE_ALGORITHMS
from tests.conftest import redis_cache
from tests.harness.calls import policy
from tests.harness.live import SERVERS, open_request, start_nginx
from tests.harness.servers import eventually, free_port

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
SLOT = "{ in_flight = 1 }"


@pytest.mark.parametrize(("kind", "workers"), [("gunicorn", 4), ("uvicorn", 2)])
@pytest.mark.parametrize("store", ["redis", pytest.param("embedded", marks=pytest.mark.chaos)])
def test_exactly_100_of_800_concurrent_requests_pass(site, redis, store, kind, workers):
    if store == "redis":
        site.settings["CACHES"] = redis_cache(redis.url)
    counting = RATE_ALGORITHMS[:4]
    site.policies(
        "".join(
            policy(
                name=name,
                where=f'paths = ["/api/users/{name}"]',
                limits=f'{{ rate = "100/month", algorithm = "{name}" }}',
            )
            for name in counting
        )
    )
    web = site.serve(kind, workers, *(["--preload"] if kind == "gunicorn" else []))
    for name in counting:
        assert web.burst(f"/api/users/{name}", 800, 100) == {200: 100, 429: 700}
    web.stop()
    assert {(row["allowed"], row["refused"]) for row in site.report().values()} == {(100, 700)}
    assert (site.folder / "db.ratelimit.sqlite3").exists() == (store == "embedded")


@pytest.mark.parametrize("kind", SERVERS)
def test_running_a_paid_api(redis_site, kind):
    site, paths = redis_site, ["/api/plain/", "/api/drf/", "/api/ninja/sync", "/api/ninja/async"]
    site.settings["AUTHENTICATION_BACKENDS"] = ["tests.site.hooks.MarkingBackend"]
    logins = ["/login/", "/admin/login/", "/api-token/"]
    site.policies(
        "tiers.free.default = true\ntiers.pro = {}\n"
        + policy(limits='{ rate = "1/h" }, { tier = "free", rate = "3/h" }, { tier = "pro", rate = "6/h" }')
        + "".join(
            policy("5/m", path, f'paths = ["{path}"]', key="ip", count=["login_failed"]) for path in logins
        )
    )
    credentials = json.loads(
        site.run("""
        import json
        from django.test import Client
        from rest_framework.authtoken.models import Token
        found = []
        for number in range(8):
            user = Member(handle=f"u{number}", is_staff=True)
            user.set_password("right")
            user.save()
            api.assign_tier(user, "pro" if number % 2 else None)
            (browser := Client()).force_login(user)
            cookie = {"Cookie": browser.cookies.output(["value"], "").strip()}
            token = {"Authorization": f"Token {Token.objects.create(user=user)}"}
            found.append(cookie if number < 2 else token)
        print(json.dumps(found))
    """)
    )
    web = site.serve(kind)

    def passed(which):
        return [
            web.passes(path, 10, headers=headers)
            for path, headers in zip(paths, credentials[which::2], strict=True)
        ]

    assert (passed(0), passed(1)) == ([3] * 4, [6] * 4)
    site.run("""
        from datetime import timedelta
        from django.utils import timezone
        for user in Member.objects.all():
            if int(user.handle[1]) % 2 == 0:
                api.assign_tier(user, "pro")
            else:
                models.Override.objects.create(subject=f"user:{user.pk}", rate="900/h",
                    policy=models.Policy.objects.get(name="api"), until=timezone.now() + timedelta(seconds=4))
    """)
    time.sleep(1)  # The promise under test.
    assert (passed(1), passed(0)) == ([10] * 4, [3] * 4)

    csrf = {**FORM, "Cookie": "csrftoken=" + "a" * 32, "X-CSRFToken": "a" * 32}
    for path in logins:
        good = [web.get(path, csrf, "POST", "username=u0&password=right").status for _ in range(7)]
        assert set(good) == {200 if path == "/api-token/" else 302}
        before = len(site.marks())
        guesses = web.burst(path, 100, 100, headers=csrf, method="POST", body="username=u0&password=no")
        assert guesses == {400 if path == "/api-token/" else 200: 5, 429: 95}
        assert len(site.marks()) - before == 5
    eventually(lambda: passed(1) == [0] * 4, 5)


def test_a_thread_waits_in_a_shaper_only_while_there_is_room(redis_site):
    redis_site.settings["RATELIMIT"] = {"MAX_WAITING": 2}
    redis_site.policies(policy(limits='{ rate = "2/s", algorithm = "leaky_bucket", burst = 8 }'))
    assert redis_site.serve("gunicorn", 1).burst("/api/plain/", 8) == {200: 3, 429: 5}


def test_under_asgi_waiters_and_clients_that_leave(redis_site, redis):
    site, shaper = redis_site, '{ rate = "1/s", algorithm = "leaky_bucket", burst = 3 }'
    site.policies(
        policy(name="shaped", where='paths = ["/api/async"]', limits=shaper)
        + policy(name="ninja", where='paths = ["/api/ninja/*"]', limits=shaper)
        + policy(name="slot", where='paths = ["/api/plain", "/api/*stream", "/api/health"]', limits=SLOT)
    )
    key = site.run("""
        from rest_framework.authtoken.models import Token
        print(Token.objects.create(user=Member.objects.create()))
    """)
    web = site.serve("uvicorn", 1)

    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(web.get, "/api/ninja/async", {"Authorization": key.strip()}) for _ in range(3)]
        web.get("/api/async/?mark=first")
        with open_request(web, "/api/async/?mark=left"):
            time.sleep(0.2)
        assert web.get("/free/").seconds < 0.7  # The loop is free while they wait.
        assert web.get("/api/async/?mark=third").seconds > 1
        assert sorted(round(one.result().seconds - 0.2) for one in waiting) == [0, 1, 2]
    assert site.marks() == ["first", "third"]

    def slots():
        return sum(map(redis.client.zcard, redis.client.keys("*:concurrency:")))

    with open_request(web, "/api/plain/?sleep=1"):
        eventually(slots)
    time.sleep(0.3)
    assert slots() == 1  # The sync view is still running.
    eventually(lambda: not slots(), 3)
    for path in [
        "astream/?chunks=99&sleep=0.1",
        "astream/?chunks=999&size=999999",
        "astream/?raise&sleep=0.1",
        "stream/?raise",
    ]:
        with open_request(web, f"/api/{path}") as connection:
            connection.recv(10)
        eventually(lambda: not slots(), 3)
    assert web.get("/api/health").status == 200


def test_a_leaky_bucket_behaves_as_nginx_does(redis_site, stack, tmp_path):
    limited = (
        f"limit_req zone=one burst=3; limit_req_status 429; root {tmp_path}; try_files /nginx.conf =404;"
    )
    zone = "limit_req_zone $binary_remote_addr zone=one:1m rate=2r/s;"
    nginx = start_nginx(stack, tmp_path, f"location / {{ {limited} }}", zone)
    redis_site.policies(policy(limits='{ rate = "2/s", algorithm = "leaky_bucket", burst = 4 }'))

    def pattern(web):
        with ThreadPoolExecutor(7) as pool:
            answers = list(pool.map(lambda _: web.get("/api/async/"), range(7)))
        return sorted((answer.status, round(answer.seconds * 2)) for answer in answers)

    assert (
        pattern(redis_site.serve("uvicorn", 1))
        == pattern(nginx)
        == [(200, n) for n in range(4)] + [(429, 0)] * 3
    )


@pytest.mark.chaos
def test_20000_requests_are_reported_exactly(redis_site, redis, postgres):
    site = redis_site
    site.settings |= {"DATABASES": {"default": postgres.new_database()}, "CELERY_BROKER_URL": redis.url}
    site.settings["RATELIMIT"] = {"LOG_RETENTION_DAYS": 0, "METRICS_TOKEN": "hush"}
    (site.folder / "metrics").mkdir()
    site.extra_env["PROMETHEUS_MULTIPROC_DIR"] = str(site.folder / "metrics")
    site.manage("migrate")
    site.policies(policy("3000/month", key="ip") + policy("99999/month", "all", key="global"))
    web = site.serve("gunicorn", 4)

    def scrape():
        text = web.get("/ratelimit/metrics/", {"Authorization": "Bearer hush"}).body.decode()
        assert "127.0.0" not in text
        return sum(map(float, re.findall(r'requests_total{outcome="\w+",policy="api".*} (.*)', text)))

    seen = {"ip:127.0.0.2": web.burst("/api/plain/", 4000, source="127.0.0.2")}
    with postgres.connect(site.settings["DATABASES"]["default"]["NAME"]) as database:
        logged = "SELECT sum(requests) FROM ratelimit_app_requestlog WHERE policy = 'api'"
        eventually(
            lambda: database.execute(logged).fetchone()[0] == 4000, 2
        )  # From workers that are idle now.
        assert (scrape(), web.get("/ratelimit/metrics/").status) == (4000, 403)
        site.celery("worker", "--concurrency=3", "--loglevel=info", "--without-mingle")
        tasks = Celery(broker=redis.url, set_as_current=False)
        for number in range(3, 7):
            for _ in range(3):  # They overlap each other and the traffic.
                tasks.send_task("ratelimit_app.tasks.aggregate_usage", countdown=0.5)
            seen[f"ip:127.0.0.{number}"] = web.burst("/api/plain/", 4000, source=f"127.0.0.{number}")
        web.stop()

        def all_pruned():
            for task in ("aggregate_usage", "prune_request_logs"):
                tasks.send_task(f"ratelimit_app.tasks.{task}")
            return database.execute(logged).fetchone()[0] is None

        eventually(all_pruned, pause=0.3)
    reported = {
        name: Counter({200: row["allowed"], 429: row["refused"]})
        for name, row in site.report("subject").items()
    }
    assert reported == seen | {"global": {200: 15_000, 429: 5000}}


def test_beat_schedules_the_tasks_with_no_configuration(site, redis):
    site.settings["CELERY_BROKER_URL"] = redis.url
    beat = site.celery("beat", "--loglevel=debug")
    eventually(lambda: "aggregate_usage" in beat.output and "prune_request_logs" in beat.output)


def test_the_log_writer_does_not_lock_out_a_sqlite_projects_transactions(site):
    site.policies(policy("9999/s"))
    written = site.run("""
        import time
        from django.db import transaction
        for number in range(5):
            api.hit("api", "job")
            with transaction.atomic():
                Member.objects.count()
                time.sleep(0.4)
                Member.objects.create(handle=number)
            time.sleep(0.02)
        print(Member.objects.count())
    """)
    assert (written.strip(), site.report()["api"]["allowed"]) == ("5", 5)


def test_commands_work_with_redis_off_and_requests_before_migrate(site):
    site.settings |= {
        "CACHES": redis_cache(f"redis://127.0.0.1:{free_port()}"),
        "STATIC_ROOT": str(site.folder / "static"),
    }
    (site.folder / "db.sqlite3").unlink()
    web = site.serve("gunicorn", 1)
    assert web.burst("/api/search/", 5) == {200: 3, 429: 2}
    site.manage("collectstatic", "--noinput")
    site.manage("migrate")
    site.policies(policy("0/s"))
    eventually(lambda: web.get("/api/plain/").status == 429, 2)


@pytest.mark.parametrize("middleware", [["ratelimit_app.middleware.RateLimitMiddleware"], []])
def test_without_a_usable_store_the_server_refuses_to_start(site, middleware):
    site.settings["RATELIMIT"] = {"STORE_URL": "database://misspelt"}
    site.settings["MIDDLEWARE"] = middleware
    with pytest.raises(AssertionError, match="STORE_URL"):
        site.serve("uvicorn", 1)


def test_an_edit_reloads_only_its_own_subject(redis_site):
    redis_site.policies(policy("1/h"))
    printed = redis_site.run("""
        import time
        from ratelimit_app.runtime.limiter import limiter
        catalog = limiter().catalog
        policy = models.Policy.objects.get()
        many = (models.Override(subject=f"key:{n}", policy=policy, rate="5/h") for n in range(5000))
        models.Override.objects.bulk_create(many)
        snapshot = catalog().snapshot
        while not catalog().customers.is_whole:
            time.sleep(0.02)
        models.Override.objects.filter(subject="key:7").update(rate="6/h")
        models.Override.objects.create(subject="key:new", policy=policy, rate="9/h")
        print(api.peek("api", "key:new").remaining, api.peek("api", "key:4999").remaining)
        print(catalog().snapshot is snapshot, api.peek("api", "key:7").remaining)
    """)
    assert printed.split() == ["9", "5", "True", "5"]


def test_celery_workers_share_a_rate_and_a_cap(redis_site, redis):
    site = redis_site
    site.settings["CELERY_BROKER_URL"] = redis.url
    site.policies(policy(name="provider", where="", limits='{ rate = "5/s" }, { in_flight = 2 }'))
    worker = site.celery("worker", "--concurrency=4", "--loglevel=info", "--without-mingle")
    tasks = Celery(broker=redis.url, set_as_current=False)
    before = redis.calls("evalsha")
    for number in range(20):
        tasks.send_task("tests.site.tasks.call_provider", [0.3 if number < 6 else 0.01])
    eventually(lambda: len(site.marks()) == 20)
    calls = sorted(json.loads(mark) for mark in site.marks())
    admissions = [admitted for admitted, _, _, _ in calls]
    assert min(later - earlier for earlier, later in zip(admissions, admissions[5:], strict=False)) >= 10**6
    assert max(sum(start <= at < end for _, start, end, _ in calls) for _, at, _, _ in calls) == 2
    assert len({pid for *_, pid in calls}) == 4
    assert redis.calls("evalsha") - before < 20 * 8
    worker.stop()
    assert (site.report()["provider"]["allowed"], site.report()["provider"]["refused"]) == (20, 0)


def test_the_tutorials_roll_out_foretells_what_adopting_refuses(redis_site):
    """The operator's clicks come from another process, as they would."""
    site = redis_site
    site.policies(policy("12/h", where='paths = ["/api/plain/"]', key="ip"))
    site.prelude += dedent("""
        from django.test import Client
        from django.test.utils import instrumented_test_render
        from django.template import Template
        from tests.harness.forms import Tab
        Template._render = instrumented_test_render
        client = Client()
        client.force_login(Member.objects.get_or_create(handle="boss", is_staff=True, is_superuser=True)[0])
        pages = ["policy/1/change/", "policy/add/?name=search"]
    """)
    site.run("""
        for subject in ("ip:127.0.0.3", "ip:127.0.0.5"):
            models.Override.objects.create(subject=subject, policy_id=1, rate="17/h")
        for page, rate in zip(pages, ["7/h", "5/m"]):
            Tab(client, page).press("Try in shadow", limits__0__rate=rate)
    """)
    servers = [site.serve("gunicorn", 2), site.serve("uvicorn", 1)]

    def refusals(path, *sources):
        return [20 - sum(web.passes(path, 10, source=source) for web in servers) for source in sources]

    assert refusals("/api/plain/", "127.0.0.2", "127.0.0.3") + refusals("/api/search/", "127.0.0.2") == [
        8,
        3,
        17,
    ]
    time.sleep(1.5)  # For the log, which is promised within two seconds.
    foretold = site.run("""
        for page in pages:
            tab = Tab(client, page)
            print(*(row["would_refuse"] for row in tab.context["trial"]["subjects"]))
            tab.press("Adopt")
    """)
    time.sleep(1)  # An edit is promised within one.
    adopted = refusals("/api/plain/", "127.0.0.4", "127.0.0.5") + refusals("/api/search/", "127.0.0.4")
    assert list(map(int, foretold.split())) == adopted == [13, 3, 15]
    assert servers[0].passes("/api/search/", 5, source="127.0.0.2") == 2  # It had used 3.
