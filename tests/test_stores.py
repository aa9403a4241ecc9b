"""One contract for every store, and the algorithms' worked examples."""

import secrets
import sqlite3
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratelimit_app.core import clock
from ratelimit_app.core.counters import DECIDE, PEEK, RESET, RESTORE, SETTLE, refunds
from ratelimit_app.core.decision import judge
from ratelimit_app.core.limits import RATE_ALGORITHMS, Limit
from ratelimit_app.core.policy import Policy
from ratelimit_app.core.rules import Rule, charges_for
from ratelimit_app.stores.memory import MemoryStore
from ratelimit_app.stores.urls import open_store

from .conftest import START


def rule(*limits, name="p", **options):
    parsed = [Limit.parse(*([limit] if isinstance(limit, str) else limit)) for limit in limits]
    return Rule(Policy.parse(name, parsed, **options), UTC)


def each_algorithm(rate, algorithm):
    return rule((rate, algorithm, int(rate.partition("/")[0]) if algorithm == "leaky_bucket" else None))


class Desk:
    """A store, and a clock that the test moves."""

    def __init__(self, store, monkeypatch):
        self.store = store
        self.at(0)
        monkeypatch.setattr(clock, "injected", lambda: self.now)

    def at(self, seconds):
        self.now = round((START.timestamp() * 1000 + seconds * 1000) * 1000)
        return self

    def run(self, *rules, cost=1, subject="a", operation=DECIDE):
        charges = [charge for one in rules for charge in charges_for(one.counters(""), subject, cost)]
        self.store.run(operation, charges)
        return judge(charges)

    def passes(self, rule, count, **options):
        return sum(self.run(rule, **options).allowed for _ in range(count))

    def remaining(self, rule):
        return self.run(rule, cost=0, operation=PEEK).remaining

    def refund(self, decision):
        if adjustments := refunds(decision.charges):
            self.store.run(SETTLE, adjustments)


@pytest.fixture(params=["memory", "sqlite", "redis", "cluster"])
def store(request, tmp_path):
    url = {
        "redis": lambda: request.getfixturevalue("redis").url,
        "cluster": lambda: request.getfixturevalue("cluster")[1],
    }.get(request.param, lambda: f"{request.param}://{tmp_path}/counters")()
    store = open_store(url, 5, secrets.token_hex(4))
    yield store
    store.close()


@pytest.fixture
def desk(store, monkeypatch):
    return Desk(store, monkeypatch)


def test_a_fixed_window_starts_afresh_on_the_clock(desk):
    each_second = rule(("10/s", "fixed_window"))
    assert [desk.at(second).passes(each_second, count) for second, count in enumerate([7, 12, 5])] == [
        7,
        10,
        5,
    ]
    each_minute = rule(("5/m", "fixed_window"))
    assert [desk.at(at).passes(each_minute, count) for at, count in [(3, 4), (45, 3), (65, 3)]] == [4, 1, 3]


def test_only_a_fixed_window_admits_the_boundary_burst(desk):
    fixed, log = rule(("100/m", "fixed_window")), rule(("100/m", "sliding_log"))
    assert desk.at(59).passes(fixed, 100) + desk.at(61).passes(fixed, 100) == 200
    assert desk.at(59).passes(log, 100) + desk.at(61).passes(log, 100) == 100
    assert desk.run(log).retry_after == 58


def test_a_sliding_counter_weighs_the_previous_window(desk):
    counter = rule(("100/m", "sliding_counter"))
    desk.at(30).run(counter, cost=50)
    assert desk.at(66).run(counter, cost=10).remaining == 45


def test_a_token_bucket_refills_up_to_its_burst(desk):
    bucket = rule(("5/s", "token_bucket", 20))
    assert desk.run(bucket, cost=16).remaining == 4
    assert [desk.at(3).remaining(bucket), desk.at(60).remaining(bucket)] == [19, 20]


def test_a_token_bucket_says_when_a_cost_will_fit(desk):
    bucket = rule(("2/s", "token_bucket", 10))
    desk.run(bucket, cost=10)
    assert [desk.run(bucket, cost=cost).retry_after for cost in (6, 11)] == [3, None]


def test_three_a_second_does_not_drift(desk):
    bucket = rule(("3/s", "token_bucket"))
    assert sum(desk.at(tenth / 10).passes(bucket, 4 if tenth == 0 else 1) for tenth in range(1001)) == 303


