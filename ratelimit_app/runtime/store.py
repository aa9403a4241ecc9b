"""Choosing the store from the project's settings."""

from pathlib import Path

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from redis import RedisError

from ..conf import config
from ..models.databases import database_in_memory
from ..policies.rows import policy_database
from ..stores.base import BadAddress, Store
from ..stores.memory import MemoryStore
from ..stores.sqlite import SQLiteStore
from ..stores.urls import open_store
from .cache_store import is_redis, store_of_cache
from .database_store import can_hold_counters, database_store

NO_STORE = (
    "Rate limits need a store that all workers share. Configure a Redis cache, or add to your settings: "
    'RATELIMIT = {"STORE_URL": "redis://localhost:6379/0"}'
)
_PREFIX = "ratelimit:"
_DATABASE = "database://"


class NoSharedStore(ImproperlyConfigured):
    """The project has nowhere to keep counters."""


def configured_store() -> Store:
    """Connects to nothing yet."""
    if store := named_store(_PREFIX):
        return store
    if can_hold_counters(policy_database()):
        return database_store(policy_database(), config().STORE_TIMEOUT, _PREFIX)
    if database_in_memory():
        return MemoryStore()
    if connections["default"].vendor != "sqlite":
        raise NoSharedStore(NO_STORE)
    name = str(connections["default"].settings_dict["NAME"])
    database = Path(name.removeprefix("file:").partition("?")[0]).resolve()
    return SQLiteStore(str(database.with_suffix(".ratelimit.sqlite3")), config().STORE_TIMEOUT, _PREFIX)


def named_store(prefix: str) -> Store | None:
    """The one that STORE_URL or a Redis cache names, if either does."""
    url, timeout = config().STORE_URL, config().STORE_TIMEOUT
    cache = settings.CACHES.get(config().CACHE, {})
    try:
        if url and url.startswith(_DATABASE):
            return database_store(_alias_in(url), timeout, prefix)
        if url:
            return open_store(url, timeout, prefix)
        if is_redis(cache):
            return store_of_cache(cache, timeout, prefix)
    except (ValueError, TypeError, RedisError) as error:
        name = 'RATELIMIT["STORE_URL"]' if url else "The Redis cache"
        # redis-py's own messages can quote part of a password.
        reason = error if isinstance(error, BadAddress) else "check its port, database and options"
        raise ImproperlyConfigured(f"{name} cannot be used: {reason}.") from None
    if config().CACHE != "default":
        raise ImproperlyConfigured(
            f'RATELIMIT["CACHE"] names {config().CACHE!r}, which is not a Redis cache.'
        )
    return None


def _alias_in(url: str) -> str:
    alias = url.removeprefix(_DATABASE).strip("/ ") or "default"
    if not can_hold_counters(alias):
        raise BadAddress("after database:// comes the alias of a PostgreSQL, MySQL or MariaDB database")
    return alias
