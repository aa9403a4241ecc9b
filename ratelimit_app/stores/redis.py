"""Counters in Redis: one script call for each operation."""

import hashlib
import struct
import sys
from abc import abstractmethod
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from hiredis import ReplyError, pack_command
from redis import ConnectionPool

from ..core import clock
from ..core.algorithms import ALGORITHMS
from ..core.counters import Call, Charge
from .base import Exchange, Store, StoreError
from .redis_connections import Connections, Link, as_store_error

_KINDS = {kind: number for number, kind in enumerate(ALGORITHMS, 1)}
_HEAD, _CHARGE = struct.Struct("<Bq"), struct.Struct("<B?8q")
_TIME, _ANSWER = struct.Struct("<q"), struct.Struct("<5q?")
_ATTEMPTS = 4


class ScriptStore(Store):
    """What a single server and a cluster share."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._script = files(__package__).joinpath("redis.lua").read_bytes()
        self._digest = hashlib.sha1(self._script, usedforsecurity=False).hexdigest().encode()
        self._skew = 0  # How far the server's clock is ahead of this host's.

    @abstractmethod
    def connections(self, key: str) -> Connections:
        """To the server that holds a key, given with its prefix."""

    def recover(self, error: ReplyError, words: Sequence[Any]) -> Any:
        """Get a reply for a command that was turned away."""
        raise StoreError(str(error))

    def run(self, operation: int, charges: list[Charge]) -> None:
        replies: list[Any] = []
        words = self.words(operation, charges)
        self.connections(words[3]).send(pack_command(words), 1, replies)
        if not self.answer(charges, replies[0]):
            self._try_again(operation, charges, replies[0])

    def run_many(self, calls: Sequence[Call]) -> None:
        """All the calls are for one shard."""
        replies: list[Any] = []
        try:
            self.connections(self.prefix + calls[0][1][0].key).send(self.commands(calls), len(calls), replies)
        finally:
            unanswered = [
                pair for pair in zip(calls, replies, strict=False) if not self.answer(pair[0][1], pair[1])
            ]
        for (operation, charges), reply in unanswered:
            self._try_again(operation, charges, reply)

    def get_note(self, name: str) -> bytes | None:
        return self._command(name, "GET", self.prefix + name)

    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool:
        condition = [] if replace else ["NX"]
        return self._command(name, "SET", self.prefix + name, value, "EX", seconds, *condition) is not None

    def commands(self, calls: Sequence[Call]) -> bytes:
        return b"".join([pack_command(self.words(operation, charges)) for operation, charges in calls])

    def words(self, operation: int, charges: list[Charge]) -> tuple[Any, ...]:
        keys = []
        packed = _HEAD.pack(operation, clock.injected() if clock.injected else 0)
        for charge in charges:
            counter = charge.counter
            start, end = counter.window(clock.now() + self._skew) if counter.on_calendar else (0, 0)
            keys.append(self.prefix + charge.key)
            packed += _CHARGE.pack(
                _KINDS[counter.kind], counter.shadow, counter.group, counter.amount, counter.span,
                start, end, charge.cost, charge.room, charge.ticket or charge.charged_at,
            )  # fmt: skip
        return b"EVALSHA", self._digest, len(keys), *keys, packed

    def answer(self, charges: list[Charge], reply: Any) -> bool:
        if type(reply) is not bytes:
            return False
        if len(reply) == _TIME.size:  # This host chose the wrong calendar window.
            self._skew = _TIME.unpack(reply)[0] - clock.now()
            return False
        offset = 0
        for charge in charges:
            charge.now, at, used, x, y, charge.taken = _ANSWER.unpack_from(reply, offset)
            charge.reading = at, used, x, y
            offset += _ANSWER.size
        return True

    def _try_again(self, operation: int, charges: list[Charge], reply: Any) -> None:
        """Only for a call that wrote nothing: no script yet, the wrong window, or the wrong shard."""
        for _ in range(_ATTEMPTS):
            words = ("EVAL", self._script, *self.words(operation, charges)[2:])
            if isinstance(reply, ReplyError) and not str(reply).startswith("NOSCRIPT"):
                reply = self.recover(reply, words)
            else:
                reply = self._command(charges[0].key, *words)
            if self.answer(charges, reply):
                return
        raise StoreError("the server's clock does not settle")

    def _command(self, key: str, *words: Any) -> Any:
        replies: list[Any] = []
        self.connections(self.prefix + key).send(pack_command(words), 1, replies)
        return self.recover(replies[0], words) if isinstance(replies[0], ReplyError) else replies[0]


class RedisStore(ScriptStore):
    def __init__(self, pool: ConnectionPool, prefix: str) -> None:
        super().__init__(prefix)
        self._connections = Connections(pool)

    def connections(self, key: str) -> Connections:
        return self._connections

    def start(self, calls: Sequence[Call]) -> Exchange | None:
        link = self._connections.take() if sys.platform != "win32" else None  # Its loop cannot watch sockets.
        return _Exchange(self, link, calls) if link else None

    def mend(self) -> None:
        self.close()  # After a failover, open connections lead to a replica or to nothing.

    def close(self) -> None:
        self._connections.close()


class _Exchange:
    def __init__(self, store: RedisStore, link: Link, calls: Sequence[Call]) -> None:
        self._store, self._link, self._calls = store, link, calls
        self._received = 0
        self.fileno, self.timeout = link.socket.fileno(), link.socket.gettimeout() or 0.0
        try:
            link.socket.sendall(store.commands(calls))
        except Exception as error:
            link.close()
            raise as_store_error(error) from error

    def receive(self, last_chance: bool) -> bool:
        link = self._link
        try:
            # A busy loop may get here late, so look at the socket before blaming the server.
            while self._received < len(self._calls) and link.has_input():
                link.fill()
                while (reply := link.reader.gets()) is not False:
                    self._store.answer(self._calls[self._received][1], reply)
                    self._received += 1
        except Exception as error:
            raise as_store_error(error) from error
        if last_chance and self._received < len(self._calls):
            raise StoreError("TimeoutError: timed out")
        return self._received == len(self._calls)

    def close(self) -> None:
        if self._received == len(self._calls):
            self._store.connections("").idle.append(self._link)
        else:
            self._link.close()
