"""Every entry point decides as the reference does, whatever the policies are called or their order."""

import gc
from collections import Counter
from dataclasses import replace

import pytest
from django.db.models import Sum

from ratelimit_app import api, models
from ratelimit_app.core.algorithms.concurrency import LEASE_SECONDS
from ratelimit_app.core.rates import DAY
from ratelimit_app.models.usage import Lead
from ratelimit_app.runtime.limiter import limiter
from tests.harness.desk import START

from .entry_points import Acquire, Http
from .reference import Reference
from .scenario import draw

KINDS = ["middleware", "named", "declared", "drf", "ninja", "acquire"]


def advance(limits, seconds):
    """Slots are renewed in time, as the background job does on the real clock."""
    while seconds and limiter().engine.leases.holders() and seconds < DAY // 3:
        limiter().engine.leases.renew()
        pause = min(seconds, LEASE_SECONDS - 1)
        limits.advance(pause)
        seconds -= pause
    limits.advance(seconds)


def play(entry, steps, limits):
    """Returns the reference, and the statuses that the client saw."""
    reference, seen, streams = Reference(), Counter(), []

    def end_streams(due):
        for stream in [stream for stream in streams if stream[0] <= due]:
            streams.remove(stream)
            _, end, charged, step = stream
            end()
            reference.end(charged, step)

    for number, step in enumerate(steps):
        advance(limits, step.pause)
        reference.now += step.pause
        end_streams(len(steps) + 9 if step.pause == DAY // 3 else number)  # Their leases have run out.
        charged = reference.begin(entry.stages, step)
        status, end = entry.begin(step)
        assert status == (429 if charged is None else step.status), f"step {number}"
        seen[status] += 1
        if end:
            streams.append((number + 1 + step.open_for, end, charged, step))
        elif charged is not None:
            reference.end(charged, step)
    end_streams(len(steps) + 9)
    return reference, seen


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_an_entry_point_against_the_reference(settings, limits, own_declarations, monkeypatch, kind, seed):
    monkeypatch.setattr(gc, "collect", int)  # No stream is dropped here, and looking for them is slow.
    plans, steps = draw(seed // 2)
    # Each scenario runs twice: the second time async, with its names and its decorators in reverse order.
    is_async, order = seed % 2 == 1, -1 if seed % 2 else 1
    plans = [replace(plan, name=f"p{order * number + 5}") for number, plan in enumerate(plans)]
    if kind == "acquire":
        plans = [replace(plans[0], counts_only_2xx=False)]
        entry = Acquire(is_async, plans, limits)
    else:
        entry = Http(kind, is_async, plans, order, settings, limits)
    reference, seen = play(entry, steps, limits)

    limits.flush_log()
    requests = models.RequestLog.objects.filter(lead=Lead.REQUEST, requests__gt=0)
    if kind == "acquire":  # A call has no status.
        logged = requests.values_list("outcome").annotate(Sum("requests"))
        assert Counter(dict(logged)) == Counter({1: seen[429], 3: seen.total() - seen[429]})
    else:
        assert dict(requests.values_list("status").annotate(Sum("requests"))) == seen
    midnight = START.timestamp() + reference.now // DAY * DAY
    for (plan, subject), hits in reference.hits.items():
        rows = models.RequestLog.objects.filter(policy=plan.name, subject=subject, time__gte=midnight)
        readings = api.peek(plan.name, subject).readings
        (counted,) = [one.used for one in readings if one.charge.counter.name.endswith("fixed_window:1d")]
        assert counted == reference.used_today(hits) == sum(rows.values_list("cost", flat=True))
