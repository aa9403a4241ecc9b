"""Patterns on paths and URL names, in which only * is special."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from .prefixes import PrefixIndex


@lru_cache(maxsize=16_384)
def glob(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern))).match


def any_match(patterns: Iterable[str], texts: Sequence[str]) -> bool:
    return any(glob(pattern)(text) for pattern in patterns for text in texts)


def spellings(path: str, languages: frozenset[str] = frozenset()) -> list[str]:
    """The path with and without a final slash, and the same without its language prefix."""
    bare = path.rstrip("/")
    found = [bare, f"{bare}/"]
    if untranslated := _without_language(bare, languages):
        found += spellings(untranslated)
    return found


class PathPatterns:
    """Says which of many patterns match any spelling of a path."""

    def __init__(self, patterns: Iterable[str]) -> None:
        by_start = ((pattern.partition("*")[0], pattern) for pattern in patterns)
        self._index = PrefixIndex(by_start, _certain_and_doubtful)

    def matching(self, path: str, languages: frozenset[str] = frozenset()) -> frozenset[str]:
        bare = path.rstrip("/")
        found, doubtful = self._index.find(bare + "/")
        for pattern in doubtful:
            if glob(pattern)(bare) or glob(pattern)(bare + "/"):
                found |= {pattern}
        if languages and (untranslated := _without_language(bare, languages)):
            found |= self.matching(untranslated)
        return found


def _certain_and_doubtful(patterns: list[str]) -> tuple[frozenset[str], list[str]]:
    """Of patterns whose beginning fits a path. With one * at the end, that is a match already."""
    certain = frozenset(pattern for pattern in patterns if pattern.endswith("*") and pattern.count("*") == 1)
    return certain, [pattern for pattern in patterns if pattern not in certain]


def _without_language(path: str, languages: frozenset[str]) -> str | None:
    prefix, _, rest = path[1:].partition("/")
    return f"/{rest}" if prefix.lower() in languages else None
