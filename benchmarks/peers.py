"""Other limiters around a view, each set up the fastest way that it offers."""

import inspect
import socket
from datetime import timedelta
from urllib.parse import urlsplit

from .views import drf_view, too_many


def django_ratelimit(job, name, limits, view):
    from django_ratelimit.decorators import ratelimit

    def limited(request, **kwargs):  # Faster than its exception, which renders a 403 page.
        return too_many() if request.limited else view(request)

    for amount, seconds in limits:
        limited = ratelimit(name, "ip", f"{amount}/{seconds}s", block=False)(limited)
    return limited


def drf_throttle(job, name, limits, view):
    """On a DRF view as DRF runs it; on a plain view, called by hand."""
    from rest_framework.throttling import SimpleRateThrottle, UserRateThrottle

    class ByAddress(SimpleRateThrottle):
        def get_cache_key(self, request, view):
            return f"{self.scope}:{request.META['REMOTE_ADDR']}"

    def throttle_class(amount, seconds):
        class Throttle(UserRateThrottle if job.signed_in else ByAddress):
            scope, rate = f"{name}:{seconds}", "given"

            def parse_rate(self, rate):
                return amount, seconds

        return Throttle

    throttles = [throttle_class(*limit) for limit in limits]
    if job.framework == "drf":
        return drf_view(throttles)
    return by_hand(view, throttles, lambda throttle, request: throttle().allow_request(request, None))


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
    from throttled import Throttled, per_duration, store

    backend = store.RedisStore(server=job.servers["redis"])
    throttles = []
    for amount, seconds in limits:
        quota = per_duration(timedelta(seconds=seconds), amount)
        throttles.append((f"{name}:{seconds}:", Throttled(using=job.variant, quota=quota, store=backend)))

    def admits(limit, request):
        prefix, throttle = limit
        return not throttle.limit(prefix + request.META["REMOTE_ADDR"]).limited

    return by_hand(view, throttles, admits)


def floor(job, name, limits, view):
    """No limiter could add less: a socket, one INCR, and no window."""
    server = urlsplit(job.servers["redis"])
    link = socket.create_connection((server.hostname, server.port))

    def admits(limit, request):
        link.sendall(f"INCR floor:{name}:{request.META['REMOTE_ADDR']}\r\n".encode())
        return int(link.recv(64)[1:]) <= limit[0]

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


def unlimited(job, name, limits, view):
    return view


CONTENDERS = {
    "no limiter": unlimited,
    "django-ratelimit": django_ratelimit,
    "DRF throttle": drf_throttle,
    "django-smart-ratelimit": smart,
    "limits": limits_library,
    "throttled-py": throttled_py,
    "floor": floor,
}
