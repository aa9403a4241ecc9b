"""The quick ways to a route and to the patterns that match must agree with the slow, obvious ones."""

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.http import HttpResponse
from django.urls import Resolver404, URLResolver, get_resolver, include, path, re_path
from django.urls.resolvers import RoutePattern
from django.utils import translation
from django.utils.functional import lazy
from hypothesis import given, settings
from hypothesis import strategies as st

from ratelimit_app.callers.url_table import LazyMatch, resolved, route_to
from ratelimit_app.core.patterns import PathPatterns, any_match, spellings
from tests.harness.calls import policy


def view(request, *args, **kwargs):
    return HttpResponse()


def other_view(request, *args, **kwargs):
    return HttpResponse()


in_this_language = lazy(lambda: {"de": "b/"}.get(translation.get_language(), "a/"), str)
LINES = [
    path("", view, name="index"),
    path("a/", view),
    path("a/<int:id>/", view, {"extra": 1}, name="by-id"),
    path("<slug:slug>/b/", other_view, name="slug"),
    path("ab<path:rest>", view, name="rest"),
    path(in_this_language(), other_view, name="translated"),
    re_path(r"^ab?/$", view, name="optional"),
    re_path(r"^a/$|^1/$", other_view, name="either"),
    re_path(r"b/(\d+)/$", view, name="unanchored"),
    re_path(r"^a\.(?P<format>[a-z]+)/?$", view, name="suffix"),
    re_path(r"(?i)^A/b/$", view, name="any-case"),
    re_path(r"^a{0}1/", view, name="none-of-it"),
]
INCLUDES = [
    lambda lines: path("", include(lines)),
    lambda lines: path("a/", include((lines, "app"), namespace="space"), {"given": 2}),
    lambda lines: path("<int:number>/", include(lines)),
    lambda lines: path(in_this_language(), include(lines)),
    lambda lines: re_path(r"^b/", include(lines)),
    lambda lines: re_path(r"^(a|b)/", include(lines)),
    lambda lines: re_path(r"", include(lines)),
]
lines = st.recursive(
    st.lists(st.sampled_from(LINES), max_size=6),
    lambda inner: st.lists(
        st.sampled_from(LINES) | st.builds(lambda wrap, some: wrap(some), st.sampled_from(INCLUDES), inner),
        max_size=5,
    ),
)
PIECES = ["a/", "b/", "1/", "ab/", "de/", "a.json", "a", "/", "\U0010ffff"]


def as_path(pieces):
    return "/" + "".join(pieces)


paths = st.lists(st.sampled_from(PIECES), max_size=4).map(as_path)


def described(match):
    return match and (match.func, match.args, match.kwargs, match.view_name, match.route)


def djangos_own(asked, urlconf):
    try:
        return get_resolver(urlconf).resolve(asked)
    except Resolver404:
        return None


@settings(max_examples=150, derandomize=True, deadline=None)
@given(lines, st.booleans(), st.lists(paths, min_size=15, max_size=15))
def test_a_path_leads_where_django_takes_it(some_lines, has_languages, asked_paths):
    urlconf = tuple(
        i18n_patterns(*some_lines, prefix_default_language=False) if has_languages else some_lines
    )
    for language in ("en-us", "de"):
        with translation.override(language):
            for asked in asked_paths:
                expected, route = djangos_own(asked, urlconf), route_to(asked, urlconf)
                assert described(resolved(asked, urlconf)) == described(expected)
                if expected:
                    lazy_match = LazyMatch(route, asked)
                    assert lazy_match.url_name == expected.url_name
                    assert lazy_match.view_name == expected.view_name
                    assert lazy_match.route == expected.route.removeprefix("^")
                    assert tuple(lazy_match) == tuple(expected)


def test_only_the_lines_that_could_match_are_tried():
    tried = []
    items = [path(f"{name}/<int:id>/", view, name=name) for name in ("a", "b")]
    decoy = path("<int:id>/", view)
    for line in (*items, decoy):
        line.pattern.match = lambda text, line=line, match=line.pattern.match: (
            tried.append(line) or match(text)
        )
    assert route_to("/shop/b/7/", (path("old/", include([decoy])), path("shop/", include(items)))).name == "b"
    assert tried == [items[1]]


def test_a_resolver_of_the_projects_own_and_a_late_line_are_not_missed():
    class Backwards(URLResolver):
        def resolve(self, asked):
            return super().resolve(asked[::-1])

    backwards = Backwards(RoutePattern(""), [path("ba", view, name="own")])
    assert route_to("/ab", (backwards, path("ab", view, name="plain"))).name == "own"

    growing = [path("a/", view)]
    urlconf = (path("", include(growing)),)
    assert route_to("/b/", urlconf) is None
    growing.append(path("b/", view, name="late"))
    assert route_to("/b/", urlconf).name == "late"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sets(st.lists(st.sampled_from([*PIECES, "*", "*"]), max_size=4).map(as_path)),
    st.lists(paths, min_size=10, max_size=10),
)
def test_the_patterns_that_match_are_those_that_match_one_by_one(patterns, asked_paths):
    index, languages = PathPatterns(patterns), frozenset({"de"})
    for asked in asked_paths:
        expected = {pattern for pattern in patterns if any_match([pattern], spellings(asked, languages))}
        assert index.matching(asked, languages) == expected


@pytest.mark.django_db
def test_paths_that_share_a_route_can_still_meet_different_policies(limits, client, settings):
    settings.ROOT_URLCONF = (path("items/<int:id>/", view, name="item"),)
    limits.policies(policy("1/m", where='views = ["item"]\nexclude = ["/items/7/"]', key="ip"))
    statuses = [client.get(f"/items/{number}/").status_code for number in (7, 1, 7, 2)]
    assert statuses == [200, 200, 200, 429]
