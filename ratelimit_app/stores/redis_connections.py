"""Bare connections to one Redis server: no cap, no retries, and nothing ever sent twice."""

import re
import select
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import hiredis
from redis import ConnectionPool
from redis.backoff import NoBackoff
from redis.connection import SSLConnection, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from .base import BadAddress, StoreError

Options = dict[str, Any]  # For redis-py, which checks them.

# These concern a pool, retries, or a protocol that we do not speak.
_NOT_FOR_CONNECTIONS = (
    *("max_connections", "timeout", "queue_class", "pool_class", "is_master", "check_connection"),
    *("retry_on_timeout", "retry_on_error", "parser_class", "serializer", "metadata_resolver"),
)
_ONLY_FOR_RESP3 = ("cache", "maint", "orig_", "oss_cluster")
# A load balancer forgets a connection that is silent for some minutes.
_KEEP_ALIVE = {
    getattr(socket, name): seconds
    for name, seconds in {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}.items()
    if hasattr(socket, name)
}


def connection_options(timeout: float, *sources: Options) -> Options:
    """The address, credentials and TLS options that were given, under our own rules for waiting."""
    given = {
        name: value
        for source in sources
        for name, value in source.items()
        if name not in _NOT_FOR_CONNECTIONS and not name.startswith(_ONLY_FOR_RESP3)
    }
    if "path" not in given:
        given |= {"socket_keepalive": True, "socket_keepalive_options": _KEEP_ALIVE}
    return given | {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
        "health_check_interval": 0,
        "decode_responses": False,
        "protocol": 2,
    }


def direct_pool(url: str, timeout: float, options: Options) -> ConnectionPool:
    return _checked(ConnectionPool(**connection_options(timeout, options, parse_url(url))))


def pool_like(other: ConnectionPool, timeout: float) -> ConnectionPool:
    options = connection_options(timeout, other.connection_kwargs)
    return _checked(ConnectionPool(other.connection_class, **options))


def sentinel_pool(
    url: str, timeout: float, options: Options, sentinels: Sequence[Any], sentinel_options: Options
) -> ConnectionPool:
    """The URL's host is the name of the service."""
    given_class = options.get("connection_class")
    settings = connection_options(timeout, options, parse_url(url))
    settings.pop("connection_class", None)
    service = url.partition("://")[2].rpartition("@")[2].partition("/")[0].partition("?")[0].partition(":")[0]
    del settings["host"]
    each_timeout = timeout / max(1, len(sentinels))  # They are asked in turn.
    manager = Sentinel(sentinels, sentinel_kwargs=connection_options(each_timeout, sentinel_options))
    if url.startswith("rediss://") or (
        isinstance(given_class, type) and issubclass(given_class, SSLConnection)
    ):
        settings["ssl"] = True
    return _checked(SentinelConnectionPool(service, manager, **settings))


def _checked(pool: ConnectionPool) -> ConnectionPool:
    try:
        pool.connection_class(**pool.connection_kwargs)  # It does not connect.
    except TypeError as error:
        if unknown := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
            raise BadAddress(f"redis-py does not take the option {unknown[1]!r} for this address") from None
        raise
    return pool


class Link:
    """redis-py opens and authenticates the socket. Its own read and write would add a fifth to a request.

    The timeout stays Python's. The kernel's is a little quicker, but every signal would start it again.
    """

    def __init__(self, pool: ConnectionPool) -> None:
        self._connection = pool.connection_class(**pool.connection_kwargs)
        self._connection.connect()
        self.socket: socket.socket = self._connection._sock  # It has no public name.
        self.reader = hiredis.Reader()
        self._buffer = bytearray(8192)
        if hasattr(select, "poll"):  # select() fails past 1,024 open files.
            (poller := select.poll()).register(self.socket, select.POLLIN)
            self.has_input: Callable[[], object] = partial(poller.poll, 0)
        else:
            self.has_input = lambda: select.select([self.socket], [], [], 0)[0]

    def fill(self) -> None:
        if not (size := self.socket.recv_into(self._buffer)):
            raise ConnectionResetError("the server closed the connection")
        self.reader.feed(self._buffer, 0, size)  # type: ignore[arg-type]

    def close(self) -> None:
        self._connection.disconnect()


class Connections:
    """The open links to one server. Each thread that is in a call has one to itself."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool  # Only for its settings: its cap would make a burst look like an outage.
        self.idle: list[Link] = []

    def send(self, commands: bytes, count: int) -> list[object]:
        """A reply for each command, error replies included, or a StoreError for each that got none."""
        link = None
        replies: list[object] = []
        try:
            link = self.take() or Link(self._pool)
            link.socket.sendall(commands)
            link.fill()
            while len(replies) < count:
                if (reply := link.reader.gets()) is False:
                    link.fill()
                else:
                    replies.append(reply)
        except Exception as error:  # Options that redis-py rejects are an outage too, not a 500.
            if link:
                link.close()
            return replies + [as_store_error(error)] * (count - len(replies))
        self.idle.append(link)
        return replies

    def take(self) -> Link | None:
        while True:
            try:
                link = self.idle.pop()
            except IndexError:
                return None
            if not link.has_input():
                return link
            link.close()  # Closed by the server while idle, which is no outage.

    def close(self) -> None:
        while link := self.take():
            link.close()


def as_store_error(error: Exception) -> StoreError:
    return StoreError(f"{type(error).__name__}: {error}")
