"""The time that each limiter adds to a request, side by side. Arguments choose groups by name.

With BASELINE set to another checkout, each of our jobs also runs there, in the same turns.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from statistics import median

from tests.harness.servers import PostgreSQL, Redis

from .contenders import OURS
from .job import Job

BASELINE = os.environ.get("BASELINE")
BEFORE = " (baseline)"
ROUNDS = 101
MOST_REQUESTS = 75_000
ALGORITHMS = ["fixed_window", "sliding_log", "sliding_counter", "token_bucket", "leaky_bucket", "concurrency"]
THREE = ((5000, 60), (6000, 3600), (7000, 86_400))


def peers(**options):
    return {
        "django-ratelimit": Job("django-ratelimit", **options),
        "DRF throttle": Job("DRF throttle", **options),
        "django-smart-ratelimit": Job("django-smart-ratelimit", "fixed_window", **options),
        "limits": Job("limits", **options),
        "throttled-py": Job("throttled-py", "fixed_window", **options),
    }


def both(**options):
    return {who: Job(who, **options) for who in ("middleware", "decorator")}


def async_group(**options):
    ours = ["api"] if options.get("direct") else ["middleware", "decorator"]
    references = {
        f"limits.aio, {client}": Job("limits", client, **options) for client in ("redispy", "coredis")
    }
    return references, {who: Job(who, **options) for who in ours}


def pair(small, large):
    return {"small": small}, {"large": large}


SIGNED_IN = {"signed_in": True, "log": True}
FLOOD = {"limits": ((5, 86_400),), "clients": 1, "refused": True}
LOG = {"variant": "sliding_log", "clients": 1, "limits": ((10_000, 86_400),), "block": 10}

# Each group is its references and our jobs. Ratios are to the fastest reference.
GROUPS = {
    "one limit": (
        peers(),
        {f"{who}, {name}": job for name in ALGORITHMS for who, job in both(variant=name).items()}
        | {
            "embedded store": Job("middleware", embedded=True),
            "api.hit": Job("api"),
            "floor: one bare round trip": Job("floor"),
            "our script on a bare socket": Job("script", "fixed_window"),
        },
    ),
    "three limits": (peers(limits=THREE), both(limits=THREE)),
    "refused flood": (peers(**FLOOD), both(**FLOOD)),
    "50 async callers": async_group(callers=50, direct=True, block=1000),
    "one async caller, through the handler": async_group(callers=1),
    "one async caller": async_group(callers=1, direct=True),
    "signed in, tier, logging": (
        {"django-smart-ratelimit": Job("django-smart-ratelimit", "fixed_window", **SIGNED_IN)},
        {who: Job(who, block=5000, **SIGNED_IN) for who in ("middleware", "drf", "ninja")},
    ),
    "logging": ({"off": Job("middleware", block=5000)}, {"on": Job("middleware", log=True, block=5000)}),
    "not covered": (
        {},
        {
            "same path": Job("middleware", covered=False, block=1000),
            "ever-new paths, 1,000 policies": Job(
                "middleware", covered=False, new_paths=True, policies=1000, block=1000
            ),
        },
    ),
    "1,000 policies": pair(
        Job("middleware", new_paths=True), Job("middleware", new_paths=True, policies=1000)
    ),
    "100,000 users": pair(
        Job("middleware", signed_in=True, customers=500),
        Job("middleware", signed_in=True, customers=100_000, clients=100_000),
    ),
    "a log of 10,000": pair(
        Job("middleware", prefill=1, **LOG), Job("middleware", prefill=9990 - 12 * ROUNDS, **LOG)
    ),
}


def environment(job, redis, postgres, number):
    servers = {
        "redis": f"redis://127.0.0.1:{redis.port}/{number}",
        "database": postgres.new_database(),
        "file": str(redis.folder / f"{number}.sqlite3"),
    }
    return {**os.environ, "BENCHMARK_JOB": json.dumps(asdict(replace(job, servers=servers)))}


def measure(jobs, redis, postgres):
    """Each job's median bare and added microseconds. They take turns, so that noise hits them alike."""
    redis.client.flushall()
    with ExitStack() as stack:
        workers = {}
        for number, (name, job) in enumerate(jobs.items()):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            command, env = (
                [sys.executable, "-m", "benchmarks.worker"],
                environment(job, redis, postgres, number),
            )
            workers[name] = stack.enter_context(
                subprocess.Popen(command, env=env, cwd=BASELINE if name.endswith(BEFORE) else None, **pipes)
            )
        for name, worker in workers.items():
            assert worker.stdout.readline() == "ready\n", f"{name} did not start"
        samples = {name: [] for name in jobs}
        for _ in range(min(ROUNDS, MOST_REQUESTS // max(job.block for job in jobs.values()))):
            for name, worker in workers.items():
                worker.stdin.write("\n")
                samples[name].append(json.loads(worker.stdout.readline()))
    return {
        name: (median(bare for bare, _ in pairs), median(limited - bare for bare, limited in pairs))
        for name, pairs in samples.items()
    }


def show(title, references, results):
    fastest = min((results[name][1] for name in references), default=None)
    print(f"\n{title:<42}bare µs  added µs  {'÷ fastest' if references else '÷ bare'}")
    for name, (bare, added) in results.items():
        if name.endswith(BEFORE):
            continue
        line = f"  {name:<38}{bare:9.0f}{added:10.1f}{added / (fastest or bare):11.2f}"
        if "django-ratelimit" in references and name not in references:
            line += f"{added / results['django-ratelimit'][1]:7.2f} of django-ratelimit"
        if before := results.get(name + BEFORE):
            line += f"{added - before[1]:+8.1f} µs against the baseline"
        print(line, flush=True)


def with_baseline(jobs):
    found = {}
    for name, job in jobs.items():
        found[name] = job
        if BASELINE and job.who in OURS:
            found[name + BEFORE] = job
    return found


def main(wanted):
    with Redis("--databases", 64) as redis, PostgreSQL("-N", "300") as postgres:
        for title, (references, ours) in GROUPS.items():
            if not wanted or any(word in title for word in wanted):
                show(title, references, measure(with_baseline(references | ours), redis, postgres))


if __name__ == "__main__":
    main(sys.argv[1:])
