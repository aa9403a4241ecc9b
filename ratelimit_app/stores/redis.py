"""Counters in Redis: one script call for each operation."""

import hashlib
import struct
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from redis import ConnectionPool, ResponseError
from redis.exceptions import NoScriptError

from ..core import clock
from ..core.algorithms import ALGORITHMS
from ..core.counters import Call, Charge
from .base import Store, StoreError
from .redis_connections import Connections, pack

_KINDS = {kind: number for number, kind in enumerate(ALGORITHMS, 1)}
_HEAD, _CHARGE = struct.Struct("<Bq"), struct.Struct("<B?8q")
_TIME, _READING = struct.Struct("<q"), struct.Struct("<4q?")


class ScriptStore(Store):
    """What a single server and a cluster share."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.script = files(__package__).joinpath("redis.lua").read_bytes()
        self._digest = hashlib.sha1(self.script, usedforsecurity=False).hexdigest().encode()
        self._skew = 0  # How far the server's clock is ahead of this host's.

    def connections(self, key: str) -> Connections:
        raise NotImplementedError

    def recover(self, error: ResponseError, words: list[bytes]) -> Any:
        """Get a reply for a command that was turned away before it ran."""
        raise StoreError(f"{type(error).__name__}: {error}")

    def run(self, operation: int, charges: list[Charge]) -> None:
        self.run_many([(operation, charges)])

    def run_many(self, calls: Sequence[Call]) -> None:
        """All the calls are for one shard."""
        connections = self.connections(calls[0][1][0].key)
        script = [b"EVALSHA", self._digest]
        for _ in range(
            4
        ):  # Again only for calls that wrote nothing: no script, or the wrong calendar window.
            commands = [pack(*script, *self._arguments(*call)) for call in calls]
            again, errors = [], []
            for call, reply in zip(calls, connections.send(commands), strict=True):
                if isinstance(reply, NoScriptError):
                    again.append(call)
                elif isinstance(reply, ResponseError):
                    errors.append((call, reply))
                elif not self._answer(call[1], reply):
                    again.append(call)
            for call, error in errors:
                if not self._answer(
                    call[1], self.recover(error, [b"EVAL", self.script, *self._arguments(*call)])
                ):
                    again.append(call)
            if not again:
                return
            calls = again
            self._command(calls[0][1][0].key, b"SCRIPT", b"LOAD", self.script)
        raise StoreError("the script did not stay loaded")

    def get_note(self, name: str) -> bytes | None:
        return self._command(name, b"GET", (self.prefix + name).encode())

    def set_note(self, name: str, value: bytes, seconds: int, *, replace: bool = True) -> bool:
        words = [b"SET", (self.prefix + name).encode(), value, b"EX", b"%d" % seconds]
        return self._command(name, *words, *([] if replace else [b"NX"])) is not None

    def _command(self, key: str, *words: bytes) -> Any:
        (reply,) = self.connections(key).send([pack(*words)])
        return self.recover(reply, list(words)) if isinstance(reply, ResponseError) else reply

    def _arguments(self, operation: int, charges: list[Charge]) -> list[bytes]:
        words = [b"%d" % len(charges)]
        packed = _HEAD.pack(operation, clock.injected() if clock.injected else 0)
        for charge in charges:
            counter = charge.counter
            start = end = 0
            if counter.kind == "fixed_window" and counter.period.follows_calendar:
                start, end = counter.window(clock.now() + self._skew)
            words.append((self.prefix + charge.key).encode())
            packed += _CHARGE.pack(
                _KINDS[counter.kind], counter.shadow, counter.group, counter.amount, counter.span,
                start, end, charge.cost, charge.room, charge.mark,
            )  # fmt: skip
        words.append(packed)
        return words

    def _answer(self, charges: list[Charge], reply: bytes) -> bool:
        (now,) = _TIME.unpack_from(reply)
        if len(reply) == _TIME.size:
            self._skew = now - clock.now()
            return False
        for charge, answer in zip(charges, _READING.iter_unpack(reply[_TIME.size :]), strict=True):
            charge.now, charge.reading, charge.taken = now, answer[:4], answer[4]
        return True


class RedisStore(ScriptStore):
    def __init__(self, pool: ConnectionPool, prefix: str) -> None:
        super().__init__(prefix)
        self._connections = Connections(pool)

    def connections(self, key: str) -> Connections:
        return self._connections

    def mend(self) -> None:
        self.close()  # After a failover, open connections lead to a replica or to nothing.

    def close(self) -> None:
        self._connections.close()
