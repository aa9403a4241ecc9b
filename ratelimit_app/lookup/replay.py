"""What policies would have done to the requests of an access log."""

from array import array
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from urllib.parse import unquote

from django.http import HttpRequest, QueryDict
from django.urls import ResolverMatch

from ..callers.addresses import is_private
from ..callers.identity import Caller, Visitor
from ..callers.keys import DEFAULT_KEY, compile_key, kind_of
from ..callers.routes import without_language_prefix
from ..callers.subjects import readable
from ..callers.url_table import LazyMatch, route_to
from ..core.addresses import parse_address
from ..core.clock import SECOND
from ..core.costs import Cost
from ..core.permit import Permit
from ..core.policy import LOGIN_FAILED
from ..core.rules import Claim
from ..core.uses import Ending
from ..policies.catalog import Catalog
from ..policies.request_rules import RequestRule
from ..policies.snapshot import Snapshot
from ..simulation.access_log import Entry
from ..simulation.virtual import VirtualTime

_TOP = 20
_PROGRESS_STEP = 10_000


class _LoggedRequest(HttpRequest):
    """As much of a request as a line of a log shows."""

    def __init__(self, query: str, match: ResolverMatch | None) -> None:
        self._query, self.resolver_match = query, match

    @cached_property
    def GET(self) -> QueryDict:  # type: ignore[override]
        return QueryDict(self._query)


class _LoggedVisitor(Visitor):
    """The caller of a logged request, whose address and user the line itself names."""

    def __init__(self, request: HttpRequest, address: str, username: str) -> None:
        super().__init__(request)
        self._address, self._username = address, username

    def address(self) -> str:
        return self._address

    def user(self) -> str | None:
        return readable("user", self._username) if self._username else None


