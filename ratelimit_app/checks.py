"""System checks for set-ups that would not limit what the operator thinks."""

import re
from collections.abc import Callable, Collection, Iterator
from importlib.util import find_spec

from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connections
from django.utils.module_loading import import_string

from . import models
from .callers.identity import is_async
from .callers.keys import check_keys
from .callers.routes import middleware_names, middleware_position
from .callers.tenants import lives_in_tenants
from .conf import NAMES, config, unknown_entries
from .core.errors import InvalidPolicy
from .http.headers import header_names
from .models.usage import usage_database
from .policies.discovery import missing_policies, scopes_in_code
from .policies.endpoints import views_with_unseen_callers
from .policies.rows import policy_database, rows
from .runtime.limiter import limiter
from .runtime.store import NO_STORE, NoSharedStore

Check = Callable[..., Iterator[CheckMessage]]

MIDDLEWARE = "ratelimit_app.middleware.RateLimitMiddleware"
_MOST_LISTED = 5
_DJANGO_RATELIMITS = {
    "RATELIMIT_ENABLE": "ENABLED",
    "RATELIMIT_USE_CACHE": "CACHE",
    "RATELIMIT_VIEW": "REFUSAL_VIEW",
}
_WRITES_WAIT = ("IMMEDIATE", "EXCLUSIVE")
_MUST_COME_FIRST = {
    "AuthenticationMiddleware": "or every user is counted as an anonymous address",
    "RemoteUserMiddleware": "or its users are counted as anonymous addresses",
    "LocaleMiddleware": "or URL names do not match translated URLs",
    "MethodOverrideMiddleware": "or an overridden method may be counted as POST",
    "TenantMainMiddleware": "or tenants' users share their counters",
    "CorsMiddleware": "or browsers cannot read a 429, and preflights are charged",
}


def _check(tag: str = "ratelimit", deploy: bool = False) -> Callable[[Check], object]:
    """Register a generator that needs valid settings and limiting switched on."""

    def decorate(find: Check) -> object:
        def run(**kwargs: object) -> list[CheckMessage]:
            try:
                return list(find(**kwargs)) if config().ENABLED else []
            except ImproperlyConfigured:
                return []  # check_settings reports it.

        return register(run, tag, deploy=deploy)

    return decorate


@register("ratelimit")
def check_settings(**kwargs: object) -> list[CheckMessage]:
    messages: list[CheckMessage] = [Error(message, id="ratelimit_app.E001") for message in unknown_entries()]
    try:
        for path in filter(None, [config().TIER_RESOLVER, *config().KEYS.values()]):
            if is_async(import_string(path)):
                raise ImproperlyConfigured(f"{path} must be a plain function, not an async one.")
        if view := config().REFUSAL_VIEW:
            import_string(view)
        if config().ENABLED:
            limiter()
    except NoSharedStore:
        messages.append(
            Warning(NO_STORE, hint="The server will not start without one.", id="ratelimit_app.W003")
        )
    except (ImproperlyConfigured, ImportError) as error:
        messages.append(Error(str(error), id="ratelimit_app.E002"))
    return messages


@_check()
def check_stray_settings(**kwargs: object) -> Iterator[CheckMessage]:
    meant = {f"RATELIMIT_{name}": f'RATELIMIT["{name}"]' for name in NAMES}
    meant |= dict.fromkeys(("RATELIMITS", "RATE_LIMIT", "RATE_LIMITS", "RATELIMIT_APP"), "RATELIMIT")
    if not find_spec("django_ratelimit"):
        meant |= {name: f'RATELIMIT["{ours}"]' for name, ours in _DJANGO_RATELIMITS.items()}
    for name, ours in meant.items():
        if hasattr(settings, name):
            yield Warning(f"This app does not read {name}. Did you mean {ours}?", id="ratelimit_app.W014")


@_check()
def check_middleware(**kwargs: object) -> Iterator[CheckMessage]:
    position = middleware_position()
    if position is None:
        yield Warning(
            "RateLimitMiddleware is missing, so policies apply only where a decorator names them.",
            hint=f'Add "{MIDDLEWARE}" at the end of MIDDLEWARE.',
            id="ratelimit_app.W004",
        )
        return
    for name, reason in _MUST_COME_FIRST.items():
        if any(name in names for names in middleware_names()[position + 1 :]):
            yield Error(f"RateLimitMiddleware must come after {name}, {reason}.", id="ratelimit_app.E005")


