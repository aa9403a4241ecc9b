import logging.handlers
import os
import secrets
import shutil
from contextlib import ExitStack

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission
from django.test import AsyncClient, Client
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis

from ratelimit_app.policies import declared
from ratelimit_app.policies.discovery import all_declarations

from .harness.desk import START, Desk
from .harness.live import Site
from .harness.servers import MariaDB, PostgreSQL, Redis, start_cluster
from .site.models import Member

hypothesis.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis.load_profile("seeded")

# Real servers start many times over, and compiling Django anew each time would double the suite's length.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def no_unexpected_errors(request):
    """The limiter logs many errors rather than raise them. A test that expects one takes `caplog`."""
    errors = logging.handlers.BufferingHandler(capacity=1000)
    errors.setLevel(logging.ERROR)
    logging.getLogger("ratelimit_app").addHandler(errors)
    yield
    logging.getLogger("ratelimit_app").removeHandler(errors)
    if "caplog" not in request.fixturenames:
        assert [record.getMessage() for record in errors.buffer] == []


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture(scope="session")
def running_redis():
    with Redis() as server:
        yield server


@pytest.fixture
def redis(running_redis):
    running_redis.client.flushall()
    return running_redis


@pytest.fixture(scope="session")
def cluster():
    with ExitStack() as exits:
        yield start_cluster(exits)


@pytest.fixture(scope="session")
def postgres():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


def redis_cache(url, **options):
    cache = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": url, "KEY_PREFIX": "shop"}
    return {"default": cache | {"OPTIONS": options}}


def sentinel_cache(sentinel):
    return redis_cache(
        "redis://main/0",
        CONNECTION_FACTORY="django_redis.pool.SentinelConnectionFactory",
        CLIENT_CLASS="django_redis.client.SentinelClient",
        SENTINELS=[["127.0.0.1", sentinel.port]],
    )


@pytest.fixture
def limits(db, ratelimits):
    """ratelimit_app.testing, with the clock stopped."""
    ratelimits.freeze(START)
    return ratelimits


@pytest.fixture(params=["memory", "sqlite", "redis"])
def each_store(request, settings, tmp_path):
    if request.param == "redis":
        settings.CACHES = redis_cache(request.getfixturevalue("redis").url)
    else:
        settings.RATELIMIT = {"STORE_URL": f"{request.param}://{tmp_path}/counters"}


@pytest.fixture
def own_declarations(monkeypatch):
    """Keeps the decorators that a test applies out of later tests."""
    all_declarations()
    monkeypatch.setattr(
        declared, "_by_group", {group: known[:] for group, known in declared._by_group.items()}
    )
    yield
    declared.revision += 1


@pytest.fixture
def member(db):
    def make(handle="sam", *permissions, **fields):
        user = Member(handle=handle, is_staff=bool(permissions) or fields.pop("is_staff", False), **fields)
        user.set_password("right")
        user.save()
        user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
        return user

    return make


class AsgiClient:
    """Django's async client, for tests that are not async."""

    def __init__(self, **options):
        self.inner = AsyncClient(**options)

    def __getattr__(self, name):
        method = getattr(self.inner, name)

        async def call(*args, **kwargs):
            return await method(*args, **kwargs)

        return method if name == "force_login" else async_to_sync(call)


@pytest.fixture(params=[Client, AsgiClient], ids=["wsgi", "asgi"])
def caller(request):
    return request.param()


@pytest.fixture
def operator(member, client):
    client.force_login(member("operator", is_staff=True, is_superuser=True))
    return client


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("migrated"), None)
    site.manage("migrate")
    return site.folder / "db.sqlite3"


@pytest.fixture
def site(tmp_path, stack, migrated):
    shutil.copy(migrated, tmp_path)
    return Site(tmp_path, stack)


@pytest.fixture
def redis_site(site, redis):
    site.settings["CACHES"] = redis_cache(redis.url)
    return site


@pytest.fixture
def desk(store_url, monkeypatch):
    desk = Desk(store_url, monkeypatch, secrets.token_hex(4))
    yield desk
    desk.store.close()
