"""Each limiter around the same view, set up the fastest way that it offers."""

import inspect
import socket
from datetime import UTC
from functools import cache
from urllib.parse import urlsplit

from django.http import HttpResponse


def plain(request, **kwargs):
    return HttpResponse("ok")


async def plain_async(request, **kwargs):
    return HttpResponse("ok")


def too_many():
    return HttpResponse("no", status=429)


def bare_view(job):
    return plain_async if job.callers else plain


def our_limits(job, limits):
    if job.variant == "concurrency":
        return [{"algorithm": "concurrency", "in_flight": limits[0][0]}]
    if job.variant == "leaky_bucket":  # Fast enough that nobody waits, except in the check.
        return [
            {"algorithm": "leaky_bucket", "burst": 5, "rate": "50/s" if limits[0][0] == 5 else "100000/s"}
        ]
    return [{"rate": f"{amount}/{seconds}s", "algorithm": job.variant} for amount, seconds in limits]


def save_policy(job, name, limits, paths):
    import tomli_w

    from ratelimit_app.policies import document, storage

    rows = our_limits(job, limits)
    if job.signed_in:
        rows = [{"rate": "0/s"}, *(row | {"tier": "pro"} for row in rows)]
    entry = {"paths": paths, "key": "user" if job.signed_in else "ip", "limits": rows}
    storage.save(
        document.parse(tomli_w.dumps({"tiers": {"pro": {"groups": ["Pro"]}}, "policies": {name: entry}}))
    )


def middleware(job, name, limits, view):
    save_policy(job, name, limits, [f"/{name}/*" if job.covered or name == "check" else "/elsewhere/*"])
    return view


def decorator(job, name, limits, view):
    from ratelimit_app.decorators import ratelimit

    save_policy(job, name, limits, [])
    return ratelimit(name)(view)


def api(job, name, limits, view):
    from ratelimit_app import api

    save_policy(job, name, limits, [])

    async def limited_async(request, **kwargs):
        return (
            await view(request) if (await api.ahit(name, request.META["REMOTE_ADDR"])).allowed else too_many()
        )

    def limited(request, **kwargs):
        return view(request) if api.hit(name, request.META["REMOTE_ADDR"]).allowed else too_many()

    return limited_async if job.callers else limited


def django_ratelimit(job, name, limits, view):
    from django_ratelimit.decorators import ratelimit

    def limited(request, **kwargs):  # Faster than its exception, which renders a 403 page.
        return too_many() if request.limited else view(request)

    for amount, seconds in limits:
        limited = ratelimit(name, "ip", f"{amount}/{seconds}s", block=False)(limited)
    return limited


def drf_throttle(job, name, limits, view):
    from rest_framework.throttling import SimpleRateThrottle

    class Throttle(SimpleRateThrottle):
        def __init__(self, amount, seconds):
            self.rate, self.num_requests, self.duration = "set", amount, seconds

        def get_cache_key(self, request, view):
            return f"{name}:{self.duration}:{request.META['REMOTE_ADDR']}"

    return by_hand(view, limits, lambda limit, request: Throttle(*limit).allow_request(request, None))


def smart(job, name, limits, view):
    from django_smart_ratelimit import rate_limit

    if job.signed_in:
        from django_smart_ratelimit.models import RateLimitRule

        rate = "{}/{}s".format(*limits[0])
        RateLimitRule.objects.create(
            name=name, path_pattern=f"^/{name}/", rate=rate, key="user", algorithm=job.variant
        )
        return view
    for amount, seconds in limits:

        def key(request, *args, seconds=seconds, **kwargs):
            return f"{name}:{seconds}:{request.META['REMOTE_ADDR']}"

        view = rate_limit(key=key, rate=f"{amount}/{seconds}s", algorithm=job.variant)(view)
    return view


def limits_library(job, name, limits, view):
    from limits import RateLimitItemPerSecond, aio, storage, strategies

    items = [RateLimitItemPerSecond(*limit) for limit in limits]
    if job.callers:
        backend = storage.storage_from_string(f"async+{job.servers['redis']}", implementation=job.variant)
        limiter = aio.strategies.FixedWindowRateLimiter(backend)
    else:
        limiter = strategies.FixedWindowRateLimiter(storage.storage_from_string(job.servers["redis"]))
    return by_hand(view, items, lambda item, request: limiter.hit(item, name, request.META["REMOTE_ADDR"]))


