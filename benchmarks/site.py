"""A Django project for one job, which BENCHMARK_JOB describes: 200 routes, with and without a limiter."""

import json
import logging
import os
import sys
from urllib.parse import urlsplit

import django
import pymysql
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.urls import include, path

from . import ours, peers, views
from .job import ROUTES, Job

job = Job(**json.loads(os.environ["BENCHMARK_JOB"]))
is_smart = job.who == "django-smart-ratelimit"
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


def cache_setting():
    if job.store in ("postgresql", "mariadb"):
        return {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "cache"}
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": job.servers["redis"]}


def our_setting():
    setting = {} if job.log else {"LOG": "off"}
    if job.store in ("embedded", "cluster"):
        setting["STORE_URL"] = job.servers[job.store]
    if "account" in job.who:
        setting["KEYS"] = {"org": "benchmarks.ours.organisation"}
    return setting


def configure():
    if "checkout" in job.servers:
        sys.path.insert(0, job.servers["checkout"])
    pymysql.install_as_MySQLdb()
    apps = ["django.contrib.auth", "django.contrib.contenttypes"]
    if job.who in ours.CONTENDERS:
        apps.append("ratelimit_app")
    if is_smart:
        apps.append("django_smart_ratelimit")
    redis = urlsplit(job.servers["redis"])
    settings.configure(
        SECRET_KEY="benchmark",
        ALLOWED_HOSTS=["*"],
        INSTALLED_APPS=apps,
        DATABASES={"default": job.servers["database"] | {"CONN_MAX_AGE": None}},
        CACHES={"default": cache_setting()},
        RATELIMIT=our_setting(),
        RATELIMIT_BACKEND="redis",
        RATELIMIT_REDIS={"host": redis.hostname, "port": redis.port, "db": int(redis.path[1:])},
        RATELIMIT_ALGORITHM=job.variant,
        RATELIMIT_USE_DYNAMIC_RULES=job.signed_in,
        RATELIMIT_USE_USER_TIERS=job.signed_in,
        RATELIMIT_LOG_EVENTS=job.signed_in,
    )
    django.setup()
    logging.getLogger("django.request").disabled = True  # Or the peers would pay for a warning on each 429.
    call_command("migrate", verbosity=0)
    call_command("createcachetable")


def urlconf(view, checked_view):
    """Ten apps of twenty routes."""

    def app(number):
        names = [f"item{route}" for route in range(number, ROUTES, 10)]
        return [path(f"{name}/<int:id>/", view, name=name) for name in names]

    apps = [path(f"app{number}/", include(app(number))) for number in range(10)]
    return path("timed/", include(apps)), path("check/", checked_view)


def timed_path(route, identifier):
    return f"/timed/app{route % 10}/item{route}/{identifier}/"


def limited_urlconf():
    limit = (ours.CONTENDERS | peers.CONTENDERS)[job.who]
    view = views.plain_async if job.callers else views.plain
    keeps_its_slot = views.streaming if job.variant == "concurrency" else view
    return urlconf(limit(job, "timed", job.limits, view), limit(job, "check", CHECK_LIMIT, keeps_its_slot))


def add_users():
    from django.contrib.auth.models import Group, User

    made = User.objects.bulk_create(User(username=address(number)) for number in range(job.clients))
    users.update({user.username: user for user in made})
    if is_smart:
        from django_smart_ratelimit.models import UserTier, UserTierAssignment

        tier = UserTier.objects.create(name="pro")
        UserTierAssignment.objects.bulk_create(UserTierAssignment(user=user, tier=tier) for user in made)
    elif job.who in ours.CONTENDERS:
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
    settings.MIDDLEWARE = [f"{__name__}.sign_in"] if job.signed_in else []
    if limited and job.who in ours.WITH_MIDDLEWARE:
        settings.MIDDLEWARE.append("ratelimit_app.middleware.RateLimitMiddleware")
    if limited and is_smart and job.signed_in:
        settings.MIDDLEWARE.append("django_smart_ratelimit.middleware.RateLimitMiddleware")
    return ASGIHandler() if job.callers else WSGIHandler()


configure()
bare_urls = urlconf(views.bare_view(job), views.plain)
limited_urls = settings.ROOT_URLCONF = limited_urlconf()
if job.signed_in:
    add_users()
if job.policies or job.customers:
    add_bulk()
bare_application, application = handler(limited=False), handler(limited=True)
