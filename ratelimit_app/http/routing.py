"""Which saved policies cover a request. The answer for a method and path is worked out once."""

from functools import lru_cache
from typing import Any

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.urls import Resolver404, ResolverMatch, get_resolver

from ..core.matching import applies, spellings
from ..core.rules import Rule
from ..policies.snapshot import Snapshot
from ..runtime.process import per_process
from .bindings import Stage, bind_saved, report_missing
from .frameworks import anything_throttled, endpoint_for

_MAX_CACHED = 2000
_MAX_CACHED_PATH = 300
NOTHING = Stage()


class Router:
    def __init__(self) -> None:
        self._cache: tuple[Snapshot | None, dict[object, Stage]] = (None, {})
        self._labels: dict[object, tuple[str, str]] = {}

    def stage(self, request: Any, snapshot: Snapshot) -> Stage:
        cached_for, stages = self._cache
        if cached_for is not snapshot or len(stages) > _MAX_CACHED:
            self._cache = (snapshot, stages := {})
        question = (request.method, request.path_info, getattr(request, "urlconf", None))
        stage = stages.get(question)
        if stage is None:
            stage, certain = _find_stage(snapshot, *question)
            if certain and len(request.path_info) <= _MAX_CACHED_PATH:
                stages[question] = stage
        return stage

    def label(self, request: Any) -> tuple[str, str]:
        """The route and view name, which unlike the path hold no secrets."""
        if match := request.resolver_match:
            return route_of(match), match.view_name
        question = (request.path_info, getattr(request, "urlconf", None))
        if question not in self._labels:
            if len(self._labels) > _MAX_CACHED:
                self._labels = {}
            match = resolved(*question)
            label = (route_of(match), match.view_name) if match else ("", "")
            if match and len(request.path_info) <= _MAX_CACHED_PATH:
                self._labels[question] = label
            return label
        return self._labels.get(question, ("", ""))


router = per_process(Router)


def resolved(path: str, urlconf: Any = None) -> ResolverMatch | None:
    try:
        return get_resolver(urlconf).resolve(path) if urlconf or hasattr(settings, "ROOT_URLCONF") else None
    except Resolver404:
        return None


def route_of(match: ResolverMatch) -> str:
    return _route_text(match.route)


@lru_cache(maxsize=_MAX_CACHED)
def _route_text(route: str) -> str:
    """Without the language prefix, which policies ignore too."""
    prefix, slash, rest = route.partition("/")
    return "/" + (rest if slash and prefix.lower() in prefix_languages() else route).removeprefix("^")


def path_spellings(path: str, urlconf: Any = None) -> list[str]:
    return spellings(path, prefix_languages(urlconf))


def prefix_languages(urlconf: Any = None) -> frozenset[str]:
    return _languages(get_resolver(urlconf))


def named_rule(snapshot: Snapshot, name: str, method: str | None, path: str) -> Rule | None:
    """The policy that a throttle names, if it applies to this request."""
    rule = snapshot.rules.get(name)
    if rule is None:
        report_missing(name)
    elif rule.policy.mode != "off" and applies(
        rule, method, path_spellings(path) if rule.policy.exclude else ()
    ):
        return rule
    return None


@lru_cache(maxsize=16)
def _languages(resolver: Any) -> frozenset[str]:
    if not is_language_prefix_patterns_used(resolver.urlconf_name)[0]:
        return frozenset()
    return frozenset(code.lower() for code, _ in settings.LANGUAGES)


def _find_stage(snapshot: Snapshot, method: str, path: str, urlconf: Any) -> tuple[Stage, bool]:
    """Also says whether to keep the answer: a path that does not resolve may, in another language."""
    if not snapshot.rules:
        return NOTHING, False
    needs_view = snapshot.matcher.reads_views or anything_throttled(get_resolver(urlconf))
    match = resolved(path, urlconf) if needs_view else None
    rules = snapshot.matcher.find(method, path_spellings(path, urlconf), match.view_name if match else "")
    endpoint = endpoint_for(match.func, method) if match else None
    if endpoint and endpoint.throttled:
        named = (named_rule(snapshot, scope, method, path) for scope in endpoint.scopes)
        rules += (rule for rule in named if rule and rule not in rules)
        stage = Stage.before_throttle(map(bind_saved, rules))
    else:
        stage = Stage(tuple(map(bind_saved, rules)))
    return stage if rules else NOTHING, bool(match) or not needs_view
