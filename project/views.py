import asyncio
from collections.abc import AsyncIterator

from django.http import HttpRequest, HttpResponse, JsonResponse, StreamingHttpResponse
from django.shortcuts import render
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ratelimit_app import api
from ratelimit_app.decorators import ratelimit
from ratelimit_app.policies.descriptions import in_words
from ratelimit_app.runtime.limiter import limiter

ALGORITHMS = {
    "fixed_window": "Counts by the clock, and starts afresh each period.",
    "sliding_log": "Never admits more than the amount in any period.",
    "sliding_counter": "Estimates the last period from two counts.",
    "token_bucket": "Admits a burst, then a steady rate.",
    "leaky_bucket": "Makes requests wait, and lets them out evenly.",
    "concurrency": "Caps how many run at once. Each takes a second here.",
}


def home(request: HttpRequest) -> HttpResponse:
    rules = limiter().catalog().snapshot.rules
    cards = []
    for name, description in ALGORITHMS.items():
        rule = rules.get(f"try-{name.replace('_', '-')}")
        limits = rule.limits("") if rule and rule.policy.mode == "enforce" else []
        title = name.replace("_", " ").capitalize()
        cards.append((name, title, description, "; ".join(map(in_words, limits)) or "No limit"))
    return render(request, "home.html", {"cards": cards})


async def try_algorithm(request: HttpRequest, algorithm: str) -> HttpResponse:
    if algorithm == "concurrency":
        await asyncio.sleep(1)
    return JsonResponse({"algorithm": algorithm})


async def chat(request: HttpRequest) -> StreamingHttpResponse:
    """Each word is a token. A client that leaves early pays only for those that were sent."""

    async def words() -> AsyncIterator[str]:
        for count, word in enumerate(" ".join(ALGORITHMS.values()).split(), 1):
            api.set_cost(request, {"tokens": count})
            yield f"{word} "
            await asyncio.sleep(0.02)

    return StreamingHttpResponse(words(), content_type="text/plain")


def ping(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"pong": True})


@ratelimit("search", rate="5/m")
def search(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"results": []})


class Orders(APIView):
    """A REST framework view, which PolicyThrottle limits once it knows the token's user."""

    def get(self, request: Request) -> Response:
        return Response({"customer": request.user.get_username(), "orders": []})
