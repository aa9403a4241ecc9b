"""Quotas come back from the database. test_databases.py runs these on PostgreSQL and MariaDB too."""

import json

import pytest
from django.db import OperationalError

from ratelimit_app import api, models, testing
from ratelimit_app.runtime.limiter import limiter
from ratelimit_app.usage import batches, calendar, released_logs
from tests.harness.calls import command, passes, policy

from .test_usage import DAY, failing_on


def lose_store():
    limiter().close_counters()
    limiter().open_counters()


def states():
    return limiter().store.shared._states


def used(subject):
    """Once the subject has been seen, and the log has been written."""
    api.peek("api", subject)
    testing.flush_log()
    return [reading.used for reading in api.peek("api", subject).readings]


@pytest.mark.parametrize("log", ["all", "off"])
def test_quotas_are_restored_but_a_reset_stays_reset(limits, settings, log):
    settings.RATELIMIT = {"LOG": log}
    limits.policies(policy(limits='{ rate = "100/month" }, { rate = "50/d" }, { rate = "30/h" }'))
    api.hit("api", "last month", 9)
    limits.advance(31 * DAY)
    for subject in ("kept", "reset"):
        api.hit("api", subject, 20)
    limits.advance(0.001)
    api.reset("api", "reset")
    for pause in (0.001, DAY):
        limits.advance(pause)
        api.hit("api", "reset", 2)
    api.hit("api", "kept", 5)
    limits.flush_log()
    lose_store()
    for _ in range(2):
        assert [used(who) for who in ("kept", "reset", "last month")] == [[25, 5, 0], [4, 2, 0], [0, 0, 0]]


def test_a_key_that_is_evicted_or_goes_back_keeps_what_came_since(limits):
    limits.policies(policy("100/month"))
    api.hit("api", "a", 10)
    snapshot = states().copy()
    api.hit("api", "a", 30)
    limits.flush_log()
    for lose, total in [(lambda: states().update(snapshot), 41), (states().clear, 42)]:
        lose()
        limits.advance(1)
        assert api.hit("api", "a").remaining >= 89
        limits.flush_log()
        assert [kept.state[1] for kept in states().values()] == [total]


def test_a_loss_within_one_batch_is_made_good(limits):
    limits.policies(policy("100/month"))
    for _ in range(2):
        states().clear()
        limits.advance(0.1)
        api.hit("api", "a", 10)
    limits.flush_log()
    assert api.peek("api", "a").remaining == 80


def test_only_what_was_charged_comes_back(limits, client):
    limits.policies(policy("99/h"))
    assert passes(client, count=7) == 7
    limits.policies(policy("50/month", count=["2xx"], cost=10))
    entry = models.AccessRule.objects.create(subject="net:127.0.0.1/32", action="allow")
    assert passes(client, count=9) == 9
    entry.delete()
    for query in ("status=404", "cost=3", "cost=35", "cost=12"):
        client.get(f"/api/plain/?{query}")
    assert passes(client) == 0
    assert used("ip:127.0.0.1") == [50]
    lose_store()
    assert used("ip:127.0.0.1") == [50]


def test_a_cost_that_is_settled_after_midnight_is_the_new_days(limits):
    limits.policies(policy("100/d"))
    limits.advance(DAY - 1)
    with api.acquire("api", "a", cost=5) as permit:
        limits.advance(2)
        permit.set_cost(12)
    assert used("a") == [7]
    lose_store()
    assert used("a") == [7]


def test_a_quota_that_only_an_override_gives_is_restored(limits):
    limits.policies(policy("50/h"))
    models.Override.objects.create(subject="job", policy=models.Policy.objects.get(), rate="9/month")
    api.hit("api", "job", 4)
    limits.flush_log()
    lose_store()
    assert used("job") == [0, 4]


def test_a_reset_that_the_database_never_heard_of_stays_reset(limits):
    limits.policies(policy("9/month"))
    api.hit("api", "a", 9)
    limits.advance(1)
    api.reset("api", "a")
    models.QuotaReset.objects.all().delete()
    api.hit("api", "a", 2)
    assert used("a") == [2]


@pytest.mark.parametrize("log", ["all", "off"])
def test_a_batch_that_is_tried_again_is_charged_once(limits, settings, monkeypatch, caplog, log):
    settings.RATELIMIT = {"LOG": log}
    limits.policies(policy("9/month"))
    api.hit("api", "a", 2)
    with failing_on("quotause"):
        limits.flush_log()
    write = batches.Batch.write

    def write_and_fail(batch, is_first):
        write(batch, is_first)
        raise OperationalError("the connection broke before the commit was confirmed")

    with monkeypatch.context() as patch:
        patch.setattr(batches.Batch, "write", write_and_fail)
        limits.flush_log()
    limits.flush_log()
    lose_store()
    assert used("a") == [2]


