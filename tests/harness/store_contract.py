"""What every store must do, and the algorithms' worked examples. Import * beside a `store_url` fixture."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ratelimit_app.core.counters import PEEK, RESET, SETTLE, refunds
from ratelimit_app.core.limits import RATE_ALGORITHMS
from tests.harness.desk import each_algorithm, rule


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
        desk.store.run(SETTLE, refunds(running[0].readings[1:]))
    assert desk.passes(capped, 3) == 1


def test_only_a_renewed_slot_outlives_its_lease(desk):
    capped = rule(("", "concurrency", None, 2))
    alive, _dead = desk.run(capped), desk.run(capped)
    desk.at(10).store.run(SETTLE, [alive.readings[0].adjustment(0)])
    assert desk.at(15).passes(capped, 3) == 1


def test_a_long_log_expires_and_refunds_hit_by_hit(desk):
    log = rule("300/m")
    admitted = [desk.at(number / 10).run(log) for number in range(300)]
    assert [desk.run(log, cost=cost).retry_after for cost in (1, 200)] == pytest.approx([30.1, 50])
    desk.refund(admitted[150])
    assert [desk.at(at).remaining(log) for at in (30, 70, 80, 90)] == [1, 102, 201, 300]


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

    def test_a_clock_that_jumps_ahead_once_causes_no_long_wait(self, desk, algorithm):
        limit = each_algorithm("3/10s", algorithm)
        desk.at(86_400).run(limit)
        assert desk.at(1).passes(limit, 5) in (2, 3)
        assert desk.run(limit).retry_after <= 20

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
    ] * 3 + [(False, False)]
    assert [reading.used for reading in desk.run(shadow, operation=PEEK).readings] == [2, 2]


def test_a_penalty_outlasts_the_limit_and_is_not_extended(desk):
    strict = rule("1/s", penalty="1m")
    assert [desk.run(strict).retry_after for _ in range(2)] == [0, 60]
    assert desk.at(59).run(strict).retry_after == 1
    assert desk.at(60).run(strict).allowed


def test_notes_can_be_claimed_once(desk):
    store = desk.store
    assert store.get_note("n") is None
    assert [store.set_note("n", value, 60, replace=False) for value in (b"1", b"2")] == [True, False]
    assert store.get_note("n") == b"1"


def test_a_large_sliding_log_stays_small_and_errs_only_towards_refusing(desk):
    log = rule("12000/m")
    for tick in range(300):
        assert desk.at(tick / 100).run(log, cost=40).allowed
    assert desk.run(log, cost=4000).retry_after == pytest.approx(58, abs=0.07)
    assert 3960 <= 12_000 - desk.at(61.995).remaining(log) <= 4000 + 6 * 40
    hit = desk.run(log, cost=7)
    desk.at(61.999).run(log, cost=5)
    before = desk.remaining(log)
    desk.refund(hit)
    assert desk.remaining(log) == before + 7


def test_a_refund_from_before_a_reset_creates_no_quota_in_a_large_log(desk):
    log = rule("12000/h")
    early = desk.run(log, cost=5)
    desk.run(log, operation=RESET)
    desk.at(0.1).passes(log, 3, cost=5)
    desk.refund(early)
    assert desk.remaining(log) == 11_985


@pytest.mark.parametrize(("own", "cost"), [(0, 2000), (900, 200), (1000, 11_500)])
def test_a_large_log_takes_over_from_a_sliding_counter(desk, own, cost):
    desk.run(rule(("12000/m", "sliding_counter")), cost=11_000)
    log = rule("12000/m")
    assert desk.at(30).run(log, cost=own).remaining == 1000 - own
    wait = desk.run(log, cost=cost).retry_after
    assert 30 < wait < 90
    assert desk.at(30.001 + wait).run(log, cost=cost).allowed
    assert desk.at(200).remaining(log) == 12_000
