"""This app around a view, through each of its entry points and features."""

import socket
from datetime import UTC, date
from functools import cache
from urllib.parse import urlsplit

from .peers import by_hand
from .views import drf_view, ninja_view, too_many


def limit_rows(job, limits):
    amount = limits[0][0]
    if job.variant == "concurrency":
        return [{"algorithm": "concurrency", "in_flight": amount}]
    if job.variant == "leaky_bucket":  # Fast enough that nobody waits, except in the check.
        return [{"algorithm": "leaky_bucket", "burst": 5, "rate": "50/s" if amount == 5 else "100000/s"}]
    return [{"rate": f"{amount}/{seconds}s", "algorithm": job.variant} for amount, seconds in limits]


def save_policy(job, name, limit_list, **options):
    import tomli_w

    from ratelimit_app.policies import document, storage

    rows = limit_rows(job, limit_list)
    if job.signed_in:  # Only a user who is found to be in the tier gets through.
        rows = [{"rate": "0/s"}, *(row | {"tier": "pro"} for row in rows)]
    entry = {"key": "user" if job.signed_in else "ip", "limits": rows, **options}
    text = tomli_w.dumps({"tiers": {"pro": {"groups": ["Pro"]}}, "policies": {name: entry}})
    storage.save(document.parse(text))


def middleware(job, name, limits, view, **options):
    is_covered = job.covered or name == "check"
    save_policy(job, name, limits, paths=[f"/{name}/*" if is_covered else "/elsewhere/*"], **options)
    if job.framework == "drf":
        from ratelimit_app.contrib.drf import PolicyThrottle

        return drf_view([PolicyThrottle])
    if job.framework == "ninja":
        from ratelimit_app.contrib.ninja import PolicyThrottle

        return ninja_view(name, [PolicyThrottle()])
    return view


def decorator(job, name, limits, view):
    from ratelimit_app.decorators import ratelimit

    save_policy(job, name, limits)
    return ratelimit(name)(view)


def api_hit(job, name, limits, view):
    from ratelimit_app import api

    save_policy(job, name, limits)

    async def limited_async(request, **kwargs):
        decision = await api.ahit(name, request.META["REMOTE_ADDR"])
        return await view(request) if decision.allowed else too_many()

    def limited(request, **kwargs):
        return view(request) if api.hit(name, request.META["REMOTE_ADDR"]).allowed else too_many()

    return limited_async if job.callers else limited


def api_acquire(job, name, limits, view):
    from ratelimit_app import api

    save_policy(job, name, limits)

    def limited(request, **kwargs):
        try:
            with api.acquire(name, request.META["REMOTE_ADDR"]):
                return view(request)
        except api.Refused:
            return too_many()

    return limited


def organisation(request):
    from ratelimit_app import api

    address = request.META["REMOTE_ADDR"]
    day = int(address.rpartition(".")[2]) % 28 + 1
    return api.Account(address, tier="pro", renews=date(2026, 1, day), name=f"Customer {address}")


def account(job, name, limits, view):
    """An organisation with its own renewal date, and three limits in two units."""
    rows = [
        {"tier": "pro", "rate": "{}/{}s".format(*limits[0])},
        {"tier": "pro", "rate": "9000/m", "unit": "tokens"},
        {"tier": "pro", "rate": "90000000/month", "unit": "tokens"},
    ]
    options = {"key": "org", "cost": {"tokens": 10}, "limits": [{"rate": "0/s"}, *rows]}
    save_policy(job, name, limits, paths=[f"/{name}/*"], **options)
    return view


def settled_account(job, name, limits, view):
    """The same, with a view that says what it really cost."""
    from ratelimit_app import api

    def limited(request, **kwargs):
        api.set_cost(request, {"tokens": 7})
        return view(request)

    return account(job, name, limits, limited)


def keyed_by(key):
    return lambda job, name, limits, view: middleware(job, name, limits, view, key=key)


def counting_failures(job, name, limits, view):
    """Each request is charged, and refunded when it succeeds."""
    return middleware(job, name, limits, view, count=[200 if name == "check" else "login_failed"])


def script_alone(job, name, limits, view):
    """Our script on a bare socket, with each client's command made in advance: all but our Python."""
    from ratelimit_app.core.charges import charges_for
    from ratelimit_app.core.counters import DECIDE, PEEK, Call
    from ratelimit_app.core.limits import Limit
    from ratelimit_app.core.policy import Policy
    from ratelimit_app.core.rules import Rule
    from ratelimit_app.stores.urls import open_store

    server = urlsplit(job.servers["redis"])
    store = open_store(job.servers["redis"], 5, server.path)  # Bare sockets all reach database 0.
    link = socket.create_connection((server.hostname, server.port))
    parsed = tuple(Limit.parse(**row) for row in limit_rows(job, limits))
    counters = Rule(Policy(name=name, limits=parsed), UTC).counters("")
    store.run(PEEK, charges_for(counters, "loads the script", 1))

    @cache
    def command(client):
        return store.commands([Call(DECIDE, charges_for(counters, client, 1))])

    def admits(limit, request):
        link.sendall(command(request.META["REMOTE_ADDR"]))
        return link.recv(256)[-4]  # The last reading's `taken`.

    return by_hand(view, limits[:1], admits)


WITH_MIDDLEWARE = {
    "middleware": middleware,
    "account": account,
    "settled account": settled_account,
    "address and view": keyed_by(["ip", "view"]),
    "failed logins": counting_failures,
}
CONTENDERS = WITH_MIDDLEWARE | {
    "decorator": decorator,
    "api.hit": api_hit,
    "api.acquire": api_acquire,
    "script": script_alone,
}
