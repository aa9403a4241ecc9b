"""Counters in Redis: one script call for each operation."""

import hashlib
import struct
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.resources import files
from typing import cast

import hiredis
from hiredis import ReplyError
from redis import ConnectionPool

from ..core import clock
from ..core.counters import DECIDE, Call, Charge, Reading
from .base import Answer, Exchange, SpansSlots, Store, StoreError
from .redis_connections import Connections, Link, as_store_error

# The script describes these.
_HEAD, _CHARGE = struct.Struct("<Bq"), struct.Struct("<6q")
_TIME, _READING = struct.Struct("<q"), struct.Struct("<5q??")
_ATTEMPTS = 4
_MOST_COMMANDS = 4096

Arguments = tuple[bytes | str | int, ...]  # Of a command, its name included.
pack_command = cast(Callable[[Arguments], bytes], hiredis.pack_command)  # Its stub allows only one argument.


class ScriptStore(Store):
    """What a single server and a cluster share."""

    connections: Connections | None = None  # If there is only one server.

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._key_start = prefix + "{@"
        self._script = files(__package__).joinpath("redis.lua").read_bytes()
        self._digest = hashlib.sha1(self._script, usedforsecurity=False).hexdigest().encode()
        self._skew = 0  # How far the server's clock is ahead of this host's.
        # A client's next request is nearly always the same command as its last.
        self._recent_command = lru_cache(maxsize=_MOST_COMMANDS)(self._pack)

    @abstractmethod
    def connections_for(self, key: str) -> Connections:
        """To the server that holds a key, given with its prefix. Raises StoreError."""

    def recover(self, error: ReplyError, arguments: Arguments) -> object:
        """Get a reply for a command that was turned away."""
        if str(error).startswith("CROSSSLOT"):
            self.splits_subjects = True
            raise SpansSlots(str(error))
        raise StoreError(str(error))

    def run(self, operation: int, charges: Sequence[Charge]) -> list[Reading]:
        connections = self.connections or self.connections_for(self.prefix + charges[0].key)
        (reply,) = connections.send(self._command(operation, charges), 1)
        return self.readings(charges, reply) or self._try_again(operation, charges, reply)

    def run_many(self, calls: Sequence[Call]) -> Sequence[Answer]:
        connections = self.connections_for(self.prefix + calls[0].charges[0].key)
        answers: list[Answer] = []
        failure = None
        for call, reply in zip(calls, connections.send(self.commands(calls), len(calls)), strict=True):
            try:  # After one failure nothing more is tried, so that the waits do not add up.
                answers.append(self.readings(call.charges, reply) or failure or self._try_again(*call, reply))
            except SpansSlots as error:
                answers.append(error)
            except StoreError as error:
                failure = error
                answers.append(error)
        return answers

    def get_note(self, name: str) -> bytes | None:
        value = self._ask(name, ("GET", self.prefix + name))
        return value if isinstance(value, bytes) else None

    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool:
        condition = () if replace else ("NX",)
        return self._ask(name, ("SET", self.prefix + name, value, "EX", seconds, *condition)) is not None

    def commands(self, calls: Sequence[Call]) -> bytes:
        return b"".join([self._command(*call) for call in calls])

    def readings(self, charges: Sequence[Charge], reply: object) -> list[Reading] | None:
        """None if the script did not run, or wrote nothing and must be asked again."""
        if type(reply) is not bytes:
            return None
        if len(reply) == _TIME.size:  # This host chose the wrong calendar window.
            self._skew = _TIME.unpack(reply)[0] - clock.now()
            self._recent_command.cache_clear()
            return None
        readings, offset = [], 0
        for charge in charges:
            now, at, used, first, second, taken, objects = _READING.unpack_from(reply, offset)
            readings.append(Reading(charge, now, at, used, (first, second), taken, objects))
            offset += _READING.size
        return readings

    def arguments(self, operation: int, charges: Sequence[Charge]) -> Arguments:
        keys = []
        packed = _HEAD.pack(operation, self.clock() if self.clock else 0)
        for charge in charges:
            counter = charge.counter
            start, end = counter.windows.holding(clock.now() + self._skew) if counter.on_calendar else (0, 0)
            keys.append(self._key_start + charge.subject + counter.key_suffix)
            packed += counter.script_arguments
            packed += _CHARGE.pack(start, end, charge.cost, charge.room, charge.penalty, charge.mark)
        return b"EVALSHA", self._digest, len(keys), *keys, packed

    def _command(self, operation: int, charges: Sequence[Charge]) -> bytes:
        can_recur = operation == DECIDE and not self.clock
        return (self._recent_command if can_recur else self._pack)(operation, *charges)

    def _pack(self, operation: int, *charges: Charge) -> bytes:
        return pack_command(self.arguments(operation, charges))

    def _try_again(self, operation: int, charges: Sequence[Charge], reply: object) -> list[Reading]:
        """Only for a call that wrote nothing: no script yet, the wrong window, or the wrong shard."""
        if isinstance(reply, StoreError):
            raise reply
        for _ in range(_ATTEMPTS):
            arguments = ("EVAL", self._script, *self.arguments(operation, charges)[2:])
            if isinstance(reply, ReplyError) and not str(reply).startswith("NOSCRIPT"):
                reply = self.recover(reply, arguments)
            else:
                reply = self._ask(charges[0].key, arguments)
            if readings := self.readings(charges, reply):
                return readings
        raise StoreError("the server's clock does not settle")

    def _ask(self, key: str, arguments: Arguments) -> object:
        (reply,) = self.connections_for(self.prefix + key).send(pack_command(arguments), 1)
        if isinstance(reply, StoreError):
            raise reply
        return self.recover(reply, arguments) if isinstance(reply, ReplyError) else reply