@_check()
def check_callers(**kwargs: object) -> Iterator[CheckMessage]:
    if "CLIENT_IP_HEADER" in getattr(settings, "RATELIMIT", {}) and config().TRUSTED_PROXIES is None:
        yield Error(
            'RATELIMIT["CLIENT_IP_HEADER"] is never read, because any client could have written it.',
            hint='Set RATELIMIT["TRUSTED_PROXIES"] too.',
            id="ratelimit_app.E011",
        )
    if lives_in_tenants("ratelimit_app"):
        yield Error(
            "Policies are read from the public schema, so those that a tenant saved would limit nothing.",
            hint='List "ratelimit_app" in SHARED_APPS only.',
            id="ratelimit_app.E012",
        )


@_check()
def check_cors(**kwargs: object) -> Iterator[CheckMessage]:
    exposed = {name.lower() for name in getattr(settings, "CORS_EXPOSE_HEADERS", ())}
    if exposed and (hidden := [name for name in header_names() if name.lower() not in exposed]):
        message = f"CORS_EXPOSE_HEADERS replaces our list, so browsers cannot read: {', '.join(hidden)}."
        yield Warning(message, id="ratelimit_app.W006")


@_check()
def check_throttles(**kwargs: object) -> Iterator[CheckMessage]:
    if middleware_position() is None:
        return
    hint = "Add PolicyThrottle, from ratelimit_app.contrib.drf or .ninja, to their throttles."
    hint += " For a view that should cost nothing, add FreeThrottle."
    for kind, level, code in (("token", Error, "E007"), ("basic", Warning, "W007")):
        if names := views_with_unseen_callers(kind):
            listed = ", ".join(names[:_MOST_LISTED])
            if len(names) > _MOST_LISTED:
                listed += f" and {len(names) - _MOST_LISTED} more"
            message = (
                f"Views with {kind} authentication would limit their users as anonymous addresses: {listed}."
            )
            yield level(message, hint=hint, id=f"ratelimit_app.{code}")


def undefined_policies() -> list[str]:
    saved = set(rows(models.Policy).values_list("name", flat=True))
    return sorted({*missing_policies(saved), *(scopes_in_code() - saved)})


@_check(Tags.database)
def check_named_policies(
    databases: Collection[str] | None = None, **kwargs: object
) -> Iterator[CheckMessage]:
    try:
        names = undefined_policies() if policy_database() in (databases or ()) else []
    except DatabaseError:
        return  # Not migrated yet.
    for name in names:
        yield Warning(f"Code names the policy {name!r}, which does not exist.", id="ratelimit_app.W008")


@_check(Tags.database)
def check_saved_keys(databases: Collection[str] | None = None, **kwargs: object) -> Iterator[CheckMessage]:
    if policy_database() not in (databases or ()):
        return
    try:
        saved = list(rows(models.Policy).values_list("name", "key"))
    except DatabaseError:
        return  # Not migrated yet.
    for name, keys in saved:
        try:
            check_keys(list(map(str, keys)) if isinstance(keys, list) else ())
        except InvalidPolicy as fault:
            yield Warning(f"The policy {name!r} counts addresses instead. {fault}", id="ratelimit_app.W015")


@_check()
def check_sqlite(**kwargs: object) -> Iterator[CheckMessage]:
    for alias in sorted({policy_database(), usage_database()}):
        database = connections[alias]
        options = database.settings_dict["OPTIONS"]
        if database.vendor != "sqlite" or str(options.get("transaction_mode")).upper() in _WRITES_WAIT:
            continue
        if re.search(r"journal_mode\W+wal", options.get("init_command", ""), re.I) or _is_wal(alias):
            yield Warning(
                f"The database {alias!r} is SQLite in WAL mode, where the log's writes can make your own "
                'transactions fail with "database is locked".',
                hint='Add "transaction_mode": "IMMEDIATE" to its OPTIONS.',
                id="ratelimit_app.W013",
            )


def _is_wal(alias: str) -> bool:
    """The mode stays with the file, whose header says so. Connecting would create a file that is missing."""
    try:
        with open(connections[alias].settings_dict["NAME"], "rb") as file:
            format_versions = file.read(20)[18:]  # For writing and for reading. 2 is WAL.
            return format_versions == b"\2\2"
    except OSError:
        return False


@_check(deploy=True)
def check_deployment(**kwargs: object) -> Iterator[CheckMessage]:
    if config().TRUSTED_PROXIES is None:
        yield Error(
            'RATELIMIT["TRUSTED_PROXIES"] is unset. Behind a proxy, all clients would share one address.',
            hint="Set it to your proxies' networks, to their number, or to [] if there are none.",
            id="ratelimit_app.E009",
        )
    if not limiter().store.shared.shared:
        yield Warning("Counters are in memory, so each worker counts on its own.", id="ratelimit_app.W010")
