"""The project's URLconf as a table of routes, and the route that a path leads to.

Django tries every line in turn, and will do so again after us. This table tries only the lines whose
literal beginning fits the path, in the same order and with Django's own patterns.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from django.conf import settings
from django.urls import Resolver404, ResolverMatch, URLPattern, URLResolver, get_resolver
from django.urls.resolvers import RegexPattern, RoutePattern
from django.utils.functional import Promise

from ..core.prefixes import PrefixIndex

URLconf = str | None
View = Callable[..., object]
Line = URLPattern | URLResolver

# Plain characters after a ^, less the last if a quantifier makes it optional.
_LITERAL_OF_REGEX = re.compile(r"\^((?:[\w/-](?![?*{]))*)")


@dataclass(frozen=True, eq=False)
class Route:
    """One line of a URLconf, with the includes that lead to it."""

    name: str  # With its namespaces; or, if it has none of its own, the view's dotted path.
    url_name: str | None
    view: View
    parts: tuple[object, ...]  # Of its pattern. They may be translated, so they are not joined in advance.
    trail: tuple[Line, ...]  # From the root of the URLconf.

    @property
    def pattern(self) -> str:
        return "/" + "".join([str(part).removeprefix("^") for part in self.parts])

    def match(self, path: str) -> ResolverMatch | None:
        """What Django would put in request.resolver_match."""
        return _resolve(self._branch, path)

    @cached_property
    def _branch(self) -> Line:
        """The URLconf, cut down to this route."""
        branch = self.trail[-1]
        for above in reversed(_includes(self.trail[:-1])):
            branch = URLResolver(
                above.pattern, [branch], above.default_kwargs, above.app_name, above.namespace
            )
        return branch


class LazyMatch(ResolverMatch):
    """A match whose names are known from its route. Django works out the rest only if it is read."""

    def __init__(self, route: Route, path: str) -> None:
        self._route, self._path = route, path
        self.view_name, self.url_name = route.name, route.url_name

    def __getattr__(self, name: str) -> object:
        if name == "route":
            return self._route.pattern[1:]
        match = self._route.match(self._path) or ResolverMatch(self._route.view, (), {})
        vars(self).update(vars(match))
        return getattr(match, name)


def routes(urlconf: URLconf = None) -> list[Route]:
    if not urlconf and not getattr(settings, "ROOT_URLCONF", None):
        return []
    trails = _trails((get_resolver(urlconf),))
    return [_route(trail, trail[-1]) for trail in trails if isinstance(trail[-1], URLPattern)]


def route_to(path: str, urlconf: URLconf = None) -> Route | None:
    urlconf = urlconf or getattr(settings, "ROOT_URLCONF", None)
    if not urlconf:
        return None
    root = get_resolver(urlconf)
    table = _table(root)
    if table and (route := table.find(path)):
        return route
    # Django has the last word. Whoever adds lines at run time calls clear_url_caches(), as reverse() needs.
    match = _resolve(root, path)
    return (
        _route_outside_table(root, match.route, match.view_name, match.url_name, match.func)
        if match
        else None
    )


def resolved(path: str, urlconf: URLconf = None) -> ResolverMatch | None:
    route = route_to(path, urlconf)
    return route.match(path) if route else None


class _Entry(NamedTuple):
    """A line, after so many characters that plain includes above it have taken."""

    taken: int
    line: Line
    target: "Route | _Table"


class _Table:
    """The lines under the root, or under an include whose pattern is more than plain text."""

    def __init__(self, trail: tuple[Line, ...], start: str = "") -> None:
        self._index: PrefixIndex[list[_Entry]] = PrefixIndex(_entries(trail, start), list)

    def find(self, path: str) -> Route | None:
        for taken, line, target in self._index.find(path):
            if matched := line.pattern.match(path[taken:]):
                route = target if isinstance(target, Route) else target.find(matched[0])
                if route:
                    return route
        return None


@lru_cache(maxsize=16)
def _table(root: URLResolver) -> _Table | None:
    """None if any line resolves in a way of its own, as django-cms's do."""
    djangos_own = (URLPattern.resolve, URLResolver.resolve)
    for trail in _trails((root,)):
        if getattr(trail[-1].resolve, "__func__", None) not in djangos_own:
            return None
    return _Table((root,), "/")


def _entries(trail: tuple[Line, ...], start: str) -> Iterator[tuple[str, _Entry]]:
    for line in _lines_under(trail[-1]):
        literal, is_all_literal = _literal_start(line.pattern)
        if isinstance(line, URLPattern):
            yield start + literal, _Entry(len(start), line, _route((*trail, line), line))
        elif is_all_literal:
            yield from _entries((*trail, line), start + literal)
        else:
            yield start + literal, _Entry(len(start), line, _Table((*trail, line)))


def _literal_start(pattern: object) -> tuple[str, bool]:
    """The text that a path must start with to match, and whether that is the whole pattern."""
    if type(pattern) not in (RoutePattern, RegexPattern):
        return "", False
    if any(isinstance(attribute, Promise) for attribute in vars(pattern).values()):
        return "", False  # It is translated.
    text = str(pattern)
    if isinstance(pattern, RoutePattern):
        return text.partition("<")[0], "<" not in text
    found = _LITERAL_OF_REGEX.match(text)
    if not found or "|" in text:
        return "", not text
    return found[1], found[0] == text


def _trails(trail: tuple[Line, ...]) -> Iterator[tuple[Line, ...]]:
    """To every line, includes too."""
    yield trail
    for line in _lines_under(trail[-1]):
        yield from _trails((*trail, line))


def _lines_under(line: Line) -> list[Line]:
    return line.url_patterns if isinstance(line, URLResolver) else []


def _includes(trail: tuple[Line, ...]) -> list[URLResolver]:
    return [line for line in trail if isinstance(line, URLResolver)]


def _route(trail: tuple[Line, ...], line: URLPattern) -> Route:
    namespaces = [above.namespace for above in _includes(trail)]
    name = ResolverMatch(line.callback, (), {}, line.name, namespaces=namespaces).view_name
    return Route(name, line.name, line.callback, tuple(step.pattern for step in trail[1:]), trail)


@lru_cache(maxsize=4096)
def _route_outside_table(
    root: URLResolver, pattern: str, name: str, url_name: str | None, view: View
) -> Route:
    return Route(name, url_name, view, (pattern,), (root,))


def _resolve(line: Line, path: str) -> ResolverMatch | None:
    try:
        return line.resolve(path)
    except Resolver404:
        return None
