"""The script against its Python twin, and what is particular to each store."""

import secrets
import sqlite3
import struct
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratelimit_app.core import clock
from ratelimit_app.core.charges import charges_for
from ratelimit_app.core.counters import CARRIED, DECIDE, PEEK, RESET, RESTORE, SETTLE
from ratelimit_app.core.limits import RATE_ALGORITHMS
from ratelimit_app.stores.memory import MemoryStore
from ratelimit_app.stores.urls import open_store
from tests.harness.desk import Desk, rule

rates = st.builds("{}/{}".format, st.sampled_from([1, 3, 7, 40]), st.sampled_from(["s", "7s", "m"]))
limits = st.one_of(
    st.tuples(rates, st.sampled_from(RATE_ALGORITHMS[:4])),
    st.tuples(st.sampled_from(["3/s", "7/m"]), st.sampled_from(RATE_ALGORITHMS[3:]), st.integers(1, 4)),
    st.tuples(st.sampled_from(["20000/h", "999999999989/month"]), st.just("sliding_log")),
    st.tuples(
        st.sampled_from(["999999999989/month", "5/d"]),
        st.sampled_from(["fixed_window", "sliding_counter", "token_bucket"]),
    ),
)
pauses = st.sampled_from(
    [0, 0, 1, 333_333, 10**6, -(10**6), 6_999_999, 59 * 10**6, 86_399_999_999, 10**12 + 7]
)
costs = st.sampled_from([1, 1, 1, 0, 2, 5, 333_333_333_331])


@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(
            limits | st.just(("", "concurrency", None, 2)),
            st.sampled_from(["enforce", "shadow"]),
            st.sampled_from(["", "5s"]),
            st.sampled_from([(), ("2xx",)]),
        ),
        min_size=1,
        max_size=3,
    ),
    st.lists(
        st.tuples(
            pauses,
            st.sampled_from([DECIDE] * 6 + [SETTLE] * 3 + [PEEK, RESET, RESTORE]),
            costs,
            st.integers(-5, 3),
        ),
        min_size=10,
        max_size=50,
    ),
)
def test_the_script_agrees_with_the_python_algorithms(redis, monkeypatch, policies, steps):
    desk = Desk(redis.url, monkeypatch, secrets.token_hex(8))
    script, python = desk.store, MemoryStore()
    rules = [
        rule(limit, name=f"p{i}", mode=mode, penalty=penalty, count=count)
        for i, (limit, mode, penalty, count) in enumerate(policies)
    ]
    taken = []
    for pause, operation, cost, change in steps:
        desk.now += pause
        charges = [charge for one in rules for charge in charges_for(one.counters(""), "a", cost)]
        if operation == SETTLE:
            charges = [taken.pop(cost % len(taken)).adjustment(change)] if taken else []
        elif operation == RESTORE:
            charges = [charge for charge in charges if charge.counter.algorithm.name == "fixed_window"]
        elif operation == PEEK and (carried := [one for one in charges if one.counter.role == CARRIED]):
            operation, charges = SETTLE, [replace(carried[0], cost=cost)]  # As the last release left it.
        if charges:
            readings = script.run(operation, charges)
            assert readings == python.run(operation, charges)
            if operation == DECIDE:
                taken += [
                    one for one in readings if one.taken and not one.charge.counter.algorithm.is_penalty
                ]
    assert all(redis.client.pttl(key) != -1 for key in redis.client.scan_iter(f"{script.prefix}*", 10_000))
    script.close()


@settings(max_examples=300)
@given(limits, st.lists(st.tuples(pauses, costs), min_size=5, max_size=30))
def test_a_retry_fails_early_and_passes_on_time(monkeypatch, limit, steps):
    desk, limited = Desk("memory://", monkeypatch), rule(limit)
    for pause, cost in steps:
        desk.now += pause
        if wait := desk.run(limited, cost=cost).retry_after:
            desk.now += round(wait * 10**6) - 1
            assert not desk.run(limited, cost=cost).allowed
            desk.now += 1
            assert desk.run(limited, cost=cost).allowed


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        (("2/m", "fixed_window"), 60),
        (("2/m", "sliding_log"), 60),
        (("2/m", "sliding_counter"), 120),
        (("2/m", "token_bucket"), 30),
        (("", "concurrency", None, 1), 12),
    ],
)
def test_a_redis_key_lasts_until_its_state_stops_mattering(redis, monkeypatch, limit, seconds):
    Desk(redis.url, monkeypatch).run(rule(limit))
    (key,) = redis.client.keys()
    assert seconds * 1000 <= redis.client.pttl(key) <= seconds * 1000 + 1000


def test_a_host_with_a_wrong_clock_gets_the_stores_window(redis, monkeypatch):
    def run_at(shift):
        monkeypatch.setattr(clock, "now", lambda: time.time_ns() // 1000 + shift * 86_400 * 10**6)
        charges = charges_for(rule("2/month").counters(""), "a", 1)
        return open_store(redis.url, 5, "").run(DECIDE, charges)[0].taken

    assert [run_at(days) for days in (-40, 0, 40)] == [True, True, False]


def test_stored_quotas_keep_their_format(redis, monkeypatch):
    """A running quota must open in every later release."""
    desk = Desk(redis.url, monkeypatch, "ratelimit:")
    state = struct.pack("<4q", desk.now, 7, desk.now + 10**9, desk.now)
    redis.client.set("ratelimit:{@a}:p:fixed_window:1mo", state)
    assert desk.remaining(rule("10/month")) == 3


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_expired_counters_leave_local_stores(kind, tmp_path, monkeypatch):
    desk, limit = Desk(f"{kind}://{tmp_path}/counters", monkeypatch), rule("1/s")
    for number in range(20_000):
        desk.at(number / 500).run(limit, subject=f"ip:{number * 7919 % 20_000}")
    if kind == "memory":
        assert len(desk.store._states) < 2000
    else:
        assert (
            sqlite3.connect(tmp_path / "counters").execute("SELECT count(*) FROM states").fetchone()[0] < 2000
        )
