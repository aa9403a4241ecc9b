"""A store on a clock that the test moves, and short ways to write rules for it."""

from datetime import UTC, datetime

from ratelimit_app.core import clock
from ratelimit_app.core.charges import charges_for
from ratelimit_app.core.counters import DECIDE, PEEK, SETTLE, refunds
from ratelimit_app.core.decision import judge
from ratelimit_app.core.limits import Limit
from ratelimit_app.core.policy import Policy
from ratelimit_app.core.rules import Rule
from ratelimit_app.stores.urls import open_store

START = datetime(2030, 1, 7, tzinfo=UTC)  # A Monday.


def rule(*limits, name="p", **options):
    parsed = [Limit.parse(*([limit] if isinstance(limit, str) else limit)) for limit in limits]
    return Rule(Policy.parse(name, parsed, **options), UTC)


def each_algorithm(rate, algorithm):
    return rule((rate, algorithm, int(rate.partition("/")[0]) if algorithm == "leaky_bucket" else None))


class Desk:
    def __init__(self, url, monkeypatch, prefix=""):
        """In place of a URL, it takes a function from a timeout and a prefix to a store."""
        self.at(0)
        monkeypatch.setattr(clock, "nanoseconds", lambda: self.now * 1000)
        self.store = open_store(url, 5, prefix) if isinstance(url, str) else url(5, prefix)
        self.store.clock = clock.now

    def at(self, seconds):
        self.now = round((START.timestamp() * 1000 + seconds * 1000) * 1000)
        return self

    def run(self, *rules, cost=1, subject="a", operation=DECIDE):
        charges = [charge for one in rules for charge in charges_for(one.counters(""), subject, cost)]
        return judge(self.store.run(operation, charges))

    def passes(self, rule, count, **options):
        return sum(self.run(rule, **options).allowed for _ in range(count))

    def remaining(self, rule):
        return self.run(rule, cost=0, operation=PEEK).remaining

    def refund(self, decision):
        if adjustments := refunds(decision.readings):
            self.store.run(SETTLE, adjustments)
