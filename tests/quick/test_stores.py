"""The script against its Python twin, and what is particular to each store."""

import secrets
import sqlite3
import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lupa import lua54
from redis import Redis as Client

from ratelimit_app.core import clock
from ratelimit_app.core.charges import charges_for
from ratelimit_app.core.counters import CARRIED, DECIDE, PEEK, RESET, RESTORE, SETTLE, Call
from ratelimit_app.core.limits import RATE_ALGORITHMS
from ratelimit_app.core.operations import perform
from ratelimit_app.stores import states
from ratelimit_app.stores.memory import MemoryStore
from ratelimit_app.stores.urls import open_store
from tests.harness.desk import Desk, rule
from tests.harness.live import ROOT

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
    [0, 0, 1, 333_333, 10**6, -(10**6), -(10**8), 6_999_999, 59 * 10**6, 86_399_999_999, 10**12 + 7]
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
            operation, charges = SETTLE, [carried[0].replace(cost=cost)]  # As the last release left it.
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
        desk.now += max(pause, -(10**6))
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


def test_a_command_that_was_packed_in_an_earlier_window_is_packed_again(redis, monkeypatch):
    store, charges = open_store(redis.url, 5, ""), charges_for(rule("2/month").counters(""), "a", 1)
    with monkeypatch.context() as last_month:
        last_month.setattr(clock, "now", lambda: time.time_ns() // 1000 - 40 * 86_400 * 10**6)
        store.commands([Call(DECIDE, charges)])
    store.run(PEEK, charges)
    assert store.run(DECIDE, charges)[0].taken
    second_attempts = redis.calls("eval")
    assert [store.run(DECIDE, charges)[0].taken for _ in range(2)] == [True, False]
    assert redis.calls("eval") == second_attempts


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


@settings(max_examples=60)
@given(
    st.sampled_from(["300/m", "1000/m", "20000/m"]),
    st.lists(
        st.tuples(
            st.sampled_from([0, 1000, 100_000, 100_000, 10**6, 45 * 10**6, -(10**8)]),
            st.sampled_from([DECIDE] * 8 + [SETTLE] * 3 + [RESET]),
            st.sampled_from([1, 1, 1, 2, 250]),
            st.integers(1, 40),
        ),
        min_size=5,
        max_size=25,
    ),
)
def test_a_log_in_pages_answers_as_a_whole_one_does(monkeypatch, rate, steps):
    monkeypatch.setattr(states, "_PAGE", 8)
    desk, counters = Desk("memory://", monkeypatch), rule((rate, "sliding_log")).counters("")
    whole, taken = {}, []
    for pause, operation, cost, times in steps:
        for number in range(times if operation != RESET else 1):
            desk.now += pause if abs(pause) < 10**7 or not number else 70_000
            charges = charges_for(counters, "a", cost)
            if operation == SETTLE:
                charges = [taken.pop(times * cost % len(taken)).adjustment(-1)] if taken else []
            readings, writes = perform(operation, charges, [whole.get(one.key) for one in charges], desk.now)
            whole |= {write.key: write.state for write in writes}
            assert desk.store.run(operation, charges) == readings
            taken += [one for one in readings if one.taken and operation == DECIDE]


def test_a_full_log_reads_and_writes_little(monkeypatch):
    desk, limit = Desk("memory://", monkeypatch), rule("10000/h")
    for number in range(12_000):
        assert desk.at(number * 0.36).run(limit).allowed
    assert desk.run(limit).retry_after == pytest.approx(0.36)
    assert max(len(kept.state) for kept in desk.store._states.values()) < 250


def test_the_script_runs_on_lua_5_4(redis, monkeypatch):
    """Dragonfly embeds it. The script's commands go to a real Redis, which takes only whole numbers."""
    desk, lua = Desk(redis.url, monkeypatch, "lua:"), lua54.LuaRuntime(encoding=None)
    script, names = (ROOT / "ratelimit_app/stores/redis.lua").read_bytes(), lua.globals()

    def call(*words):
        redis.client.response_callbacks.clear()
        reply = redis.client.execute_command(*words)
        return lua.table(*reply) if isinstance(reply, list) else False if reply is None else reply

    names[b"struct"], names[b"redis"] = names[b"string"], lua.table_from({b"call": call})
    monkeypatch.setattr(redis, "client", Client(port=redis.port))
    limits = [("3/7s", name) for name in RATE_ALGORITHMS[:4]] + [("", "concurrency", None, 2)]
    limits += [("999999999989/month", name) for name in ("token_bucket", "sliding_counter")]
    for limit in limits:
        python = MemoryStore()
        for seconds in (0, 0.3333, 2.5, 9.01, 86_400 * 29.7):
            desk.at(seconds)
            charges = charges_for(rule(limit).counters(""), "a", 10**11 if "month" in limit[0] else 1)
            *keys, packed = desk.store.arguments(DECIDE, charges)[3:]
            names[b"KEYS"], names[b"ARGV"] = lua.table(*map(str.encode, keys)), lua.table(packed)
            assert desk.store.readings(charges, lua.execute(script)) == python.run(DECIDE, charges)
