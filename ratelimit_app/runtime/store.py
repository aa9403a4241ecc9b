"""Choosing the store from the project's settings."""

import re
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.module_loading import import_string
from redis import RedisError

from ..conf import config
from ..models.databases import database_in_memory
from ..stores.base import Store
from ..stores.memory import MemoryStore
from ..stores.redis import RedisStore
from ..stores.redis_connections import direct_pool, sentinel_pool
from ..stores.sqlite import SQLiteStore
from ..stores.urls import open_store

NO_STORE = (
    "Rate limits need a store that all workers share. Configure a Redis cache, or add to your settings: "
    'RATELIMIT = {"STORE_URL": "redis://localhost:6379/0"}'
)


class NoSharedStore(ImproperlyConfigured):
    """The project has nowhere to keep counters."""


def configured_store() -> Store:
    """Connects to nothing yet."""
    if store := named_store("ratelimit:"):
        return store
    if database_in_memory():
        return MemoryStore()
    if connections["default"].vendor != "sqlite":
        raise NoSharedStore(NO_STORE)
    name = str(connections["default"].settings_dict["NAME"])
    database = Path(name.removeprefix("file:").partition("?")[0]).resolve()
    return SQLiteStore(str(database.with_suffix(".ratelimit.sqlite3")), config().STORE_TIMEOUT, "ratelimit:")


def named_store(prefix: str) -> Store | None:
    """The one that STORE_URL or a Redis cache names, if either does."""
    timeout = config().STORE_TIMEOUT
    cache: dict[str, Any] = settings.CACHES.get(config().CACHE, {})
    try:
        if url := config().STORE_URL:
            return open_store(url, timeout, prefix)
        if _is_redis(cache):
            return _store_of_cache(cache, timeout, prefix)
    except (ValueError, TypeError, RedisError) as error:
        name = 'RATELIMIT["STORE_URL"]' if config().STORE_URL else "The Redis cache's LOCATION"
        # redis-py's own messages can quote part of a password.
        reason = error if str(error).startswith("it must") else "check its port, database and options"
        raise ImproperlyConfigured(f"{name} is not a valid URL: {reason}.") from None
    if config().CACHE != "default":
        raise ImproperlyConfigured(
            f'RATELIMIT["CACHE"] names {config().CACHE!r}, which is not a Redis cache.'
        )
    return None


def _is_redis(cache: dict[str, Any]) -> bool:
    return "BACKEND" in cache and any(
        base.__name__ == "RedisCache" for base in import_string(cache["BACKEND"]).mro()
    )


def _store_of_cache(cache: dict[str, Any], timeout: float, prefix: str) -> Store:
    """Take the cache's address and credentials, but not its connections, timeouts or retries."""
    location, given = cache.get("LOCATION", ""), cache.get("OPTIONS", {})
    primary = (re.split("[;,]", location) if isinstance(location, str) else location)[0].strip()
    # Django's backend passes lower-case options to redis-py; django-redis has names of its own.
    options = {name: value for name, value in given.items() if name.islower()}
    options |= {name.lower(): given[name] for name in ("USERNAME", "PASSWORD") if given.get(name)}
    options |= given.get("CONNECTION_POOL_KWARGS", {})
    for name in ("pool_class", "parser_class", "serializer"):
        options.pop(name, None)
    if "SENTINELS" in given:
        pool = sentinel_pool(
            primary, timeout, options, given["SENTINELS"], given.get("SENTINEL_KWARGS") or {}
        )
    else:
        pool = direct_pool(primary, timeout, options)
    return RedisStore(pool, f"{cache['KEY_PREFIX']}:{prefix}" if cache.get("KEY_PREFIX") else prefix)
