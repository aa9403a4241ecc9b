"""A one-view Django project for a job. BENCHMARK_JOB describes it."""

import json
import logging
import os
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.http import StreamingHttpResponse
from django.urls import path

from . import contenders
from .job import Job

job = Job(**json.loads(os.environ["BENCHMARK_JOB"]))
urlpatterns = []
users = {}
CHECK_LIMIT = [(5, 86_400)]


def sign_in(get_response):
    """Stands in for sessions, whose two queries would drown the figure in noise."""

    def middleware(request):
        request.user = users[request.META["REMOTE_ADDR"]]
        return get_response(request)

    return middleware


def address(number):
    return f"198.{18 + (number >> 16)}.{number >> 8 & 255}.{number & 255}"


def configure():
    redis, is_smart = urlsplit(job.servers["redis"]), job.who == "django-smart-ratelimit"
    settings.configure(
        SECRET_KEY="benchmark",
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=[
            "django.contrib.auth",
            "django.contrib.contenttypes",
            *["ratelimit_app"] * (job.who in contenders.OURS),
            *["django_smart_ratelimit"] * is_smart,
        ],
        DATABASES={"default": job.servers["database"] | {"CONN_MAX_AGE": None}},
        CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": job.servers["redis"]}},
        RATELIMIT={
            "LOG": "all" if job.log else "off",
            "STORE_URL": f"sqlite://{job.servers['file']}" if job.embedded else None,
        },
        RATELIMIT_BACKEND="redis",
        RATELIMIT_REDIS={"host": redis.hostname, "port": redis.port, "db": int(redis.path[1:])},
        RATELIMIT_ALGORITHM=job.variant,
        RATELIMIT_USE_DYNAMIC_RULES=job.signed_in,
        RATELIMIT_USE_USER_TIERS=job.signed_in,
        RATELIMIT_LOG_EVENTS=job.log,
    )
    django.setup()
    logging.getLogger("django.request").disabled = True  # Or the peers would pay for a warning on each 429.
    call_command("migrate", verbosity=0)

    bare = contenders.bare_view(job)
    held = (lambda request: StreamingHttpResponse(iter(["ok"]))) if job.variant == "concurrency" else bare
    timed = contenders.VIEWS[job.who](job, "timed", job.limits, bare)
    if job.who in ("drf", "ninja"):
        bare = contenders.drf_view([]) if job.who == "drf" else contenders.ninja_view("bare", [])
    urlpatterns.extend(
        [path("timed/", timed), path("bare/", bare), path("timed/<id>", timed), path("bare/<id>", bare)]
    )
    urlpatterns.append(path("check/", contenders.VIEWS[job.who](job, "check", CHECK_LIMIT, held)))
    if job.signed_in:
        add_users(is_smart)
    if job.policies or job.customers:
        add_bulk()


def add_users(is_smart):
    from django.contrib.auth.models import Group, User

    made = User.objects.bulk_create(User(username=address(number)) for number in range(job.clients))
    users.update({user.username: user for user in made})
    if is_smart:
        from django_smart_ratelimit.models import UserTier, UserTierAssignment

        tier = UserTier.objects.create(name="pro")
        UserTierAssignment.objects.bulk_create(UserTierAssignment(user=user, tier=tier) for user in made)
    else:
        Group.objects.get().user_set.add(*made)


def add_bulk():
    from ratelimit_app import models
    from ratelimit_app.policies import document, storage

    tier, policy = models.Tier.objects.get(), models.Policy.objects.get(name="timed")
    numbers = range(1, job.customers + 1)
    models.TierAssignment.objects.bulk_create(
        models.TierAssignment(subject=f"user:{n}", tier=tier) for n in numbers
    )
    models.Override.objects.bulk_create(
        models.Override(subject=f"user:{n}", policy=policy, rate="6000/m") for n in numbers
    )
    networks = range(job.customers // 10)
    models.AccessRule.objects.bulk_create(
        models.AccessRule(subject=f"net:10.{n >> 8}.{n & 255}.0/24") for n in networks
    )
    others = (
        f'policies.p{n} = {{ paths = ["/v{n}/*"], limits = [{{ rate = "9/s" }}] }}'
        for n in range(job.policies)
    )
    storage.save(document.parse("\n".join(others)))


def handler(limited):
    settings.MIDDLEWARE = [f"{__name__}.sign_in"] * job.signed_in
    if limited and job.who in ("middleware", "drf", "ninja"):
        settings.MIDDLEWARE.append("ratelimit_app.middleware.RateLimitMiddleware")
    if limited and job.who == "django-smart-ratelimit" and job.signed_in:
        settings.MIDDLEWARE.append("django_smart_ratelimit.middleware.RateLimitMiddleware")
    return ASGIHandler() if job.callers else WSGIHandler()


configure()
bare_application, application = handler(limited=False), handler(limited=True)