def test_a_leaky_bucket_spaces_a_burst(desk):
    shaper = rule(("1/s", "leaky_bucket", 3))
    decisions = [desk.run(shaper) for _ in range(4)]
    assert [(one.allowed, one.delay) for one in decisions] == [(True, 0), (True, 1), (True, 2), (False, 0)]


def test_concurrency_caps_what_a_rate_would_let_pile_up(desk):
    capped = rule("100/s", ("", "concurrency", None, 50))
    running = [one for tick in range(1000) if (one := desk.at(tick / 100).run(capped)).allowed]
    assert len(running) == 50
    for _ in range(2):
        desk.store.run(SETTLE, refunds(running[0].slots))
    assert desk.passes(capped, 3) == 1


def test_only_a_renewed_slot_outlives_its_lease(desk):
    capped = rule(("", "concurrency", None, 2))
    alive, _dead = desk.run(capped), desk.run(capped)
    desk.at(10).store.run(SETTLE, [alive.slots[0].adjustment(0)])
    assert desk.at(15).passes(capped, 3) == 1


def test_a_month_is_a_calendar_month(desk):
    monthly = rule("2/month")
    assert desk.passes(monthly, 3) == 2
    assert desk.run(monthly).retry_after == 25 * 86_400
    assert desk.at(25 * 86_400).passes(monthly, 3) == 2


@pytest.mark.parametrize("algorithm", RATE_ALGORITHMS)
class TestEveryAlgorithm:
    def test_subjects_never_share_and_hits_in_one_microsecond_all_count(self, desk, algorithm):
        limit = each_algorithm("3/10s", algorithm)
        assert [desk.passes(limit, 5, subject=name) for name in ("a", "A", "a}", "é")] == [3] * 4

    def test_what_can_never_pass_has_no_retry_time(self, desk, algorithm):
        too_dear = desk.run(each_algorithm("3/10s", algorithm), cost=4)
        assert (too_dear.allowed, too_dear.retry_after) == (False, None)
        for cost in (0, 1):
            zero = desk.run(rule(("0/h", algorithm)), cost=cost)
            assert (zero.allowed, zero.retry_after) == (False, None)

    def test_a_refused_retry_does_not_move_the_reset(self, desk, algorithm):
        limit = each_algorithm("3/10s", algorithm)
        desk.passes(limit, 3)
        first = desk.run(limit).retry_after
        assert desk.at(1).run(limit).retry_after == pytest.approx(first - 1)

    def test_a_clock_that_steps_back_gives_no_quota(self, desk, algorithm):
        limit = each_algorithm("3/10s", algorithm)
        assert [desk.at(at).passes(limit, count) for at, count in [(100, 2), (50, 5), (100, 5)]] == [2, 1, 0]

    def test_a_counter_survives_a_new_amount(self, desk, algorithm):
        assert desk.passes(each_algorithm("3/10s", algorithm), 9) == 3
        assert desk.passes(each_algorithm("5/10s", algorithm), 9) == 2

    def test_a_refusal_charges_no_other_limit(self, desk, algorithm):
        wide, narrow = each_algorithm("10/10s", algorithm), rule("3/m", name="narrow")
        assert sum(desk.run(wide, narrow).allowed for _ in range(5)) == 3
        assert desk.remaining(wide) == 7

    def test_threads_are_admitted_exactly(self, desk, algorithm):
        limit = each_algorithm("50/10s", algorithm)
        with ThreadPoolExecutor(16) as pool:
            assert sum(pool.map(lambda _: desk.run(limit).allowed, range(200))) == 50

    def test_a_late_refund_creates_no_quota(self, desk, algorithm):
        limit = each_algorithm("3/10s", algorithm)
        early = desk.run(limit, cost=3)
        assert desk.at(25).passes(limit, 3) == 3
        desk.refund(early)
        assert desk.remaining(limit) == 0

    def test_a_refund_from_before_a_reset_creates_no_quota(self, desk, algorithm):
        limit = each_algorithm("3/10s", algorithm)
        early = desk.run(limit, cost=3)
        desk.run(limit, operation=RESET)
        assert desk.at(0.001).passes(limit, 4) == 3
        desk.refund(early)
        assert desk.remaining(limit) == 0


def test_a_shadow_policy_charges_only_what_it_would_admit(desk):
    real, shadow = rule("5/m"), rule("2/m", "9/h", name="trial", mode="shadow")
    decisions = [desk.run(real, shadow) for _ in range(6)]
    assert [(one.allowed, bool(one.shadowed)) for one in decisions] == [(True, False)] * 2 + [
        (True, True)
    ] * 3 + [(False, True)]
    assert [charge.used for charge in desk.run(shadow, operation=PEEK).charges] == [2, 2]


