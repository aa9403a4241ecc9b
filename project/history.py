"""A generated week of traffic, so that the reports have something to show."""

import math
import random
from typing import NamedTuple

from ratelimit_app.core.verdicts import Verdict
from ratelimit_app.models.usage import Outcome
from ratelimit_app.usage import calendar, rollups, rows
from ratelimit_app.usage.batches import Batch

ROUTES = ["/api/orders/", "/api/orders/", "/api/search/", "/api/ping/"]
PER_MINUTE = {"anonymous": 20, "free": 60, "pro": 3000}
DAY = 86_400
TRIAL_ROUTE = "/api/orders/"
TRIAL_PER_MINUTE = 30


class Caller(NamedTuple):
    """Someone whose requests are made up."""

    subject: str
    tier: str


def generate(callers: list[Caller]) -> None:
    """The first callers are the busiest. The last one floods the site for three hours, two days ago."""
    dice = random.Random(1)
    now = calendar.now()
    weights = [1 / (rank + 1) for rank in range(len(callers))]
    flooder = callers[-1]
    tally: rows.Tally = {}
    for minute in range(now - 7 * DAY, now - 60, 60):
        daylight = 1.2 + math.sin(2 * math.pi * (minute / DAY - 0.35))
        in_incident = 0 < now - 2 * DAY - minute < 3 * 3600
        visitors = set(dice.choices(callers, weights, k=int(daylight + dice.random())))
        if in_incident:
            visitors.add(flooder)
        for caller in visitors:
            if in_incident and caller == flooder:
                requests = dice.randint(60, 120)
            else:
                requests = int(dice.expovariate(1 / 22)) + 1
            route = dice.choice(ROUTES)
            _add_visit(tally, caller, route, minute + dice.randrange(60), requests)
    Batch(tally).write(is_first=False)
    rollups.aggregate()


def _add_visit(tally: rows.Tally, caller: Caller, route: str, second: int, requests: int) -> None:
    passed = min(requests, PER_MINUTE[caller.tier])
    over_trial = max(0, passed - TRIAL_PER_MINUTE) if route == TRIAL_ROUTE else 0
    for count, outcome, trial_outcome in (
        (passed - over_trial, Outcome.ALLOWED, Outcome.ALLOWED),
        (over_trial, Outcome.ALLOWED, Outcome.SHADOWED),
        (requests - passed, Outcome.REFUSED, Outcome.STOPPED),
    ):
        if not count:
            continue
        verdicts = [_verdict("api", caller, outcome)]
        if route == TRIAL_ROUTE:
            verdicts.append(_verdict("orders-trial", caller, trial_outcome))
        status = 429 if outcome == Outcome.REFUSED else 200
        event = rows.Event(second, route, "(generated history)", "GET", status, tuple(verdicts))
        tally[event] = [count, 0]


def _verdict(policy: str, caller: Caller, outcome: Outcome) -> Verdict:
    cost = 1 if outcome == Outcome.ALLOWED else 0
    return Verdict(
        outcome=outcome,
        cost=cost,
        asked=1,
        policy=policy,
        subject=caller.subject,
        tier=caller.tier,
        store_failed=False,
    )
