"""One piece of work behind each entry point. `begin` gives a status, and a function that ends the work."""

from types import SimpleNamespace

import tomli_w
from asgiref.sync import async_to_sync
from django.http import HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, Client
from django.urls import path
from ninja import NinjaAPI
from rest_framework.authentication import BaseAuthentication
from rest_framework.views import APIView

from ratelimit_app import api
from ratelimit_app.contrib.ninja import PolicyThrottle
from ratelimit_app.decorators import ratelimit

ran = []  # The step that is being sent, until its view takes it.


class WorkFailed(Exception):
    pass


def work(request):
    step = ran.pop()

    def finish():
        if step.true_cost is not None:
            api.set_cost(request, step.true_cost)

    def chunks():
        yield b"first"
        finish()

    if step.open_for:
        return StreamingHttpResponse(chunks(), status=step.status)
    finish()
    if step.status == 500:
        raise WorkFailed
    return HttpResponse(status=step.status)


async def awork(request):
    return work(request)


def user_of(request):
    return SimpleNamespace(pk=request.headers["X-User"], is_authenticated=True)


def sign_in(get_response):
    def middleware(request):
        request.user = user_of(request)
        return get_response(request)

    return middleware


class Authentication(BaseAuthentication):
    def authenticate(self, request):
        return user_of(request), None


class DrfWork(APIView):
    authentication_classes = [Authentication]

    def get(self, request):
        return work(request)


def ninja_urls(view):
    ninja = NinjaAPI(auth=lambda request: {"user_id": request.headers["X-User"]}, throttle=PolicyThrottle())
    ninja.get("/")(view)
    return ninja.urls


def policy_file(plans, paths):
    policies = {
        plan.name: plan.options()
        | {"paths": paths, "mode": "shadow" if plan.shadow else "enforce", "limits": plan.limits()}
        for plan in plans
    }
    return tomli_w.dumps({"policies": policies})


class Http:
    """`kind` is middleware, named or declared (decorators of either sort), drf or ninja."""

    def __init__(self, kind, is_async, plans, order, settings, limits):
        view, has_throttle = awork if is_async else work, kind in ("drf", "ninja")
        if kind == "named":
            for plan in plans[::order]:
                view = ratelimit(plan.name)(view)
        elif kind == "declared":
            every_limit = [(plan, limit) for plan in plans for limit in plan.limits()]
            for plan, limit in every_limit[::order]:
                view = ratelimit(plan.name, block=not plan.shadow, **limit, **plan.options())(view)
        elif has_throttle:
            view = DrfWork.as_view() if kind == "drf" else ninja_urls(view)
        settings.RATELIMIT = {"TRUSTED_PROXIES": 1}
        settings.ROOT_URLCONF = (path("", view),)
        settings.MIDDLEWARE = [] if has_throttle else [f"{__name__}.sign_in"]
        if kind != "declared":
            settings.MIDDLEWARE += ["ratelimit_app.middleware.RateLimitMiddleware"]
        limits.policies("" if kind == "declared" else policy_file(plans, [] if kind == "named" else ["/*"]))
        self.stages = [plans]
        if has_throttle:
            self.stages = [[plan for plan in plans if (plan.key == "user") == late] for late in (False, True)]
        self.is_async = is_async

    def send(self, step):
        headers = {"X-User": str(step.user), "X-Forwarded-For": step.address}
        if not self.is_async:
            return Client().get("/", headers=headers)

        async def asend():
            return await AsyncClient().get("/", headers=headers)

        return async_to_sync(asend)()

    def begin(self, step):
        ran[:] = [step]
        try:
            response = self.send(step)
        except WorkFailed:
            return 500, None
        assert response.status_code == (429 if ran else step.status), "only what did not run is refused"
        return response.status_code, (
            lambda: list(response.streaming_content)
        ) if response.streaming else None


class Acquire:
    """It takes one policy."""

    def __init__(self, is_async, plans, limits):
        (self.plan,) = plans
        limits.policies(policy_file(plans, []))
        self.stages, self.is_async = [plans], is_async

    def begin(self, step):
        permit = api.acquire(self.plan.name, step.subject(self.plan.key), self.plan.cost)
        enter, leave = permit.__enter__, permit.__exit__
        if self.is_async:
            enter, leave = async_to_sync(permit.__aenter__), async_to_sync(permit.__aexit__)
        try:
            enter()
        except api.Refused:
            return 429, None

        def end():
            if step.true_cost is not None:
                permit.set_cost(step.true_cost)
            leave(None, None, None)

        return step.status, end if step.open_for else end()
