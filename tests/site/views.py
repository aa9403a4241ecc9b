import asyncio
import os
import time

from django.contrib.auth.models import Group
from django.http import HttpResponse, StreamingHttpResponse
from django.utils.decorators import method_decorator
from django.views import View

from ratelimit_app import api
from ratelimit_app.decorators import ratelimit

from .hooks import leave_mark


def plain(request, **kwargs):
    """The query string says how to behave."""
    query = request.GET
    if "mark" in query:
        leave_mark(query["mark"].replace("pid", str(os.getpid())))
    time.sleep(float(query.get("sleep", 0)))
    if "write" in query:
        Group.objects.create(name="rolled back")
    if "raise" in query:
        raise RuntimeError("the view failed")
    if "cost" in query:
        api.set_cost(request, int(query["cost"]))
    headers = {"Cache-Control": query["cache"]} if "cache" in query else {}
    return HttpResponse("ok", status=int(query.get("status", 200)), headers=headers)


async def asynchronous(request):
    if "mark" in request.GET:
        leave_mark(request.GET["mark"])
    await asyncio.sleep(float(request.GET.get("sleep", 0)))
    return HttpResponse("ok")


def echo(request):
    return HttpResponse(request.body)


def stream(request):
    def chunks():
        yield b"first"
        if "raise" in request.GET:
            raise RuntimeError("the stream failed")
        api.set_cost(request, int(request.GET.get("cost", 1)))
        yield b"last"

    return StreamingHttpResponse(chunks(), headers={"ETag": '"same"'})


async def astream(request):
    async def chunks():
        for _ in range(int(request.GET.get("chunks", 2))):
            yield b"x" * int(request.GET.get("size", 1))
            await asyncio.sleep(float(request.GET.get("sleep", 0)))
        if "raise" in request.GET:
            raise RuntimeError("the stream failed")

    return StreamingHttpResponse(chunks())


@ratelimit("search", key="ip", rate="3/m")
def search(request):
    return HttpResponse("ok")


@ratelimit("named")
def named(request):
    return HttpResponse("ok")


@ratelimit("signup", key="ip", rate="4/m")
@ratelimit("signup", key="post:username", rate="2/m")
def signup(request):
    return HttpResponse("ok")


@method_decorator(ratelimit(key="ip", rate="2/m"), name="dispatch")
class Reports(View):
    def get(self, request):
        return HttpResponse("ok")


def pid(request):
    return HttpResponse(str(os.getpid()))


async def chat(request):
    """Spends a token for each chunk that it sends."""

    async def chunks():
        for sent in range(1, int(request.GET.get("tokens", 5)) + 1):
            api.set_cost(request, {"tokens": sent * 100})
            yield b"x"
            await asyncio.sleep(float(request.GET.get("sleep", 0)))

    return StreamingHttpResponse(chunks())
