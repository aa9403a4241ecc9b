"""Which saved policies cover a request. The answer for a method and path is worked out once."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from django.http import HttpRequest
from django.urls import ResolverMatch, get_resolver

from ..callers.routes import Redirects, URLconf, path_spellings, prefix_languages, resolved
from ..core.matching import PatternIndex
from ..core.patterns import spellings
from .endpoints import anything_throttled, endpoint_for
from .request_rules import NOTHING, RequestRule, Stage, report_missing

MAX_CACHED = 2000
MAX_CACHED_PATH = 300


class _Site(NamedTuple):
    """What matters about one URLconf."""

    languages: frozenset[str]
    redirects: Redirects
    needs_view: bool  # Policies or throttles depend on where a path leads.


class Router:
    """Finds the stage that the middleware has for a request."""

    def __init__(self, rules: Mapping[str, RequestRule]) -> None:
        self._rules = rules
        active = [rule for rule in rules.values() if rule.policy.mode != "off"]
        self._by_path = PatternIndex((path, rule) for rule in active for path in rule.policy.paths)
        self._by_view = PatternIndex((view, rule) for rule in active for view in rule.policy.views)
        self._sites: dict[URLconf, _Site] = {}
        self._stages: dict[tuple[str | None, str, URLconf], Stage] = {}

    def stage(self, request: HttpRequest) -> Stage:
        question = (request.method, request.path_info, getattr(request, "urlconf", None))
        stage = self._stages.get(question) or self.find(*question)
        if stage.match and not request.resolver_match:
            request.resolver_match = stage.match  # For keys and costs. Django sets its own before the view.
        return stage

    def find(self, method: str | None, path: str, urlconf: URLconf = None) -> Stage:
        if not self._rules:
            return NOTHING
        site = self._sites.get(urlconf) or self._describe(urlconf)
        paths = spellings(path, site.languages)
        by_path = self._by_path.find(paths)
        needs_view = site.needs_view or self._depends_on_view(site, path, by_path)
        match = resolved(path, urlconf) if needs_view else None
        if needs_view and match is None:
            # It is not kept, because it may resolve in another language.
            is_redirected = bool(by_path) and site.redirects.apply_to(path)
            return NOTHING if is_redirected else self._stage(by_path, method, paths, None)
        if match and "format" in match.kwargs:
            paths = path_spellings(path, urlconf, match)
            by_path = self._by_path.find(paths)
        stage = self._stage(by_path, method, paths, match)
        if match and any(rule.reads_view for rule in stage.rules()):
            stage = Stage(stage.now, stage.deferred, match)
        if len(path) <= MAX_CACHED_PATH:
            if len(self._stages) >= MAX_CACHED:
                self._stages = {}
            self._stages[method, path, urlconf] = stage
        return stage

    def named(self, name: str, method: str | None, paths: Sequence[str]) -> RequestRule | None:
        """The policy that a throttle names, if it covers this request."""
        rule = self._rules.get(name)
        if rule is None:
            report_missing(name)
        return rule if rule and rule.covers(method, paths) else None

    def _depends_on_view(self, site: _Site, path: str, by_path: set[RequestRule]) -> bool:
        if by_path and (site.redirects.may_apply(path) or any(rule.reads_view for rule in by_path)):
            return True
        stem, dot, _ = path.rpartition(".")  # What follows may be a format suffix.
        return bool(dot) and self._by_path.find(spellings(stem, site.languages)) != by_path

    def for_view(self, method: str, path: str, match: ResolverMatch) -> Stage:
        """For a route whose view is known, and whose `path` may be only an example."""
        paths = spellings(path, frozenset())
        return self._stage(set(self._by_path.find(paths)), method, paths, match)

    def _describe(self, urlconf: URLconf) -> _Site:
        needs_view = not self._by_view.is_empty or anything_throttled(get_resolver(urlconf))
        site = self._sites[urlconf] = _Site(prefix_languages(urlconf), Redirects(urlconf), needs_view)
        return site

    def _stage(
        self, found: set[RequestRule], method: str | None, paths: Sequence[str], match: ResolverMatch | None
    ) -> Stage:
        endpoint = None
        if match:
            endpoint = endpoint_for(match.func, (method or "").upper())
            found |= self._by_view.find([match.view_name])
            named = (self.named(scope, method, paths) for scope in (endpoint.scopes if endpoint else ()))
            found.update(filter(None, named))
        rules = [rule for rule in found if rule.covers(method, paths)]
        if not rules:
            return NOTHING
        rules.sort(key=attrgetter("name"))
        if match and endpoint and endpoint.is_free:
            return _before_free_view(rules, match.view_name)
        return Stage.before_throttle(rules) if endpoint and endpoint.throttled else Stage(tuple(rules))


def _before_free_view(rules: Sequence[RequestRule], view_name: str) -> Stage:
    """Only what names the view, or what guards against guessed credentials, can refuse before it runs."""
    early = Stage.before_throttle(
        rule for rule in rules if view_name in rule.policy.views or not rule.policy.times_charged(200)
    )
    return Stage(early.now, tuple(rule for rule in rules if rule not in early.now))
