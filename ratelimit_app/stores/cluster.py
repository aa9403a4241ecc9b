"""Redis Cluster. redis-py finds shards and follows redirections; most calls go straight to a node."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from hiredis import ReplyError
from redis import RedisError
from redis.cluster import ClusterNode, RedisCluster
from redis.connection import parse_url
from redis.exceptions import RedisClusterException

from .base import StoreError
from .redis import Arguments, ScriptStore
from .redis_connections import Connections, Options, as_store_error, connection_options, direct_pool


class ClusterStore(ScriptStore):
    """A shard is one primary."""

    sharded = splits_subjects = True

    def __init__(self, url: str, timeout: float, prefix: str, options: Options) -> None:
        """The URL may list several nodes, with commas between them."""
        super().__init__(prefix)
        parts = urlsplit(url)
        credentials, at, hosts = parts.netloc.rpartition("@")
        self._url = lambda node: (
            f"{parts.scheme.removesuffix('+cluster')}://{credentials}{at}{node}?{parts.query}"
        )
        self._seeds = [parse_url(self._url(host)) for host in hosts.split(",")]
        self._timeout, self._options = timeout, options
        self._client: RedisCluster | None = None
        self._nodes: dict[str, Connections] = {}
        self._lock = threading.Lock()
        self._failed_at = 0.0

    def shard(self, key: str) -> str:
        with _failing_as_a_store():
            node = self._cluster().get_node_from_key(self.prefix + key)
        if node is None:
            raise StoreError("no node serves the key's slot")
        return f"[{node.host}]:{node.port}" if ":" in node.host else node.name

    def note_on_each_shard(self, name: str) -> list[str]:
        names = {self.shard(note): note for note in (f"{name}:{number}" for number in range(256))}
        return list(names.values())

    def connections_for(self, key: str) -> Connections:
        node = self.shard(key.removeprefix(self.prefix))
        if node not in self._nodes:
            self._nodes[node] = Connections(direct_pool(self._url(node), self._timeout, self._options))
        return self._nodes[node]

    def recover(self, error: ReplyError, arguments: Arguments) -> object:
        if not str(error).startswith(("MOVED", "ASK", "TRYAGAIN")):
            return super().recover(error, arguments)
        with _failing_as_a_store():
            return self._cluster().execute_command(*arguments)

    def mend(self) -> None:
        self.close()
        with _failing_as_a_store():
            self._cluster().nodes_manager.initialize()  # A replica may have taken over.

    def close(self) -> None:
        for connections in list(self._nodes.values()):
            connections.close()

    def _cluster(self) -> RedisCluster:
        if self._client:
            return self._client
        asked = time.monotonic()
        with self._lock:
            if not self._client:
                if self._failed_at > asked:
                    raise StoreError("no node of the cluster answers")  # So that the waits do not add up.
                try:
                    self._client = self._discover()
                finally:
                    self._failed_at = time.monotonic()
            return self._client

    def _discover(self) -> RedisCluster:
        options = connection_options(self._timeout, self._options, self._seeds[0])
        ssl = options.pop("connection_class", None) is not None
        options.pop("host"), options.pop("port", None)
        nodes = [ClusterNode(seed["host"], seed.get("port", 6379)) for seed in self._seeds]
        return RedisCluster(
            startup_nodes=nodes, require_full_coverage=False, max_connections=2**31, ssl=ssl, **options
        )


@contextmanager
def _failing_as_a_store() -> Iterator[None]:
    try:
        yield
    except (RedisError, RedisClusterException, OSError) as error:
        raise as_store_error(error) from error
