"""How the stores that run Python keep their states, so that a long sliding log costs what a short one does.

A long log keeps its oldest and newest hits under its own key. A marker stands between them for the rest,
which lie in pages under keys of their own, and are read only when an operation reaches the marker.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence

from ..core.algorithms import SLIDING_LOG
from ..core.counters import SETTLE, Charge, Reading, State
from ..core.operations import Write, perform

# From keys to their states.
Fetch = Callable[[Sequence[str]], list[State | None]]

_PAGE = 2 * 56  # In numbers, two to a hit. PostgreSQL is quickest with rows under 2 KB.
_MARKER = 2**62  # Its cost. Its time is that of the hit before it.
_MOST_PAGES = 2**24


def perform_on(
    fetch: Fetch, operation: int, charges: Sequence[Charge], now: int
) -> tuple[list[Reading], list[Write]]:
    stored = fetch([charge.key for charge in charges])
    logs: dict[int, _PagedLog] = {}
    for index, state in enumerate(stored):
        is_long = state and (len(state) > 2 * _PAGE or len(state) % 2)
        if state and is_long and charges[index].counter.algorithm is SLIDING_LOG:
            logs[index] = _PagedLog(charges[index], state, fetch)
            logs[index].open_for(operation, now)
    if not logs:
        return perform(operation, charges, stored, now)
    while True:
        for index, log in logs.items():
            stored[index] = log.hits
        readings, writes = perform(operation, charges, stored, now)
        reached = [log for index, log in logs.items() if log.was_reached(readings[index])]
        if not reached:
            break
        for log in reached:
            log.open_more()
    by_key = {log.charge.key: log for log in logs.values()}
    folded: list[Write] = []
    for write in writes:
        folded += by_key[write.key].fold(write) if write.key in by_key else [write]
    return readings, folded


class _PagedLog:
    """Stored with pages, it ends in one more number, which says what pages it has."""

    def __init__(self, charge: Charge, state: State, fetch: Fetch) -> None:
        self.charge, self._fetch = charge, fetch
        self.hits = array("q", state)
        self._first, self._count = divmod(self.hits.pop(), _MOST_PAGES) if len(state) % 2 else (0, 0)
        self._stride = 1
        self._marker = self.hits.index(_MARKER) - 1 if self._count else 0

    def open_for(self, operation: int, now: int) -> None:
        """Read the pages in which hits may have expired, or in which a refund may lie."""
        charge = self.charge
        if self.hits[0] + charge.counter.span <= now:
            self._empty()
        while self._count and self.hits[self._marker] + charge.counter.span <= max(now, self.hits[0]):
            self.open_more()
        if (
            self._count
            and operation == SETTLE
            and charge.cost < 0
            and charge.mark <= self.hits[self._marker + 2]
        ):
            self._open(self._count)

    def was_reached(self, reading: Reading) -> bool:
        """Whether the hit that must expire for the charge to fit may be in a page."""
        charge, (_oldest_hit, freeing_hit) = self.charge, reading.details
        must_wait = reading.used + charge.cost > charge.room >= charge.cost
        return bool(self._count) and must_wait and freeing_hit >= self.hits[self._marker]

    def open_more(self) -> None:
        self._open(min(self._stride, self._count))
        self._stride *= 2

    def fold(self, write: Write) -> Iterator[Write]:
        """What to store for the log's new state."""
        if write.state is None or (not self._count and len(write.state) <= 2 * _PAGE):
            yield write
            return
        hits = array("q", write.state)
        if self._count and _MARKER not in hits:  # The clock jumped, and the log began again.
            yield write
            return
        if not self._count:
            hits[_PAGE // 2 : _PAGE // 2] = array("q", (hits[_PAGE // 2 - 2], _MARKER))
        start = hits.index(_MARKER) + 1
        while len(hits) - start > _PAGE:
            page = hits[start : start + _PAGE]
            del hits[start : start + _PAGE]
            # The log may not be looked at until a period after the page's last hit has expired.
            yield Write(self._key(self._first + self._count), page, write.expiry + self.charge.counter.span)
            self._count += 1
        hits.append(self._first * _MOST_PAGES + self._count)
        yield Write(write.key, hits, write.expiry)

    def _open(self, count: int) -> None:
        opened = array("q")
        for page in self._fetch([self._key(self._first + number) for number in range(count)]):
            if page is None:  # A store in memory forgets the oldest when it is full.
                self._empty()
                return
            opened.extend(page)
        self._first, self._count = self._first + count, self._count - count
        marker = self._marker
        self._marker += len(opened)
        if self._count:
            opened.extend((opened[-2], _MARKER))
        self.hits[marker : marker + 2] = opened

    def _empty(self) -> None:
        self.hits, self._first, self._count = array("q", (self.hits[0], 0)), 0, 0

    def _key(self, number: int) -> str:
        return f"{self.charge.key}#{number}"
