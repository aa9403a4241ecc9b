"""Requests a second and p99 under wrk, for one gunicorn or uvicorn worker. wrk shares the machine."""

import re
import subprocess
import sys
from contextlib import ExitStack
from statistics import median

from tests.harness.programs import program
from tests.harness.servers import Server, free_port

from .job import Job
from .services import Services

MANY = {"limits": ((10**9, 60),)}
SERVERS = {
    "gunicorn": (
        "-b 127.0.0.1:{port} --threads 8 --no-control-socket",
        {
            "ours": Job("middleware", "fixed_window", **MANY),
            "django-ratelimit": Job("django-ratelimit", **MANY),
            "no limiter": Job("no limiter"),
            "throttled-py": Job("throttled-py", "fixed_window", **MANY),
        },
    ),
    "uvicorn": (
        "--port {port} --no-access-log --lifespan off",
        {
            "ours": Job("middleware", "fixed_window", callers=1, **MANY),
            "limits.aio": Job("limits", "redispy", callers=1, **MANY),
            "no limiter": Job("no limiter", callers=1),
        },
    ),
}


def load(url):
    """Requests a second, and p99 in milliseconds."""
    command = [program("wrk"), "-t1", "-c32", "-d3s", "--latency", url]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in output, output
    value, unit = re.search(r"99%\s+([\d.]+)(\w+)", output).groups()
    milliseconds = float(value) * {"us": 0.001, "ms": 1, "s": 1000}[unit]
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1]), milliseconds


def main():
    with Services() as services:
        for kind, (options, jobs) in SERVERS.items():
            with ExitStack() as stack:
                urls = {}
                for number, (name, job) in enumerate(jobs.items()):
                    port = free_port()
                    command = [
                        sys.executable,
                        "-m",
                        kind,
                        "benchmarks.site:application",
                        *options.format(port=port).split(),
                    ]
                    stack.enter_context(Server(command, port, env=services.environment(job, number)))
                    urls[name] = f"http://127.0.0.1:{port}/timed/app5/item105/1/"
                rounds = [{name: load(url) for name, url in urls.items()} for _ in range(6)][1:]
            print(f"\n{kind:<24}requests/s  p99 ms")
            for name in urls:
                rate, p99 = (median(one[name][column] for one in rounds) for column in (0, 1))
                print(f"  {name:<22}{rate:10,.0f}{p99:8.1f}", flush=True)


if __name__ == "__main__":
    main()
