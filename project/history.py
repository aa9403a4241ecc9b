"""A generated week of traffic, so that the reports have something to show."""

import math
import random

from ratelimit_app.core.verdicts import Verdict
from ratelimit_app.models.usage import Outcome
from ratelimit_app.usage import calendar, rollups, rows
from ratelimit_app.usage.batches import Batch

ROUTES = ["/api/orders/", "/api/orders/", "/api/search/", "/api/ping/"]
PER_MINUTE = {"anonymous": 20, "free": 60, "pro": 3000}


def generate(callers: list[tuple[str, str]]) -> None:
    """Each caller is a subject and its tier."""
    dice, now = random.Random(1), calendar.now()
    weights = [1 / (rank + 1) for rank in range(len(callers))]
    tally: rows.Tally = {}
    for minute in range(now - 7 * 86_400, now - 60, 60):
        daylight = 1.2 + math.sin(2 * math.pi * (minute / 86_400 - 0.35))
        in_incident = 0 < now - 2 * 86_400 - minute < 3 * 3600
        visitors = dice.choices(callers, weights, k=int(daylight + dice.random()))
        for subject, tier in {*visitors, *callers[-1:] * in_incident}:
            wanted = (
                dice.randint(60, 120)
                if in_incident and subject == callers[-1][0]
                else int(dice.expovariate(1 / 22)) + 1
            )
            route, second = dice.choice(ROUTES), minute + dice.randrange(60)
            passed = min(wanted, PER_MINUTE[tier])
            on_trial = max(0, passed - 30) if route == "/api/orders/" else 0
            for count, outcome, trial in (
                (passed - on_trial, Outcome.ALLOWED, Outcome.ALLOWED),
                (on_trial, Outcome.ALLOWED, Outcome.SHADOWED),
                (wanted - passed, Outcome.REFUSED, Outcome.STOPPED),
            ):
                outcomes = {"api": outcome} | ({"orders-trial": trial} if route == "/api/orders/" else {})
                verdicts = tuple(
                    Verdict(one, int(one == Outcome.ALLOWED), 1, name, subject, tier, False)
                    for name, one in outcomes.items()
                )
                if count:
                    status = 429 if outcome == Outcome.REFUSED else 200
                    tally[rows.Event(second, route, "(generated history)", "GET", status, verdicts)] = [
                        count,
                        0,
                    ]
    Batch(tally).write(is_first=False)
    rollups.aggregate()
