"""What the project's URLconf and middleware make of a path."""

from functools import lru_cache
from typing import cast

from django.conf import settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.urls import ResolverMatch, URLResolver, get_resolver
from django.utils.module_loading import import_string
from django.utils.translation import get_language

from ..core.patterns import spellings
from .url_table import URLconf, route_to


@lru_cache(maxsize=2000)
def without_language_prefix(route: str) -> str:
    """From a ResolverMatch's route to the endpoint that reports show. Policies ignore the language too."""
    prefix, slash, rest = route.partition("/")
    if slash and prefix.lower() in prefix_languages():
        route = rest
    return "/" + route.removeprefix("^")


def path_spellings(path: str, urlconf: URLconf = None, match: ResolverMatch | None = None) -> list[str]:
    """Given where it leads, also without a format suffix."""
    paths = spellings(path, prefix_languages(urlconf))
    if has_format_suffix(path, match):
        paths += spellings(path.rpartition(".")[0], prefix_languages(urlconf))
    return paths


def has_format_suffix(path: str, match: ResolverMatch | None) -> bool:
    """DRF serves /items/ at /items.json too."""
    suffix = match.kwargs.get("format") if match else None
    return bool(suffix) and path.rstrip("/").endswith(f".{suffix}")


def prefix_languages(urlconf: URLconf = None) -> frozenset[str]:
    return _languages(get_resolver(urlconf))


@lru_cache(maxsize=16)
def _languages(resolver: URLResolver) -> frozenset[str]:
    has_prefixes, _ = _language_prefixes(resolver)
    if not has_prefixes:
        return frozenset()
    return frozenset(code.lower() for code, _ in settings.LANGUAGES)


def _language_prefixes(resolver: URLResolver) -> tuple[bool, bool]:
    """Whether i18n_patterns is used, and whether the default language has a prefix too."""
    return is_language_prefix_patterns_used(cast(str, resolver.urlconf_name))


def middleware_names() -> list[set[str]]:
    """For each middleware, the names of its class and of its bases."""
    return [class_names(import_string(path)) for path in settings.MIDDLEWARE or ()]


def class_names(cls: object) -> set[str]:
    """The names of a class and of its bases. A function has none."""
    return {base.__name__ for base in getattr(cls, "__mro__", ())}


def middleware_position() -> int | None:
    for position, names in enumerate(middleware_names()):
        if "RateLimitMiddleware" in names:
            return position
    return None


class Redirects:
    """Django's own redirects, from a path that does not resolve to a spelling of it that does."""

    def __init__(self, urlconf: URLconf) -> None:
        self._urlconf = urlconf
        installed = set[str]().union(*middleware_names())
        self._adds_slash = settings.APPEND_SLASH and "CommonMiddleware" in installed
        _, prefixes_every_language = _language_prefixes(get_resolver(urlconf))
        self._adds_language = prefixes_every_language and "LocaleMiddleware" in installed

    def may_apply(self, path: str) -> bool:
        return self._adds_language or (self._adds_slash and not path.endswith("/"))

    def apply_to(self, path: str) -> bool:
        """For a path that does not resolve."""
        if self._adds_slash and not path.endswith("/"):
            route = route_to(f"{path}/", self._urlconf)
            if route and getattr(route.view, "should_append_slash", True):
                return True
        if not self._adds_language:
            return False
        translated = f"/{get_language()}{path}"
        endings = ("", "/") if settings.APPEND_SLASH and not path.endswith("/") else ("",)
        return any(route_to(translated + ending, self._urlconf) for ending in endings)
