"""Finding what is filed under the beginnings of a text, in time that does not grow with their number."""

import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")
Found = TypeVar("Found")


class PrefixIndex(Generic[Found]):
    """In alphabetical order, the texts that start with a prefix form one range.

    So the ends of those ranges cut all texts into spans, and each span's answer is worked out in advance.
    `summarise` makes the answer from the items whose prefixes fit, which it gets in their own order.
    """

    def __init__(self, items: Iterable[tuple[str, Item]], summarise: Callable[[list[Item]], Found]) -> None:
        ranges = [(prefix, _first_after(prefix), item) for prefix, item in items]
        starts = {prefix for prefix, _end, _item in ranges}
        self._edges = sorted(starts | {end for _prefix, end, _item in ranges if end})
        spans: list[list[Item]] = [[] for _ in range(len(self._edges) + 1)]
        for prefix, end, item in ranges:
            last = bisect_right(self._edges, end) if end else len(spans)
            for span in spans[bisect_right(self._edges, prefix) : last]:
                span.append(item)
        self._answers = [summarise(span) for span in spans]

    def find(self, text: str) -> Found:
        return self._answers[bisect_right(self._edges, text)]


def _first_after(prefix: str) -> str | None:
    """The first text after all that start so: "/apj" for "/api". None if there is no such text."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    return stem[:-1] + chr(ord(stem[-1]) + 1) if stem else None
