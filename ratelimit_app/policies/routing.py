"""Which saved policies cover a request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from django.conf import settings
from django.http import HttpRequest

from ..callers.routes import Redirects, has_format_suffix, path_spellings, prefix_languages
from ..callers.url_table import LazyMatch, Route, URLconf, resolved, route_to
from ..core.error_log import log_doubt
from ..core.patterns import PathPatterns, any_match, spellings
from .endpoints import anything_throttled, endpoint_for, views_with_unseen_callers
from .request_rules import NOTHING, RequestRule, Stage, report_missing

_MOST_STAGES = 10_000

Patterns = frozenset[str]  # Those that match a path, from every policy's paths and exclusions.


class _Site(NamedTuple):
    """What matters about one URLconf."""

    languages: frozenset[str]
    redirects: Redirects
    needs_route: bool  # Policies or throttles depend on where a path leads.


class Router:
    """Finds the stage that the middleware has for a request.

    A stage depends only on the method, the patterns that match and the route. So it is worked out once
    for /orders/1/, and holds for /orders/2/.
    """

    def __init__(self, rules: Mapping[str, RequestRule]) -> None:
        self._rules = rules
        active = [rule for rule in rules.values() if rule.policy.mode != "off"]
        self._by_pattern: dict[str, list[RequestRule]] = defaultdict(list)
        for rule in active:
            for pattern in rule.policy.paths:
                self._by_pattern[pattern].append(rule)
        exclusions = [pattern for rule in active for pattern in rule.policy.exclude]
        self._patterns = PathPatterns({*self._by_pattern, *exclusions})
        self._reading_view = {pattern for rule in active if rule.reads_view for pattern in rule.policy.paths}
        self._naming_views = [rule for rule in active if rule.policy.views]
        self._sites: dict[URLconf, _Site] = {}
        self._stages: dict[tuple[str | None, Patterns, Route | None], Stage] = {}

    def stage(self, request: HttpRequest) -> Stage:
        stage = self.find(request.method, request.path_info, getattr(request, "urlconf", None))
        if stage.route and request.resolver_match is None:
            # For the keys and costs that read it. Django sets its own before the view.
            request.resolver_match = LazyMatch(stage.route, request.path_info)
        return stage

    def find(self, method: str | None, path: str, urlconf: URLconf = None) -> Stage:
        if not self._rules:
            return NOTHING
        languages, redirects, needs_route = self._sites.get(urlconf) or self._describe(urlconf)
        patterns = self._patterns.matching(path, languages)
        if "." in path:
            of_stem = self._patterns.matching(path.rpartition(".")[0], languages)
            if not of_stem <= patterns and has_format_suffix(path, resolved(path, urlconf)):
                patterns |= of_stem
        route = None
        if needs_route or (patterns and (patterns & self._reading_view or redirects.may_apply(path))):
            route = route_to(path, urlconf)
            if route is None and patterns and redirects.apply_to(path):
                return NOTHING
        stage = self._stages.get((method, patterns, route))
        if stage is None:
            if len(self._stages) >= _MOST_STAGES:
                self._stages = {}
            paths = path_spellings(path, urlconf, resolved(path, urlconf) if "." in path else None)
            stage = self._stages[method, patterns, route] = self._stage(method, patterns, paths, route)
        return stage

    def for_route(self, method: str, path: str, route: Route) -> Stage:
        """For a route that is known, and whose `path` may be only an example."""
        return self._stage(method, self._patterns.matching(path), spellings(path), route)

    def named(self, name: str, method: str | None, paths: Sequence[str]) -> RequestRule | None:
        """The policy that a throttle names, if it covers this request."""
        rule = self._rules.get(name)
        if rule is None:
            report_missing(name)
        return rule if rule and rule.covers(method, paths) else None

    def _describe(self, urlconf: URLconf) -> _Site:
        if any(rule.needs_identity for rules in self._by_pattern.values() for rule in rules):
            _report_missing_throttles(urlconf)
        needs_route = bool(self._naming_views) or anything_throttled(urlconf)
        site = self._sites[urlconf] = _Site(prefix_languages(urlconf), Redirects(urlconf), needs_route)
        return site

    def _stage(
        self, method: str | None, patterns: Patterns, paths: Sequence[str], route: Route | None
    ) -> Stage:
        found = {rule for pattern in patterns for rule in self._by_pattern.get(pattern, ())}
        endpoint = None
        if route:
            found.update(rule for rule in self._naming_views if any_match(rule.policy.views, [route.name]))
            endpoint = endpoint_for(route.view, (method or "").upper())
        for scope in endpoint.scopes if endpoint else ():
            if named := self.named(scope, method, paths):
                found.add(named)
        rules = sorted((rule for rule in found if rule.covers(method, paths)), key=attrgetter("name"))
        if not rules:
            return NOTHING
        if route and endpoint and endpoint.is_free:
            stage = _before_free_view(rules, route.name)
        elif endpoint and endpoint.throttled:
            stage = Stage.before_throttle(rules)
        else:
            stage = Stage(tuple(rules))
        return Stage(stage.now, stage.deferred, route) if any(rule.reads_view for rule in rules) else stage


def _report_missing_throttles(urlconf: URLconf) -> None:
    """A system check says this too, but gunicorn and uvicorn run none."""
    names = views_with_unseen_callers("token", urlconf)
    if names and "ratelimit_app.E007" not in settings.SILENCED_SYSTEM_CHECKS:
        log_doubt("%s and views like it lack PolicyThrottle, so their callers count as anonymous.", names[0])


def _before_free_view(rules: Sequence[RequestRule], view_name: str) -> Stage:
    """Only what names the view, or what guards against guessed credentials, can refuse before it runs."""
    early = Stage.before_throttle(
        rule for rule in rules if view_name in rule.policy.views or not rule.policy.times_charged(200)
    )
    return Stage(early.now, tuple(rule for rule in rules if rule not in early.now))
