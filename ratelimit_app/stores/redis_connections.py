"""Bare connections to one Redis server: no cap, no retries, and nothing ever sent twice."""

from collections.abc import Iterator, Sequence
from typing import Any

from redis import ConnectionPool, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

from .base import StoreError

_NOT_FOR_CONNECTIONS = ("max_connections", "timeout", "is_master", "retry_on_timeout", "retry_on_error")


def connection_options(timeout: float, *sources: dict[str, Any]) -> dict[str, Any]:
    """The address, credentials and TLS options that were given, under our own rules for waiting."""
    given = {name: value for source in sources for name, value in source.items()}
    return {name: value for name, value in given.items() if name not in _NOT_FOR_CONNECTIONS} | {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
        "health_check_interval": 0,
        "decode_responses": False,
        "protocol": 2,
    }


def direct_pool(url: str, timeout: float, options: dict[str, Any]) -> ConnectionPool:
    return ConnectionPool(**connection_options(timeout, options, parse_url(url)))


def sentinel_pool(
    url: str,
    timeout: float,
    options: dict[str, Any],
    sentinels: Sequence[Any],
    sentinel_options: dict[str, Any],
) -> ConnectionPool:
    """The URL's host is the name of the service."""
    settings = connection_options(timeout, options, parse_url(url))
    settings.pop("connection_class", None)
    service = url.partition("://")[2].rpartition("@")[2].partition("/")[0].partition("?")[0].partition(":")[0]
    del settings["host"]
    manager = Sentinel(sentinels, sentinel_kwargs=connection_options(timeout, sentinel_options))
    if url.startswith("rediss://"):
        settings["ssl"] = True
    return SentinelConnectionPool(service, manager, **settings)


def pack(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])


class Connections:
    """redis-py's pool only says how to connect; its locks and bookkeeping would double the cost of a call."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._idle: list[Any] = []

    def send(self, commands: Sequence[bytes]) -> Iterator[Any]:
        """Write the commands at once and yield each reply; an error reply is yielded, not raised."""
        try:
            connection = self._take()
            connection.send_packed_command([b"".join(commands)], check_health=False)
            for _ in commands:
                try:
                    yield connection.read_response()
                except ResponseError as error:
                    yield error
        except (RedisError, OSError) as error:
            raise StoreError(f"{type(error).__name__}: {error}") from error
        self._idle.append(connection)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.disconnect()

    def _take(self) -> Any:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._pool.connection_class(**self._pool.connection_kwargs)
                connection.connect()
                return connection
            try:
                if not connection.can_read():
                    return connection
            except (RedisError, OSError):
                pass  # Closed while idle, which is no outage.
            connection.disconnect()
