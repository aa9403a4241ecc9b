"""The views that every contender limits. They do nothing, so that only the limiter's time shows."""

from django.http import HttpResponse, StreamingHttpResponse


def plain(request, **kwargs):
    return HttpResponse("ok")


async def plain_async(request, **kwargs):
    return HttpResponse("ok")


def streaming(request, **kwargs):
    return StreamingHttpResponse(iter(["ok"]))


def too_many():
    return HttpResponse("no", status=429)


def drf_view(throttles):
    from rest_framework.authentication import BaseAuthentication
    from rest_framework.views import APIView

    class FromMiddleware(BaseAuthentication):
        def authenticate(self, request):
            user = getattr(request._request, "user", None)
            return user and (user, None)

    class View(APIView):
        authentication_classes = [FromMiddleware]
        permission_classes = []
        throttle_classes = throttles
        get = staticmethod(plain)

    return View.as_view()


def ninja_view(name, throttles):
    from ninja import NinjaAPI

    ninja = NinjaAPI(throttle=throttles, urls_namespace=name, openapi_url=None)
    ninja.get("/")(lambda request: HttpResponse("ok"))
    return ninja.urls[0][0].callback


def bare_view(job):
    if job.framework == "drf":
        return drf_view([])
    if job.framework == "ninja":
        return ninja_view("bare", [])
    return plain_async if job.callers else plain
