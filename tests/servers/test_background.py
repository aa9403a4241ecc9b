"""What a worker does between requests, with its waits shortened."""

import time

from tests.harness.calls import policy
from tests.harness.live import open_request
from tests.harness.servers import eventually


def test_a_running_requests_lease_is_renewed(redis_site, redis):
    redis_site.settings["CONSTANTS"] = {"core.leases.RENEWAL_SECONDS": 0.1}
    redis_site.policies(policy(limits="{ in_flight = 1 }"))
    web = redis_site.serve("gunicorn", 1)
    with open_request(web, "/api/plain/?mark=running&sleep=5"):
        eventually(redis_site.marks)
        (key,) = redis.client.keys("*:concurrency:")

        def expiry():
            return redis.client.zrange(key, 0, 0, withscores=True)[0][1]

        first = expiry()
        eventually(lambda: expiry() > first, 3)


def test_a_quota_is_restored_after_a_flush(redis_site, redis):
    redis_site.policies(policy("3/month"))
    web = redis_site.serve("gunicorn", 1)
    assert web.passes("/api/plain/", 3) == 3
    redis.client.flushdb()
    assert web.get("/api/plain/").status == 200
    web.stop()  # However short a worker's life is.
    assert redis_site.run("print(api.peek('api', 'ip:127.0.0.1').remaining)").strip() == "0"


def test_an_idle_or_frozen_worker_sends_nothing_and_then_sees_edits(redis_site, redis):
    redis_site.settings["CONSTANTS"] = {"policies.watcher.IDLE_SECONDS": 0.2}
    redis_site.policies(policy("500/s"))
    web = redis_site.serve("uvicorn", 1)
    assert web.get("/api/plain/").headers["X-RateLimit-Limit"] == "500"

    def is_silent():
        before = redis.client.info()["total_commands_processed"]
        time.sleep(1)
        return redis.client.info()["total_commands_processed"] == before + 1

    eventually(is_silent, 5)
    redis_site.policies(policy("600/s"))
    assert web.get("/api/plain/").headers["X-RateLimit-Limit"] == "600"
    web.freeze()
    redis_site.policies(policy("700/s"))
    time.sleep(1)
    with open_request(web, "/api/plain/") as waiting:
        web.thaw()
        assert b"ratelimit-limit: 700" in waiting.recv(4096).lower()


def test_a_write_that_bypasses_signals_arrives(redis_site):
    redis_site.settings["CONSTANTS"] = {"policies.watcher.SWEEP_SECONDS": 0.3}
    redis_site.policies(policy("500/s"))
    web = redis_site.serve("gunicorn", 1)
    assert web.get("/api/plain/").headers["X-RateLimit-Limit"] == "500"
    redis_site.run('models.Limit.objects.update(rate="777/s")')
    eventually(lambda: web.get("/api/plain/").headers["X-RateLimit-Limit"] == "777", 5)


def test_a_worker_that_starts_without_its_database_has_the_policies_and_entries(redis_site, redis):
    redis_site.policies(policy("3/h", key="ip"))
    redis_site.run('models.AccessRule.objects.create(subject="net:127.0.0.9/32")')
    assert redis_site.serve("gunicorn", 1).passes("/api/plain/", 1) == 1
    eventually(lambda: redis.client.keys("*:entries"))
    redis_site.settings["DATABASES"]["default"]["NAME"] = "/no/such/folder/db.sqlite3"
    web = redis_site.serve("gunicorn", 1)
    assert web.passes("/api/plain/", 5) == 2
    assert web.get("/free/", source="127.0.0.9").status == 403


def test_a_stream_that_nobody_closes_returns_its_slot(redis_site):
    redis_site.settings["RATELIMIT"] = {"LOG": "off"}
    redis_site.settings["CONSTANTS"] = {
        "core.abandoned._LOOK_SECONDS": 0.05,
        "usage.metrics.available": False,
    }
    redis_site.policies(policy(limits="{ in_flight = 1 }"))
    printed = redis_site.run("""
        import gc
        from django.test import Client
        from tests.harness.servers import eventually
        stream = Client().get("/api/stream/")
        print(Client().get("/api/plain/").status_code)
        del stream
        gc.collect()
        eventually(lambda: Client().get("/api/plain/").status_code == 200, 3)
    """)
    assert printed.strip() == "429"


def test_erasing_a_subject_reaches_what_other_workers_have_yet_to_write(redis_site):
    redis_site.policies(policy("99/h", key="ip"))
    web = redis_site.serve("gunicorn", 1)
    redis_site.run(f"""
        import time, urllib.request
        from ratelimit_app.lookup.forgetting import forget
        api.peek("api", "warm")
        time.sleep(1.1 - time.time() % 1)  # Just after the worker's last write.
        urllib.request.urlopen("{web.address}/api/plain/")
        forget("ip:127.0.0.1")
    """)
    web.stop()
    assert list(redis_site.report("subject")) == ["erased"]


def test_a_command_says_when_migrate_was_forgotten(site):
    (site.folder / "db.sqlite3").unlink()
    done = site.manage("ratelimit_report", check=False)
    assert done.stderr.endswith("Our tables are missing or out of date. Run `manage.py migrate`.\n")
    assert "Traceback" not in done.stderr


def test_a_new_process_keeps_what_is_known_of_an_account(redis_site):
    redis_site.settings["RATELIMIT"] = {"KEYS": {"tenant": "tests.site.hooks.tenant"}}
    redis_site.policies("tiers.pro = {}\n" + policy("9/month", key="tenant"))
    redis_site.run("api.hit('api', api.Account(17, renews='2026-05-15'))")
    printed = redis_site.run("""
        api.assign_tier(api.Account(17, name="Acme"), "pro")
        print(api.usage("api", "tenant:17")[0].start.day)
    """)
    assert printed == "15\n"