def test_a_penalty_outlasts_the_limit_and_is_not_extended(desk):
    strict = rule("1/s", penalty="1m")
    assert [desk.run(strict).retry_after for _ in range(2)] == [0, 60]
    assert desk.at(59).run(strict).retry_after == 1
    assert desk.at(60).run(strict).allowed


def test_notes_can_be_claimed_once(store):
    assert store.get_note("n") is None
    assert [store.set_note("n", value, 60, replace=False) for value in (b"1", b"2")] == [True, False]
    assert store.get_note("n") == b"1"


rates = st.builds("{}/{}".format, st.sampled_from([1, 3, 7, 40]), st.sampled_from(["s", "7s", "m"]))
limits = st.one_of(
    st.tuples(rates, st.sampled_from(RATE_ALGORITHMS[:4])),
    st.tuples(st.sampled_from(["3/s", "7/m"]), st.sampled_from(RATE_ALGORITHMS[3:]), st.integers(1, 4)),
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
    script, python = open_store(redis.url, 5, secrets.token_hex(8)), MemoryStore()
    desk = Desk(script, monkeypatch)
    rules = [
        rule(limit, name=f"p{i}", mode=mode, penalty=penalty)
        for i, (limit, mode, penalty) in enumerate(policies)
    ]
    taken = []
    for pause, operation, cost, change in steps:
        desk.now += pause
        charges = [charge for one in rules for charge in charges_for(one.counters(""), "a", cost)]
        if operation == SETTLE:
            charges = [taken.pop(cost % len(taken)).adjustment(change)] if taken else []
        elif operation == RESTORE:
            charges = [charge for charge in charges if charge.counter.kind == "fixed_window"]
        if charges:
            twins = [
                type(one)(one.counter, one.subject, one.cost, one.room, one.ticket, one.charged_at)
                for one in charges
            ]
            script.run(operation, charges)
            python.run(operation, twins)
            assert [(tuple(one.reading), one.taken) for one in charges] == [
                (tuple(one.reading), one.taken) for one in twins
            ]
            taken += [
                one for one in charges if operation == DECIDE and one.taken and one.counter.kind != "penalty"
            ]
    assert all(redis.client.pttl(key) != -1 for key in redis.client.scan_iter(f"{script.prefix}*", 10_000))
    script.close()


@settings(max_examples=300)
@given(limits, st.lists(st.tuples(pauses, costs), min_size=5, max_size=30))
def test_a_retry_fails_early_and_passes_on_time(monkeypatch, limit, steps):
    desk, limited = Desk(MemoryStore(), monkeypatch), rule(limit)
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
    Desk(open_store(redis.url, 5, ""), monkeypatch).run(rule(limit))
    (key,) = redis.client.keys()
    assert seconds * 1000 <= redis.client.pttl(key) <= seconds * 1000 + 1000


def test_a_host_with_a_wrong_clock_gets_the_stores_window(redis, monkeypatch):
    def run_at(shift):
        monkeypatch.setattr(clock, "now", lambda: time.time_ns() // 1000 + shift * 86_400 * 10**6)
        open_store(redis.url, 5, "").run(DECIDE, charges := charges_for(rule("2/month").counters(""), "a", 1))
        return charges[0].taken

    assert [run_at(days) for days in (-40, 0, 40)] == [True, True, False]


def test_stored_quotas_keep_their_format(redis, monkeypatch):
    """A running quota must open in every later release."""
    desk = Desk(open_store(redis.url, 5, "ratelimit:"), monkeypatch)
    state = struct.pack("<4q", desk.now, 7, desk.now + 10**9, desk.now)
    redis.client.set("ratelimit:{@a}:p:fixed_window:1mo", state)
    assert desk.remaining(rule("10/month")) == 3


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_expired_counters_leave_local_stores(kind, tmp_path, monkeypatch):
    desk, limit = Desk(open_store(f"{kind}://{tmp_path}/counters", 5, ""), monkeypatch), rule("1/s")
    for number in range(20_000):
        desk.at(number / 500).run(limit, subject=f"ip:{number * 7919 % 20_000}")
    if kind == "memory":
        assert len(desk.store._states) < 2000
    else:
        assert (
            sqlite3.connect(tmp_path / "counters").execute("SELECT count(*) FROM states").fetchone()[0] < 2000
        )