class RedisStore(ScriptStore):
    """One server, perhaps found through Sentinel."""

    connections: Connections

    def __init__(self, pool: ConnectionPool, prefix: str) -> None:
        super().__init__(prefix)
        self.connections = Connections(pool)

    def connections_for(self, key: str) -> Connections:
        return self.connections

    def start(self, calls: Sequence[Call]) -> Exchange | None:
        link = self.connections.take() if sys.platform != "win32" else None  # Its loop cannot watch sockets.
        return _Exchange(self, link, calls) if link else None

    def mend(self) -> None:
        self.close()  # After a failover, open connections lead to a replica or to nothing.

    def close(self) -> None:
        self.connections.close()


class _Exchange:
    """Calls that were written to a link, whose replies an event loop is waiting for."""

    def __init__(self, store: RedisStore, link: Link, calls: Sequence[Call]) -> None:
        self._store, self._link, self._calls = store, link, calls
        self._answers: list[Answer | None] = []
        self.fileno, self.timeout = link.socket.fileno(), link.socket.gettimeout() or 0.0
        try:
            link.socket.sendall(store.commands(calls))
        except Exception as error:
            link.close()
            raise as_store_error(error) from error

    def receive(self, last_chance: bool) -> Sequence[Answer | None] | None:
        link, answers, calls = self._link, self._answers, self._calls
        try:
            # A busy loop may get here late, so look at the socket before blaming the server.
            while len(answers) < len(calls) and link.has_input():
                link.fill()
                while (reply := link.reader.gets()) is not False:
                    answers.append(self._store.readings(calls[len(answers)].charges, reply))
            if len(answers) < len(calls) and last_chance:
                raise TimeoutError("timed out")
        except Exception as error:
            return answers + [as_store_error(error)] * (len(calls) - len(answers))
        return answers if len(answers) == len(calls) else None

    def close(self) -> None:
        if len(self._answers) == len(self._calls):
            self._store.connections.idle.append(self._link)
        else:
            self._link.close()