class Replay:
    """One run of a log's lines, in order of time, through private counters."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._catalog = Catalog()
        self._catalog.snapshot = snapshot
        self._rules = list(snapshot.rules.values())
        self._keys = {rule: compile_key(rule.policy, _keys_in_log(rule)) for rule in self._rules}
        self._covering = lru_cache(maxsize=20_000)(self._find_rules)
        self._recent_claim = lru_cache(maxsize=20_000)(self._new_claim)
        self._totals: Tally[str] = Tally()
        self._refusals: dict[str, Tally[str]] = {
            by: Tally() for by in ("policy", "subject", "path", "shadow")
        }
        # Columns of shared strings: a million tuples would take several times the memory.
        self._times, self._statuses = array("q"), array("h")
        self._addresses: list[str] = []
        self._users: list[str] = []
        self._methods: list[str] = []
        self._targets: list[str] = []

    def load(self, entries: Iterable[Entry]) -> int:
        shared: dict[str, str] = {}
        addresses, users, methods, targets = self._addresses, self._users, self._methods, self._targets
        reads_query = any(key.startswith("get:") for rule in self._rules for key in rule.policy.key)
        for time, address, user, method, target, status in entries:
            target = target if reads_query else target.partition("?")[0]
            self._times.append(time)
            self._statuses.append(status)
            addresses.append(shared.setdefault(address, address))
            users.append(shared.setdefault(user, user))
            methods.append(shared.setdefault(method, method))
            targets.append(shared.setdefault(target, target))
        return len(self._times)

    def balancer_warning(self) -> str:
        addresses = self._addresses
        for subject, lines in Tally(addresses).most_common(1):
            address = parse_address(subject.removeprefix("ip:").removesuffix("/64"))
            if lines >= max(10, 0.9 * len(addresses)) and is_private(address):
                return (
                    f"{lines * 100 // len(addresses)}% of the lines come from {subject}. That is probably "
                    "a proxy, whose clients all count as one. Log X-Forwarded-For, and set "
                    'RATELIMIT["TRUSTED_PROXIES"].'
                )
        return ""

    def run(self, progress: Callable[[int], object]) -> dict[str, object]:
        time = VirtualTime()
        in_order_of_time = sorted(range(len(self._times)), key=self._times.__getitem__)
        for done, index in enumerate(in_order_of_time, 1):
            time.now = self._times[index] * SECOND
            self._totals[self._request(Permit(time.engine), index)] += 1
            if done % _PROGRESS_STEP == 0:
                progress(_PROGRESS_STEP)
        endpoints: Tally[str] = Tally()
        for path, count in self._refusals["path"].items():
            endpoints[_endpoint(_decoded(path))] += count
        return {
            "requests": len(self._times),
            "allowed": len(self._times) - self._totals["refused"],
            "delayed": self._totals["delayed"],
            "refused": self._totals["refused"],
            "uncovered": self._totals["uncovered"],
            "refused_by_policy": dict(self._refusals["policy"].most_common()),
            "refused_by_subject": dict(self._refusals["subject"].most_common(_TOP)),
            "refused_by_endpoint": dict(endpoints.most_common(_TOP)),
            "would_refuse_by_policy": dict(self._refusals["shadow"].most_common()),
            "notes": list(self._blind_spots()),
        }

    def _request(self, permit: Permit, index: int) -> str:
        path, _, query = self._targets[index].partition("?")
        rules, match = self._covering(self._methods[index], path)
        if not rules:
            return "uncovered"
        visitor = _LoggedVisitor(_LoggedRequest(query, match), self._addresses[index], self._users[index])
        claims = [self._claim(rule, visitor) for rule in rules]
        decision = permit.reserve(claims)
        permit.release(Ending(self._statuses[index]))
        if decision.allowed:
            for name in decision.shadowed:
                self._refusals["shadow"][name] += 1
            return "delayed" if decision.delay else "allowed"
        self._refusals["path"][path] += 1
        for name in decision.violated:
            self._refusals["policy"][name] += 1
        for subject in {claim.subject for claim in claims if claim.rule.name in decision.violated}:
            self._refusals["subject"][subject] += 1
        return "refused"

    def _claim(self, rule: RequestRule, visitor: Visitor) -> Claim:
        subject, cost = self._keys[rule].subject_of(visitor), rule.cost_of(visitor.request)
        return self._recent_claim(rule, subject, cost, visitor.user())

    def _new_claim(self, rule: RequestRule, subject: str, cost: Cost, user: str | None) -> Claim:
        return self._catalog.claim(rule, subject, cost, Caller(user)).without_slots()

    def _find_rules(self, method: str, path: str) -> tuple[list[RequestRule], ResolverMatch | None]:
        path = _decoded(path)
        stage = self._catalog.snapshot.router.find(method, path)
        return stage.rules(), LazyMatch(stage.route, path) if stage.route else None

    def _blind_spots(self) -> Iterator[str]:
        if warning := self.balancer_warning():
            yield warning
        yield "A log has whole seconds, so the requests of one second arrive together."
        yield "A log shows no tiers: a line is anonymous unless it names a user, who gets the default tier."
        yield "A log shows no headers or durations, and overrides and allow or deny entries are left out."
        for rule in self._rules:
            policy = rule.policy
            for key in policy.key:
                if not kind_of(key).in_access_log:
                    yield f"{rule.name}: the log does not show {key}, so it was counted by address."
            if any(limit.in_flight for limit in policy.limits):
                yield f"{rule.name}: its concurrency limit was left out."
            for unit in rule.units:
                yield f"{rule.name}: the log does not show {unit}, so each request cost its estimate."
            if LOGIN_FAILED in policy.count:
                yield f"{rule.name}: the log does not show failed logins, so they were not counted."
            if not policy.paths and not policy.views:
                yield f"{rule.name}: it applies only where code names it, and only throttles were followed."


def _keys_in_log(rule: RequestRule) -> list[str]:
    return [key if kind_of(key).in_access_log else "ip" for key in rule.policy.key or DEFAULT_KEY]


def _decoded(path: str) -> str:
    if not path.startswith("/") and "://" in path:
        _scheme, _, host_and_path = path.partition("://")
        _host, _, rest = host_and_path.partition("/")
        path = f"/{rest}"
    return unquote(path)


def _endpoint(path: str) -> str:
    """The route, or else only the first part of the path: the rest can hold secrets."""
    if route := route_to(path):
        return without_language_prefix(route.pattern[1:])
    first, slash, _ = path[1:].partition("/")
    return f"/{first}/*" if slash else path
