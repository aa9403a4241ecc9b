"""What a worker keeps of its refusals, for when the store is down."""

import pytest

from ratelimit_app.core import clock
from ratelimit_app.core.refusal_memory import RefusalMemory
from tests.harness.desk import Desk, each_algorithm, rule


def refuse(desk, memory, limit, subject, cost=1):
    desk.run(limit, subject=subject)
    refusal = desk.run(limit, subject=subject, cost=cost)
    assert not refusal.allowed
    charge = refusal.readings[0].charge
    memory.remember([charge], refusal)
    return charge


@pytest.mark.parametrize("algorithm", ["fixed_window", "sliding_counter", "sliding_log", "token_bucket"])
def test_refusals_that_have_ended_make_room_and_the_others_stay(algorithm, monkeypatch):
    desk, memory = Desk("memory://", monkeypatch), RefusalMemory(clock.now)
    spent_for_today = refuse(desk, memory, rule("1/d"), "patient")
    brief = each_algorithm("1/10s", algorithm)
    for second in range(4000):
        refuse(desk.at(second), memory, brief, f"ip:{second}", cost=1 if second % 10 else 2)
    assert len(memory._standing) <= 500
    assert memory.standing(spent_for_today).objects


def test_a_flood_of_lasting_refusals_pushes_out_the_oldest(monkeypatch):
    desk, memory, daily = Desk("memory://", monkeypatch), RefusalMemory(clock.now), rule("1/d")
    charges = [refuse(desk, memory, daily, f"ip:{number}") for number in range(20_001)]
    assert memory.standing(charges[9_999]) is None
    assert memory.standing(charges[10_000]).objects


def test_a_cost_that_can_never_fit_does_not_replace_a_refusal(monkeypatch):
    desk, memory, daily = Desk("memory://", monkeypatch), RefusalMemory(clock.now), rule("1/d")
    charge = refuse(desk, memory, daily, "a")
    refuse(desk, memory, daily, "a", cost=2)
    assert memory.standing(charge).objects
