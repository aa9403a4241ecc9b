"""Finding the policies that cover a path or a view, in time that does not grow with their number."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from .policy import covers_method
from .rules import Rule


@lru_cache(maxsize=16_384)
def glob(pattern: str) -> Callable[[str], object]:
    """A test for a pattern in which only * is special."""
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern))).match


def spellings(path: str, languages: frozenset[str] = frozenset()) -> list[str]:
    """The path with and without a final slash, and the same without its language prefix."""
    paths = [path]
    if languages:
        prefix, _, rest = path[1:].partition("/")
        if prefix.lower() in languages:
            paths.append(f"/{rest}")
    return [path.rstrip("/") + slash for path in paths for slash in ("", "/")]


def any_match(patterns: Iterable[str], texts: Sequence[str]) -> bool:
    return any(glob(pattern)(text) for pattern in patterns for text in texts)


class _Index:
    """Patterns filed under the literal text before their first *."""

    def __init__(self, patterns: Iterable[tuple[str, Rule]]) -> None:
        self._by_prefix: dict[str, list[tuple[str, Rule]]] = defaultdict(list)
        for pattern, rule in patterns:
            self._by_prefix[pattern.partition("*")[0]].append((pattern, rule))
        self.lengths = sorted({len(prefix) for prefix in self._by_prefix})

    def find(self, texts: Sequence[str]) -> set[Rule]:
        return {
            rule
            for text in texts
            for length in self.lengths
            for pattern, rule in self._by_prefix.get(text[:length], ())
            if glob(pattern)(text)
        }


class Matcher:
    def __init__(self, rules: Iterable[Rule]) -> None:
        active = [rule for rule in rules if rule.policy.mode != "off"]
        self._paths = _Index((path, rule) for rule in active for path in rule.policy.paths)
        self._views = _Index((view, rule) for rule in active for view in rule.policy.views)
        self.reads_views = bool(self._views.lengths)

    def find(self, method: str, paths: Sequence[str], view: str = "") -> list[Rule]:
        """`paths` are the spellings of one path."""
        rules = self._paths.find(paths)
        if view and self.reads_views:
            rules |= self._views.find([view])
        found = [rule for rule in rules if applies(rule, method, paths)]
        return sorted(found, key=lambda rule: rule.name) if len(found) > 1 else found


def applies(rule: Rule, method: str | None, paths: Sequence[str]) -> bool:
    policy = rule.policy
    return covers_method(policy.methods, method) and not (policy.exclude and any_match(policy.exclude, paths))
