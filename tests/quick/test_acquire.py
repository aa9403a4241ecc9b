"""api.acquire. Waits are real, so the periods here are short."""

import asyncio
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import connection
from django.urls import path
from rest_framework.decorators import api_view

from ratelimit_app import api, models
from ratelimit_app.core import waiting
from ratelimit_app.decorators import ratelimit
from tests.conftest import redis_cache
from tests.harness.calls import policy, report

SLOT = "{ in_flight = 1 }"


def refusal(*arguments, **options):
    with pytest.raises(api.Refused) as caught, api.acquire("api", "job", *arguments, **options):
        pass
    return caught.value.decision


@pytest.fixture
def pauses(limits, monkeypatch):
    """Sleeping moves the test's clock instead."""
    taken = []

    class Time:
        @staticmethod
        def sleep(seconds):
            taken.append(seconds)
            limits.advance(seconds)

        @staticmethod
        def monotonic():
            return sum(taken)

    monkeypatch.setattr(waiting, "time", Time)
    return taken


def test_a_slot_is_held_to_the_end_of_the_block(each_store, limits):
    limits.policies(policy(limits=f'{{ rate = "10/m" }}, {SLOT}'))
    with api.acquire("api", "job", cost=2) as permit:
        assert (permit.decision.allowed, refusal().violated) == (True, ("api",))
        permit.set_cost(5)
    with pytest.raises(ZeroDivisionError), api.acquire("api", "job"):
        _ = 1 / 0
    assert api.peek("api", "job").remaining == 4
    assert report() == {"api": (2, 1, 6)}


def test_a_call_waits_for_room_and_is_logged_once_as_delayed(limits, pauses):
    limits.policies(policy("1/10s", penalty="1h"))
    for _ in range(2):
        with api.acquire("api", "job", timeout=11):
            pass
    assert len(pauses) == 1 and 10 <= pauses[0] < 10.1
    limits.flush_log()
    assert list(models.RequestLog.objects.order_by("time").values_list("outcome", "view")) == [
        (3, "api.acquire"),
        (2, "api.acquire"),
    ]


@pytest.mark.parametrize(
    ("limit", "cost", "wait"),
    [
        ('{ rate = "1/10s" }', 1, 10),
        ('{ rate = "1/10s" }', 2, None),
        ('{ rate = "1/10s", algorithm = "leaky_bucket", burst = 3 }', 1, 10),
    ],
)
def test_a_wait_that_cannot_be_enough_is_not_begun(limits, pauses, limit, cost, wait):
    limits.policies(policy(limits=limit))
    api.hit("api", "job")
    assert (refusal(cost, timeout=9).retry_after, pauses) == (wait, [])
    assert report() == {"api": (1, 1, 1)}


def test_a_call_waits_out_a_shaper(limits, pauses):
    limits.policies(policy(limits='{ rate = "1/10s", algorithm = "leaky_bucket", burst = 3 }'))
    api.hit("api", "job")
    with api.acquire("api", "job", timeout=10) as permit:
        assert pauses == [permit.decision.delay] == [10]


def test_waiting_for_a_slot_asks_seldom_and_ends_on_time(settings, redis, limits, pauses):
    settings.CACHES = redis_cache(redis.url)
    limits.policies(policy(limits=SLOT))
    with api.acquire("api", "job"):
        before = redis.calls("evalsha")
        assert not refusal(timeout=10).allowed
        assert redis.calls("evalsha") - before < 45
    assert sum(pauses) == pytest.approx(10)


def test_threads_take_turns_at_a_slot(limits):
    limits.policies(policy(limits=SLOT))
    with api.acquire("api", "warm"):
        inside = threading.Lock()

    def take_turn(number):
        with api.acquire("api", "job", timeout=20):
            assert inside.acquire(blocking=False)
            time.sleep(0.005)
            inside.release()

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(take_turn, range(5)))
    assert report() == {"api": (6, 0, 6)}


