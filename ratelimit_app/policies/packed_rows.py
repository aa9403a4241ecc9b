"""Rows by subject in about 20 bytes each, so that every worker can hold millions."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

_SUBJECTS_IN_A_PAGE = 100
_DIGEST_SIZE = 8
LAST = "\U0010ffff"  # After every subject.


class PackedRows:
    """Rows in pages, each of which is one string of bytes that covers a range of subjects.

    A record is its subject's digest, its row and a newline. One thread writes while any number read.
    """

    def __init__(self) -> None:
        self.is_empty = True
        # The last subject that each page covers, and the pages. They are replaced together.
        self._index: tuple[list[str], list[bytes]] = ([LAST], [b""])

    def get(self, subject: str) -> list[bytes]:
        ends, pages = self._index
        page, digest = pages[bisect_left(ends, min(subject, LAST))], _digest(subject)
        rows, end = [], 0
        while (start := page.find(digest, end)) >= 0:
            end = page.index(b"\n", start + _DIGEST_SIZE)
            rows.append(page[start + _DIGEST_SIZE : end])
        return rows

    def put(self, subject: str, rows: Iterable[bytes]) -> None:
        ends, pages = self._index
        number, digest = bisect_left(ends, min(subject, LAST)), _digest(subject)
        page = pages[number]
        while (start := page.find(digest)) >= 0:
            page = page[:start] + page[page.index(b"\n", start + _DIGEST_SIZE) + 1 :]
        pages[number] = page = page + b"".join(digest + row + b"\n" for row in rows)
        self.is_empty = self.is_empty and not page

    def replace(self, after: str, through: str, rows: Sequence[tuple[str, bytes]]) -> None:
        """All that lies in a range of subjects. `rows` are in order, and so must the ranges be."""
        new_ends, new_pages, records = [], [], []
        for number, (subject, row) in enumerate(rows, 1):
            records.append(_digest(subject) + row + b"\n")
            # A page ends only between subjects. `number` counts from 1, so it is the next row's index.
            if len(records) >= _SUBJECTS_IN_A_PAGE and number < len(rows) and rows[number][0] != subject:
                new_ends.append(subject)
                new_pages.append(b"".join(records))
                records = []
        new_ends.append(through)
        new_pages.append(b"".join(records))

        # A page that reaches past `through` stays, for the rest of its range.
        ends, pages = self._index
        first = bisect_left(ends, after) + 1 if after else 0
        last = bisect_left(ends, through)
        if ends[last] == through:
            last += 1
        ends = ends[:first] + new_ends + ends[last:]
        pages = pages[:first] + new_pages + pages[last:]
        self._index = (ends, pages)
        self.is_empty = not rows and not any(pages)


def _digest(subject: str) -> bytes:
    """Python's own, which is keyed anew in each process, so that no caller can aim at a collision."""
    return hash(subject).to_bytes(_DIGEST_SIZE, signed=True)
