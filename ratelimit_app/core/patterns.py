"""Patterns on paths and URL names, in which only * is special."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache


@lru_cache(maxsize=16_384)
def glob(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern))).match


def any_match(patterns: Iterable[str], texts: Sequence[str]) -> bool:
    return any(glob(pattern)(text) for pattern in patterns for text in texts)


def spellings(path: str, languages: frozenset[str] = frozenset()) -> list[str]:
    """The path with and without a final slash, and the same without its language prefix."""
    bare = path.rstrip("/")
    found = [bare, f"{bare}/"]
    if languages:
        prefix, _, rest = bare[1:].partition("/")
        if prefix.lower() in languages:
            found += spellings(f"/{rest}")
    return found