def throttled_py(job, name, limits, view):
    from datetime import timedelta

    from throttled import Throttled, per_duration, store

    backend = store.RedisStore(server=job.servers["redis"])
    throttles = [
        (
            f"{name}:{seconds}:",
            Throttled(
                using=job.variant, quota=per_duration(timedelta(seconds=seconds), amount), store=backend
            ),
        )
        for amount, seconds in limits
    ]
    return by_hand(
        view, throttles, lambda one, request: not one[1].limit(one[0] + request.META["REMOTE_ADDR"]).limited
    )


def floor(job, name, limits, view):
    """No limiter could add less: a socket, one INCR, and no window."""
    server = urlsplit(job.servers["redis"])
    link = socket.create_connection((server.hostname, server.port))

    def admits(limit, request):
        link.sendall(f"INCR floor:{name}:{request.META['REMOTE_ADDR']}\r\n".encode())
        return int(link.recv(64)[1:]) <= limit[0]

    return by_hand(view, limits, admits)


def script_alone(job, name, limits, view):
    """Our script on a bare socket, with each client's command made in advance: all but our Python."""
    from ratelimit_app.core import charges, counters, policy, rules
    from ratelimit_app.core import limits as values
    from ratelimit_app.stores.urls import open_store

    store, server = open_store(job.servers["redis"], 5, ""), urlsplit(job.servers["redis"])
    link = socket.create_connection((server.hostname, server.port))
    rule = rules.Rule(
        policy.Policy(name=name, limits=(values.Limit.parse(**our_limits(job, limits)[0]),)), UTC
    )
    store.run(counters.PEEK, charges.charges_for(rule.counters(""), "loads the script", 1))
    command = cache(
        lambda client: store.commands(
            [counters.Call(counters.DECIDE, charges.charges_for(rule.counters(""), client, 1))]
        )
    )

    def admits(limit, request):
        link.sendall(command(request.META["REMOTE_ADDR"]))
        return link.recv(256)[-4]  # The reading's `taken`.

    return by_hand(view, limits, admits)


def by_hand(view, limits, admits):
    def limited(request, **kwargs):
        for limit in limits:
            if not admits(limit, request):
                return too_many()
        return view(request)

    async def limited_async(request, **kwargs):
        for limit in limits:
            if not await admits(limit, request):
                return too_many()
        return await view(request)

    return limited_async if inspect.iscoroutinefunction(view) else limited


def drf_view(throttles):
    from rest_framework.authentication import BaseAuthentication
    from rest_framework.views import APIView

    class FromMiddleware(BaseAuthentication):
        def authenticate(self, request):
            return request._request.user, None

    options = {
        "authentication_classes": [FromMiddleware],
        "permission_classes": [],
        "throttle_classes": throttles,
    }
    return type("View", (APIView,), {"get": staticmethod(plain)}).as_view(**options)


def ninja_view(name, throttles):
    from ninja import NinjaAPI

    ninja = NinjaAPI(throttle=throttles, urls_namespace=name, openapi_url=None)
    ninja.get("/")(lambda request: HttpResponse("ok"))
    return ninja.urls[0][0].callback


def our_drf(job, name, limits, view):
    from ratelimit_app.contrib.drf import PolicyThrottle

    return middleware(job, name, limits, drf_view([PolicyThrottle]))


def our_ninja(job, name, limits, view):
    from ratelimit_app.contrib.ninja import PolicyThrottle

    return middleware(job, name, limits, ninja_view(name, [PolicyThrottle()]))


OURS = {"middleware": middleware, "decorator": decorator, "api": api, "drf": our_drf, "ninja": our_ninja}
VIEWS = OURS | {
    "django-ratelimit": django_ratelimit,
    "DRF throttle": drf_throttle,
    "django-smart-ratelimit": smart,
    "limits": limits_library,
    "throttled-py": throttled_py,
    "floor": floor,
    "script": script_alone,
}
