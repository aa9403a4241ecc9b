"""Opening the store that a URL names."""

from .base import BadAddress, Store
from .cluster import ClusterStore
from .memory import MemoryStore
from .redis import RedisStore
from .redis_connections import direct_pool
from .sqlite import SQLiteStore


def open_store(url: str, timeout: float, prefix: str) -> Store:
    """Connects to nothing yet. Raises ValueError."""
    url = as_redis_url(url)
    scheme, _, rest = url.partition("://")
    if scheme in ("redis", "rediss", "unix"):
        return RedisStore(direct_pool(url, timeout, {}), prefix)
    if scheme in ("redis+cluster", "rediss+cluster"):
        return ClusterStore(url, timeout, prefix, {})
    if scheme == "sqlite" and rest.startswith("/") and rest.strip("/"):
        return SQLiteStore(f"/{rest.lstrip('/')}", timeout, prefix)
    if scheme == "memory":
        return MemoryStore()
    raise BadAddress(
        "it must start with redis://, rediss://, valkey://, unix://, redis+cluster://, database://, "
        "sqlite:/// or memory://"
    )


def as_redis_url(url: str) -> str:
    return "redis" + url.removeprefix("valkey") if url.startswith("valkey") else url
