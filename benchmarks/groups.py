"""What `make bench` compares. The jobs of a group run side by side."""

from typing import NamedTuple

from .job import Job

RATE_ALGORITHMS = ["fixed_window", "sliding_log", "sliding_counter", "token_bucket", "leaky_bucket"]
TWO = ((5000, 60), (6000, 3600))
THREE = (*TWO, (7000, 86_400))  # The last is a quota, which we also write to the database.
FLOOD = {"limits": ((5, 86_400),), "clients": 1, "refused": True}
USER = {"signed_in": True, "limits": TWO, "block": 500}
LONG_LOG = {"variant": "sliding_log", "clients": 1, "limits": ((10_000, 86_400),), "block": 10, "log": False}


class Group(NamedTuple):
    """Ratios are to the fastest of the references, or with none, to the bare request."""

    references: dict[str, Job]
    ours: dict[str, Job]


def named(*contenders, **options):
    return {who: Job(who, **options) for who in contenders}


def peers(**options):
    with_a_choice = named("django-smart-ratelimit", "throttled-py", variant="fixed_window", **options)
    return named("django-ratelimit", "DRF throttle", "limits", **options) | with_a_choice


def with_and_without_log(*contenders, **options):
    unlogged = {f"{who}, log off": Job(who, log=False, **options) for who in contenders}
    return named(*contenders, **options) | unlogged


def against_async_engine(*contenders, **options):
    engines = {f"limits.aio, {client}": Job("limits", client, **options) for client in ("redispy", "coredis")}
    return Group(engines, with_and_without_log(*contenders, **options))


def against_database_cache(store):
    return Group(named("DRF throttle", store=store, block=100), named("middleware", store=store, block=100))


def pair(small, large):
    return Group({"small": small}, {"large": large})


GROUPS = {
    "one limit": Group(
        peers(block=500), with_and_without_log("middleware", "decorator", "api.hit", block=500)
    ),
    "algorithms, log off": Group(
        named("django-ratelimit") | named("throttled-py", variant="fixed_window"),
        {name: Job("middleware", name, log=False) for name in [*RATE_ALGORITHMS, "concurrency"]}
        | {"embedded store": Job("middleware", store="embedded", log=False)}
        | {"one bare round trip": Job("floor"), "our script on a bare socket": Job("script")},
    ),
    "a DRF view, a tiered user, two limits": Group(
        named("DRF throttle", framework="drf", **USER),
        {name: Job("middleware", framework=name, **USER) for name in ("drf", "ninja")},
    ),
    "a signed-in user, with rules in the database": Group(
        named("django-smart-ratelimit", variant="fixed_window", signed_in=True),
        named("middleware", signed_in=True),
    ),
    "three limits": Group(
        peers(limits=THREE, block=500),
        with_and_without_log("middleware", limits=THREE, block=500)
        | {"our script on a bare socket": Job("script", limits=THREE, block=500)},
    ),
    "refused flood": Group(peers(**FLOOD), with_and_without_log("middleware", "decorator", **FLOOD)),
    "50 async callers": against_async_engine("api.hit", callers=50, direct=True, block=1000),
    "one async caller, through the handler": against_async_engine("middleware", "decorator", callers=1),
    "one async caller, direct": against_async_engine("api.hit", callers=1, direct=True),
    "not covered": Group(
        {},
        {
            "one policy": Job("middleware", covered=False, block=300),
            "1,000 policies": Job("middleware", covered=False, policies=1000, block=300),
        },
    ),
    "accounts": Group(
        {"three limits": Job("middleware", limits=THREE, block=500)},
        named("account", "settled account", block=500),
    ),
    "features": Group(
        {"one limit": Job("middleware")},
        named("address and view", "failed logins", "api.acquire")
        | {store: Job("middleware", store=store) for store in ("cluster", "embedded")},
    ),
    "a millisecond to Redis": Group(
        peers(is_distant=True, block=20),
        named("middleware", "settled account", is_distant=True, block=20)
        | {"concurrency": Job("middleware", "concurrency", is_distant=True, block=20)},
    ),
    "a millisecond to Redis, three limits": Group(
        peers(is_distant=True, limits=THREE, block=20),
        named("middleware", is_distant=True, limits=THREE, block=20),
    ),
    "counters in PostgreSQL": against_database_cache("postgresql"),
    "counters in MariaDB": against_database_cache("mariadb"),
    "1,000 policies": pair(Job("middleware"), Job("middleware", policies=1000)),
    "100,000 users": pair(
        Job("middleware", signed_in=True, customers=500),
        Job("middleware", signed_in=True, customers=100_000, clients=100_000, prefill=100_000),
    ),
    "a log of 10,000": pair(
        Job("middleware", prefill=1, **LONG_LOG), Job("middleware", prefill=9000, **LONG_LOG)
    ),
}