def test_coroutines_take_turns_and_a_cancelled_one_returns_its_slot(each_store, limits):
    limits.policies(policy(limits=SLOT))
    entered = []

    async def hold(seconds):
        async with api.acquire("api", "job", timeout=20):
            entered.append(seconds)
            await asyncio.sleep(seconds)

    async def main():
        first = asyncio.create_task(hold(60))
        while not entered:
            await asyncio.sleep(0.001)
        second = asyncio.create_task(hold(0))
        await asyncio.sleep(0.03)
        assert entered == [60]
        first.cancel()
        await second

    async_to_sync(main)()
    assert (entered, report()) == ([60, 0], {"api": (2, 0, 2)})


def spend_and_ask_again(request):
    Group.objects.create(name="half done")
    with api.acquire("api", "job"), api.acquire("api", "job"):
        raise AssertionError


@pytest.mark.parametrize("through", ["middleware", "decorator", "drf"])
def test_a_refusal_that_escapes_a_view_is_answered(
    settings, limits, caller, own_declarations, monkeypatch, through
):
    view = api_view()(spend_and_ask_again) if through == "drf" else spend_and_ask_again
    if through == "decorator":
        view, settings.MIDDLEWARE = ratelimit(rate="9/m")(view), []
    settings.ROOT_URLCONF = (path("", view),)
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    limits.policies(policy("1/m", where="") + policy("3/d", "site", 'paths = ["/*"]', key="ip"))
    response = caller.get("/")
    assert (response.status_code, response["Retry-After"], response["RateLimit"]) == (
        429,
        "60",
        '"api";r=0;t=60;a=0;w=60',
    )
    assert response.json()["violated-policies"] == ["api"]
    assert (Group.objects.exists(), api.peek("site", "ip:127.0.0.1").remaining) == (False, 3)


def test_a_refusal_can_cross_between_processes(limits):
    limits.policies(policy("0/s"))
    copy = pickle.loads(pickle.dumps(api.Refused(refusal())))
    assert (copy.decision.violated, copy.decision.retry_after) == (("api",), None)


def test_a_denied_subject_is_refused_at_once(limits, pauses):
    limits.policies(policy())
    models.AccessRule.objects.create(subject="job")
    assert (refusal(timeout=60).blocked, pauses) == (True, [])


@pytest.mark.parametrize("timeout", [-1, None, "5", float("nan"), float("inf")])
def test_a_bad_timeout_is_an_error(timeout):
    with pytest.raises(ValueError, match="number of seconds"):
        api.acquire("api", "job", timeout=timeout)


def test_a_permit_is_for_one_block(limits):
    limits.policies(policy())
    with api.acquire("api", "job") as permit, pytest.raises(RuntimeError, match="in use"), permit:
        pass
    with pytest.raises(RuntimeError, match="inside"):
        permit.set_cost(1)


def test_it_admits_everything_when_limits_are_off(settings):
    settings.RATELIMIT = {"ENABLED": False}
    with api.acquire("anything", "job") as permit:
        permit.set_cost(3)
    assert permit.decision.allowed


def test_a_waiter_follows_edits(limits, pauses, monkeypatch):
    limits.policies(policy("1/m"))
    api.hit("api", "job")
    sleep = waiting.time.sleep

    def deny_meanwhile(seconds):
        sleep(seconds)
        models.AccessRule.objects.create(subject="job")

    monkeypatch.setattr(waiting.time, "sleep", deny_meanwhile)
    assert (refusal(timeout=100).blocked, pauses) == (True, [15])


@pytest.mark.parametrize("ticks", range(1, 9))
def test_a_cancellation_at_any_moment_loses_no_slot(settings, redis, limits, ticks):
    settings.CACHES = redis_cache(redis.url)
    limits.policies(policy(limits=SLOT))

    async def hold(seconds):
        async with api.acquire("api", "job", timeout=2):
            await asyncio.sleep(seconds)

    async def cancel_one():
        await hold(0)
        task = asyncio.create_task(hold(9))
        for _ in range(ticks):
            time.sleep(0.001)  # So that Redis has answered by the next tick.
            await asyncio.sleep(0)
        task.cancel()
        await hold(0)

    async_to_sync(cancel_one)()
    assert not any(map(redis.client.zcard, redis.client.keys("*:concurrency:")))
