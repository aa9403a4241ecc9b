"""Times one job. For each line read, it takes a turn and prints its microseconds for a request."""

import asyncio
import io
import itertools
import json
import random
import sys
import threading
import time
from collections import Counter
from types import SimpleNamespace

from django.conf import settings
from django.urls import resolve

from .job import ROUTES
from .site import address, application, bare_application, bare_urls, job, limited_urls, timed_path

loop = asyncio.new_event_loop()
identifiers = itertools.count()
routes = random.Random(1)


def send_wsgi(handler, calls, held=None):
    statuses = []
    for path, client in calls:
        environ = {
            "REQUEST_METHOD": "GET", "PATH_INFO": path, "REMOTE_ADDR": client, "SERVER_NAME": "x",
            "SERVER_PORT": "80", "wsgi.input": io.BytesIO(), "wsgi.url_scheme": "http",
        }  # fmt: skip
        response = handler(environ, lambda status, headers: None)
        statuses.append(response.status_code)
        response.close() if held is None else held.append(response)
    return statuses


async def send_asgi(handler, calls):
    statuses, waiting, view = [], iter(calls), resolve(calls[0][0]).func

    async def send(message):
        if "status" in message:
            statuses.append(message["status"])

    async def caller():
        for path, client in waiting:
            if job.direct:
                statuses.append((await view(SimpleNamespace(META={"REMOTE_ADDR": client}))).status_code)
                continue
            (messages := asyncio.Queue()).put_nowait({"type": "http.request"})
            scope = {"type": "http", "method": "GET", "path": path, "client": (client, 1), "headers": []}
            await handler(scope, messages.get, send)

    await asyncio.gather(*(caller() for _ in range(job.callers)))
    return statuses


def send(handler, calls, held=None):
    return (
        loop.run_until_complete(send_asgi(handler, calls)) if job.callers else send_wsgi(handler, calls, held)
    )


def timed(handler, count, expected):
    settings.ROOT_URLCONF = limited_urls if handler is application else bare_urls
    calls = [
        (timed_path(routes.randrange(ROUTES), number), address(number % job.clients))
        for number in itertools.islice(identifiers, count)
    ]
    started = time.perf_counter()
    statuses = send(handler, calls)
    seconds = time.perf_counter() - started
    assert expected is None or Counter(statuses) == {expected: count}, (job, Counter(statuses))
    return seconds / count * 1e6


def check():
    """A limiter that does not limit would be fast."""
    started, held = time.monotonic(), []
    statuses = Counter(send(application, [("/check/", address(0))] * 12, held))
    if job.variant == "leaky_bucket":
        assert statuses == {200: 12}, statuses
        assert time.monotonic() - started > 11 / 50
    else:
        assert statuses == {200: 5, 429: 7}, (job, statuses)


def writer_seconds():
    writers = [thread for thread in threading.enumerate() if thread.name == "ratelimit-log"]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in writers)


def main():
    check()
    timed(application, job.prefill or max(2 * job.clients, 400), None)
    time.sleep(1.2)  # For the log's first write, which connects.
    print("ready", flush=True)
    spent, warm_up = writer_seconds(), min(20, job.block // 5)
    for _ in sys.stdin:
        bare = timed(bare_application, min(job.block, 300), 200)
        timed(application, warm_up, None)
        limited = timed(application, job.block, 429 if job.refused else 200)
        before, spent = spent, writer_seconds()
        writer = (spent - before) / (warm_up + job.block) * 1e6
        print(json.dumps([bare, limited, writer]), flush=True)


if __name__ == "__main__":
    main()
