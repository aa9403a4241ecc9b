"""The time that each limiter adds to a request, side by side. Arguments choose groups by name.

With BASELINE set to another checkout, each of our jobs also runs there, in the same turns.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from statistics import mean, median
from typing import NamedTuple

from . import ours
from .groups import GROUPS
from .services import Services

BASELINE = os.environ.get("BASELINE")
BEFORE = " (baseline)"
TURNS = 31


class Result(NamedTuple):
    """Microseconds for a request."""

    bare: float
    added: float  # The writer's time included.
    writer: float

    @classmethod
    def of(cls, turns):
        # A mean, because the writer works once a second, and so in only some of the turns.
        writer = mean(writer for _bare, _limited, writer in turns)
        in_request = median(limited - bare for bare, limited, _writer in turns)
        return cls(median(bare for bare, _limited, _writer in turns), in_request + writer, writer)


def measure(jobs, services, turns=TURNS):
    """The jobs take turns, so that noise hits them alike."""
    services.redis.client.flushall()
    with ExitStack() as stack:
        workers = {}
        for number, (name, job) in enumerate(jobs.items()):
            worker = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker"],
                env=services.environment(job, number, BASELINE if name.endswith(BEFORE) else None),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                bufsize=1,
            )
            workers[name] = stack.enter_context(worker)
        for name, worker in workers.items():
            assert worker.stdout.readline() == "ready\n", f"{name} did not start"
        samples = {name: [] for name in jobs}
        for _ in range(turns):
            for name, worker in workers.items():
                worker.stdin.write("\n")
                samples[name].append(json.loads(worker.stdout.readline()))
    return {name: Result.of(its_turns) for name, its_turns in samples.items()}


def show(title, references, results):
    fastest = min((results[name].added for name in references), default=None)
    print(f"\n{title:<46}bare µs  added µs  by writer  {'÷ fastest' if references else '÷ bare'}")
    for name, (bare, added, writer) in results.items():
        if name.endswith(BEFORE):
            continue
        line = f"  {name:<42}{bare:9.0f}{added:10.1f}{writer:11.1f}{added / (fastest or bare):11.2f}"
        if "django-ratelimit" in references and name not in references:
            line += f"{added / results['django-ratelimit'].added:7.2f} of django-ratelimit"
        if before := results.get(name + BEFORE):
            line += f"{added - before.added:+8.1f} µs against the baseline"
        print(line, flush=True)


def with_baseline(jobs):
    found = {}
    for name, job in jobs.items():
        found[name] = job
        if BASELINE and job.who in ours.CONTENDERS:
            found[name + BEFORE] = job
    return found


def main(wanted):
    with Services() as services:
        for title, group in GROUPS.items():
            if not wanted or any(word in title for word in wanted):
                jobs = with_baseline(group.references | group.ours)
                show(title, group.references, measure(jobs, services))


if __name__ == "__main__":
    main(sys.argv[1:])
