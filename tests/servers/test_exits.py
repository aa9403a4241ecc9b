"""Usage is recorded however the process ends."""

import sys

import pytest

from tests.harness.calls import policy
from tests.harness.live import Web, open_request
from tests.harness.servers import eventually, free_port

JOBS = """
from ratelimit_app import api

def hit(number):
    return api.hit("api", f"job:{number}").allowed
"""


def test_job_runners_and_process_pools_log_every_hit(redis_site, redis):
    site = redis_site
    site.policies(policy("5/h"))
    (site.folder / "jobs.py").write_text(JOBS)
    site.run(f"""
        import multiprocessing, jobs, redis, rq
        from concurrent.futures import ProcessPoolExecutor
        context = multiprocessing.get_context("fork")
        with context.Pool(2) as pool:  # It terminates its workers.
            pool.map(jobs.hit, range(20))
        with ProcessPoolExecutor(2, context) as pool:
            list(pool.map(jobs.hit, range(20)))
        queue = rq.Queue(connection=redis.Redis.from_url({redis.url!r}))
        for number in range(3):
            queue.enqueue(jobs.hit, number)
        worker = rq.Worker([queue])
        worker.subscribe = worker.unsubscribe = lambda: None  # Its listener can take a minute to stop.
        worker.work(burst=True, logging_level="ERROR")
    """)
    assert site.report()["api"]["allowed"] == 43


def test_a_pools_worker_ends_even_if_the_signal_did_not_wake_it(redis_site):
    """That is a rare race. Sending the signal to another thread has the same effect every time."""
    redis_site.policies(policy("5/h"))
    printed = redis_site.run("""
        import multiprocessing, signal, threading
        def work():
            api.hit("api", "job")
            threading.Timer(0.1, signal.raise_signal, [signal.SIGTERM]).start()
            threading.Event().wait(20)
        api.hit("api", "parent")
        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        worker.join(5)
        print(worker.exitcode)
        worker.kill()
    """)
    assert printed == "-15\n"
    assert redis_site.report()["api"]["allowed"] == 2


@pytest.mark.parametrize("middleware", [[], ["tests.site.hooks.sync_only"]], ids=["decorators", "sync chain"])
def test_uvicorn_loses_nothing_when_no_async_code_of_ours_runs(redis_site, middleware):
    ours = ["ratelimit_app.middleware.RateLimitMiddleware"] if middleware else []
    redis_site.settings |= {"MIDDLEWARE": ours + middleware, "ROOT_URLCONF": "decorated"}
    (redis_site.folder / "decorated.py").write_text(
        "from django.urls import path\nfrom ratelimit_app.decorators import ratelimit\n"
        "from tests.site.views import pid, plain\n"
        "urlpatterns = [path('pid/', pid), path('', ratelimit(key='ip', rate='9/h', group='g')(plain))]\n"
    )
    web = redis_site.serve("uvicorn", 1)
    assert web.passes("/", 5) == 5
    web.stop()
    assert redis_site.report()["g"]["allowed"] == 5


def test_granian_returns_a_failed_async_streams_slot_and_loses_nothing(redis_site, stack):
    site, port = redis_site, free_port()
    site.policies(policy(limits="{ in_flight = 1 }"))
    command = [
        sys.executable,
        "-m",
        "granian",
        "--interface",
        "wsgi",
        "--port",
        str(port),
        "--blocking-threads",
        "2",
    ]
    web = stack.enter_context(
        Web([*command, "tests.site.wsgi:application"], port, env=site.env, cwd=site.folder)
    )
    assert web.get("/api/plain/").status == 200
    with open_request(web, "/api/astream/?raise") as connection:
        connection.recv(4096)
    eventually(lambda: web.get("/api/plain/").status == 200, 3)
    web.stop()
    assert site.report()["api"]["allowed"] == 3
