"""django-tenants, under which one primary key is a different user in each tenant's schema."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from django.apps import apps
from django.conf import settings
from django.db import connections
from django.db.models import Model
from django.utils.asyncio import async_unsafe


def qualified(model: str, key: object) -> str:
    """The primary key, after its schema and a slash if the row is a tenant's. `model` is a label."""
    if (
        _tenant_apps()
        and lives_in_tenants(apps.get_model(model)._meta.app_config.name)
        and (schema := _current_schema())
    ):
        return f"{schema}/{key}"
    return str(key)


def serves_a_tenants_users() -> bool:
    """Whether this thread's users are one tenant's, who may have given themselves any permission."""
    return qualified(settings.AUTH_USER_MODEL, "") != ""


def split_schema(model: type[Model], text: str) -> tuple[str, str]:
    """The schema, which is empty for the public one, and the rest."""
    schema, slash, rest = text.partition("/")
    return (schema, rest) if slash and lives_in_tenants(model._meta.app_config.name) else ("", text)


def lives_in_tenants(app: str) -> bool:
    return any(entry == app or entry.startswith(f"{app}.apps.") for entry in _tenant_apps())


@contextmanager
def in_schema(schema: str) -> Iterator[bool]:
    """Queries go to that schema, or to the public one. Yields whether it exists."""
    if not _tenant_apps():
        yield True
        return
    from django_tenants.utils import get_public_schema_name, schema_context, schema_exists

    if schema and not schema_exists(schema):
        yield False
        return
    with schema_context(schema or get_public_schema_name()):
        yield True


@lru_cache(maxsize=1)
def _tenant_apps() -> tuple[str, ...]:
    if "django_tenants" not in settings.INSTALLED_APPS:
        return ()
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    kinds = getattr(settings, "TENANT_TYPES", {})
    tenant_apps = list(getattr(settings, "TENANT_APPS", ()))
    for kind, entry in kinds.items():
        if kind != public:
            tenant_apps += entry["APPS"]
    return tuple(tenant_apps)


@async_unsafe("The tenant is known only in the request's own thread.")
def _current_schema() -> str:
    schema = getattr(connections[getattr(settings, "TENANT_DB_ALIAS", "default")], "schema_name", "")
    return "" if schema == getattr(settings, "PUBLIC_SCHEMA_NAME", "public") else schema
