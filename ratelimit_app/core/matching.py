"""Finding the rules whose patterns match a path or a view, in time that does not grow with their number."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from .patterns import glob
from .rules import Rule

AnyRule = TypeVar("AnyRule", bound=Rule)


class PatternIndex(Generic[AnyRule]):
    """Patterns filed under the literal text before their first *."""

    def __init__(self, patterns: Iterable[tuple[str, AnyRule]]) -> None:
        self._by_prefix: dict[str, list[tuple[str, AnyRule]]] = defaultdict(list)
        for pattern, rule in patterns:
            self._by_prefix[pattern.partition("*")[0]].append((pattern, rule))
        self._lengths = sorted({len(prefix) for prefix in self._by_prefix})
        self.is_empty = not self._lengths

    def find(self, texts: Sequence[str]) -> set[AnyRule]:
        return {
            rule
            for text in texts
            for length in self._lengths
            for pattern, rule in self._by_prefix.get(text[:length], ())
            if glob(pattern)(text)
        }
