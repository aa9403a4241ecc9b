"""What policies would have done to the requests of an access log."""

from array import array
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs, unquote

from ..core.clock import SECOND
from ..core.digests import digest
from ..core.matching import Matcher
from ..core.policy import ANONYMOUS, LOGIN_FAILED
from ..core.rules import Rule, charges_for, without_slots
from .access_log import Entry
from .lab import Lab

_TOP = 20


@dataclass(frozen=True)
class Site:
    """What only the Django project knows."""

    spellings: Callable[[str], Sequence[str]]
    view_name: Callable[[str], str]
    endpoint: Callable[[str], str]
    default_tier: str


@dataclass
class Replay:
    rules: Sequence[Rule]
    site: Site
    totals: Tally[str] = field(default_factory=Tally)
    refusals: dict[str, Tally[str]] = field(
        default_factory=lambda: {name: Tally() for name in ("policy", "subject", "path", "shadow")}
    )

    def __post_init__(self) -> None:
        self._matcher = Matcher(self.rules)
        self._covering = lru_cache(maxsize=20_000)(self._find_rules)
        self._reads_query = any(key.startswith("get:") for rule in self.rules for key in rule.policy.key)
        # Columns of shared strings: a million tuples would take several times the memory.
        self._times, self._statuses = array("q"), array("h")
        self._columns: tuple[list[str], ...] = ([], [], [], [])

    def load(self, entries: Iterable[Entry]) -> int:
        shared: dict[str, str] = {}
        addresses, users, methods, targets = self._columns
        for time, address, user, method, target, status in entries:
            target = target if self._reads_query else target.partition("?")[0]
            self._times.append(time)
            self._statuses.append(status)
            addresses.append(shared.setdefault(address, address))
            users.append(shared.setdefault(user, user))
            methods.append(shared.setdefault(method, method))
            targets.append(shared.setdefault(target, target))
        return len(self._times)

    def run(self, progress: Callable[[int], object]) -> dict[str, Any]:
        lab = Lab()
        addresses, users, methods, targets = self._columns
        for done, index in enumerate(sorted(range(len(self._times)), key=self._times.__getitem__), 1):
            lab.now = self._times[index] * SECOND
            outcome = self._request(
                lab, addresses[index], users[index], methods[index], targets[index], self._statuses[index]
            )
            self.totals[outcome] += 1
            if done % 10_000 == 0:
                progress(10_000)
        endpoints: Tally[str] = Tally()
        for path, count in self.refusals["path"].items():
            endpoints[self.site.endpoint(_decoded(path))] += count
        return {
            "requests": len(self._times),
            "allowed": len(self._times) - self.totals["refused"],
            "delayed": self.totals["delayed"],
            "refused": self.totals["refused"],
            "uncovered": self.totals["uncovered"],
            "refused_by_policy": dict(self.refusals["policy"].most_common()),
            "refused_by_subject": dict(self.refusals["subject"].most_common(_TOP)),
            "refused_by_endpoint": dict(endpoints.most_common(_TOP)),
            "would_refuse_by_policy": dict(self.refusals["shadow"].most_common()),
            "notes": list(self._blind_spots()),
        }

    def _request(self, lab: Lab, address: str, user: str, method: str, target: str, status: int) -> str:
        path, _, query = target.partition("?")
        rules = self._covering(method, path)
        if not rules:
            return "uncovered"
        charges = []
        for rule in rules:
            policy = rule.policy
            subject = "|".join([_subject(key, address, user, query) for key in policy.key or ("user",)])
            counters = without_slots(rule.counters(self.site.default_tier if user else ANONYMOUS))
            charges += charges_for(counters, subject, 1 if policy.cost is None else policy.cost)
        decision = lab.decide(charges)
        for name in decision.shadowed:
            self.refusals["shadow"][name] += 1
        if decision.allowed:
            unbilled = [
                c for c in charges if c.counter.policy.count and not c.counter.policy.keeps_charge(status)
            ]
            if unbilled:
                lab.give_back(unbilled)
            return "delayed" if decision.delay else "allowed"
        self.refusals["path"][path] += 1
        for name in decision.violated:
            self.refusals["policy"][name] += 1
        for subject in {
            charge.subject for charge in charges if charge.counter.policy.name in decision.violated
        }:
            self.refusals["subject"][subject] += 1
        return "refused"

    def _find_rules(self, method: str, path: str) -> list[Rule]:
        path = _decoded(path)
        view = self.site.view_name(path) if self._matcher.reads_views else ""
        return self._matcher.find(method, self.site.spellings(path), view)

    def _blind_spots(self) -> Iterator[str]:
        yield "A log has whole seconds, so the requests of one second arrive together."
        yield "A log shows no tiers: a line is anonymous unless it names a user, who gets the default tier."
        yield "A log shows no headers or durations, and overrides and allow or deny entries are left out."
        for rule in self.rules:
            policy = rule.policy
            for key in policy.key:
                if key not in ("ip", "user", "user_or_ip", "global") and not key.startswith("get:"):
                    yield f"{rule.name}: the log does not show {key}, so it was counted by address."
            if any(limit.in_flight for limit in policy.limits):
                yield f"{rule.name}: its concurrency limit was left out."
            if LOGIN_FAILED in policy.count:
                yield f"{rule.name}: the log does not show failed logins, so they were not counted."
            if not policy.paths and not policy.views:
                yield f"{rule.name}: it applies only where code names it, so it was left out."


def _decoded(path: str) -> str:
    if not path.startswith("/") and "://" in path:
        path = "/" + path.partition("://")[2].partition("/")[2]
    return unquote(path)


def _subject(key: str, address: str, user: str, query: str) -> str:
    if key == "global":
        return key
    if user and key in ("user", "user_or_ip"):
        return f"user:{user}"
    if query and key.startswith("get:") and (value := parse_qs(query).get(key[4:], [""])[-1].strip()):
        return f"{key}:{digest(value)}"
    return address
