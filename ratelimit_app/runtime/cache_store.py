"""A store on the Redis or Valkey that a cache uses: its address and credentials, but not its connections."""

import re
from collections.abc import Mapping

from django.conf import settings
from django.utils.module_loading import import_string

from ..stores.base import Store
from ..stores.cluster import ClusterStore
from ..stores.memory import MemoryStore
from ..stores.redis import RedisStore
from ..stores.redis_connections import Options, direct_pool, pool_like, sentinel_pool
from ..stores.urls import as_redis_url

Cache = Mapping[str, object]  # An entry of CACHES.


def is_redis(cache: Cache) -> bool:
    return not _backends(cache).isdisjoint({"RedisCache", "BaseValkeyCache", "ValkeyCache"})


def store_of_cache(cache: Cache, timeout: float, prefix: str) -> Store:
    given = _table(cache.get("OPTIONS"))
    url = as_redis_url(_primary(cache))
    if cache.get("KEY_PREFIX"):
        prefix = f"{cache['KEY_PREFIX']}:{prefix}"
    # Django's backend passes lower-case options to redis-py; django-redis has names of its own.
    options = {name: value for name, value in given.items() if name.islower()}
    options |= {name.lower(): given[name] for name in ("USERNAME", "PASSWORD") if given.get(name)}
    options |= _table(given.get("CONNECTION_POOL_KWARGS"))
    package = str(getattr(options.get("connection_class"), "__module__", "")).partition(".")[0]
    if package == "fakeredis":
        return MemoryStore()
    if package == "valkey":
        del options["connection_class"]
    if "ClusterValkeyCache" in _backends(cache):
        return ClusterStore(url, timeout, prefix, options)
    if isinstance(sentinels := given.get("SENTINELS"), list | tuple):
        pool = sentinel_pool(url, timeout, options, sentinels, _table(given.get("SENTINEL_KWARGS")))
    elif factory := _own_factory(cache, given):
        pool = pool_like(import_string(factory)(given).connect(url).connection_pool, timeout)
    else:
        pool = direct_pool(url, timeout, options)
    return RedisStore(pool, prefix)


def _own_factory(cache: Cache, options: Options) -> str | None:
    """A project's CONNECTION_FACTORY may be where its credentials come from."""
    if "BaseValkeyCache" in _backends(cache):
        return None
    path = options.get("CONNECTION_FACTORY") or getattr(settings, "DJANGO_REDIS_CONNECTION_FACTORY", "")
    if _is_djangos_own(cache) or not path or str(path).startswith("django_redis."):
        return None
    return str(path)


def _primary(cache: Cache) -> str:
    location = cache.get("LOCATION", "")
    if isinstance(location, list | tuple):
        return str(location[0]).strip()
    separators = "[;,]" if _is_djangos_own(cache) else ","
    primary, *_replicas = re.split(separators, str(location))
    return primary.strip()


def _is_djangos_own(cache: Cache) -> bool:
    bases = import_string(str(cache["BACKEND"])).mro()
    return any(base.__module__ == "django.core.cache.backends.redis" for base in bases)


def _backends(cache: Cache) -> set[str]:
    if "BACKEND" not in cache:
        return set()
    return {base.__name__ for base in import_string(str(cache["BACKEND"])).mro()}


def _table(value: object) -> Options:
    return dict(value) if isinstance(value, Mapping) else {}