def test_rows_are_pruned_two_years_after_their_window(limits):
    limits.policies(policy(limits='{ rate = "9/month" }, { rate = "9/d" }'))
    api.hit("api", "a")
    limits.flush_log()
    limits.advance(740 * DAY)
    command("ratelimit_prune")
    assert [row.counter for row in models.QuotaUse.objects.all()] == ["api:fixed_window:1mo"]


def mark_as_release_1s(rows):
    for batch in set(rows.values_list("batch", flat=True)):
        models.RequestLog.objects.filter(batch=batch).update(batch=-batch - 1)
        models.PendingBatch.objects.filter(id=batch).update(id=-batch - 1)


def as_release_1_left_it():
    testing.flush_log()
    for model in (models.QuotaUse, models.Notice):
        model.objects.all().delete()
    mark_as_release_1s(models.RequestLog.objects.all())
    testing.advance(1)


@pytest.mark.parametrize("aggregated", [False, True])
def test_what_release_1_logged_is_restored(limits, aggregated):
    limits.policies(policy(limits='{ rate = "100/month" }, { rate = "50/d" }'))
    for day in range(3):
        limits.advance(DAY)
        for subject in ("kept", "reset", "reset later"):
            api.hit("api", subject, 10)
        if day == 1:
            models.QuotaReset.objects.create(policy="api", subject="reset", time=calendar.now())
            limits.advance(1)
            api.hit("api", "reset", 3)
    as_release_1_left_it()
    if aggregated:
        command("ratelimit_aggregate")
    lose_store()
    api.hit("api", "kept")
    limits.flush_log()
    limits.advance(1)
    api.reset("api", "reset later")
    for _ in range(2):
        assert [used(who) for who in ("kept", "reset", "reset later")] == [[31, 11], [13, 10], [0, 0]]
        lose_store()


def billed(on):
    printed = command("ratelimit_statements", "--policy", "api", "--on", on, "--format", "json")
    found = {row["subject"]: row["used"] for row in json.loads(printed)}
    assert found == {subject: api.usage("api", subject, on)[0].used for subject in found}
    return found


def served_by_release_1(subject, cost):
    """By a worker that is still running after the upgrade: it charges the store, and writes only the log."""
    testing.flush_log()
    ledger, last_row = list(models.QuotaUse.objects.all()), models.RequestLog.objects.latest("id").id
    api.hit("api", subject, cost)
    testing.flush_log()
    models.QuotaUse.objects.all().delete()
    models.QuotaUse.objects.bulk_create(ledger)
    mark_as_release_1s(models.RequestLog.objects.filter(id__gt=last_row))


@pytest.mark.parametrize("pruned", [False, True])
def test_statements_have_all_that_release_1_served(limits, pruned):
    limits.policies(policy("100/month"))
    day = calendar.local(calendar.now()).date()
    for pause in (DAY, 60):
        for subject in ("stays", "leaves", "only old workers"):
            api.hit("api", subject, 10)
        limits.advance(pause)
    as_release_1_left_it()
    lose_store()
    api.hit("api", "stays")
    limits.flush_log()
    for pause in (1, DAY):
        limits.advance(pause)
        served_by_release_1("stays", 2)
        served_by_release_1("only old workers", 3)
    served_by_release_1("newcomer", 4)
    if pruned:
        limits.advance(60 * DAY)
        command("ratelimit_aggregate")
        command("ratelimit_prune")
        assert not models.RequestLog.objects.exists()
    for _ in range(2):
        assert billed(day) == {"stays": 25, "leaves": 20, "only old workers": 26, "newcomer": 4}


def test_late_rows_are_counted_once_when_another_worker_began_earlier(limits):
    limits.policies(policy("100/month"))
    api.hit("api", "a")
    served_by_release_1("a", 20)
    assert api.usage("api", "a")[0].used == 21
    released_logs.note_ledger_start(calendar.now() - 2)
    assert api.usage("api", "a")[0].used == 21


def test_work_that_began_before_a_new_sites_first_write_is_counted_once(limits):
    limits.policies(policy("100/month"))
    with api.acquire("api", "slow", cost=10):
        limits.advance(2)
        api.hit("api", "quick")
        limits.flush_log()
    limits.flush_log()
    lose_store()
    assert (api.usage("api", "slow")[0].used, used("slow")) == (10, [10])


def test_a_statement_is_right_before_any_new_worker_has_written(limits):
    limits.policies(policy("100/month"))
    api.hit("api", "a", 10)
    as_release_1_left_it()
    lose_store()
    assert billed(calendar.local(calendar.now()).date()) == {"a": 10}


def test_an_upgrade_never_raises_a_count_that_the_store_kept(limits):
    limits.policies(policy("99/h"))
    api.hit("api", "a", 40)  # The log does not say that there was no quota yet.
    limits.policies(policy("50/month"))
    api.hit("api", "a", 5)
    as_release_1_left_it()
    kept = states().copy()
    lose_store()
    states().update(kept)
    api.hit("api", "a")
    assert used("a") == [6]
    lose_store()
    assert used("a") == [6]
