"""Recording, roll-ups, pruning and reports. test_databases.py runs these on PostgreSQL and MariaDB too."""

import csv
import io
from datetime import UTC, datetime
from functools import partial

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError
from django.db import OperationalError, connection

from ratelimit_app import api, models
from ratelimit_app.core.permit import Permit
from ratelimit_app.core.rules import Claim
from ratelimit_app.middleware import RateLimitMiddleware
from ratelimit_app.runtime.limiter import limiter
from ratelimit_app.usage import metrics, recorder, reports
from tests.harness.calls import command, passes, policy, report

DAY = 86_400
DASHBOARD = "/admin/ratelimit_app/dailyusage/"


def failing_on(text):
    def execute(run, sql, *arguments):
        if text in sql and sql.startswith(("INSERT", "DELETE")):
            raise OperationalError("the database went away")
        return run(sql, *arguments)

    return connection.execute_wrapper(execute)


def aggregate():
    command("ratelimit_aggregate")


def test_identical_requests_share_a_row_that_names_the_route(limits, client):
    limits.policies(policy("3/m"))
    for number in range(5):
        client.get(f"/api/users/secret{number}?token=secret")
    limits.flush_log()
    fields = ("route", "view", "method", "status", "subject", "tier", "requests", "cost")
    assert list(models.RequestLog.objects.order_by("status").values_list(*fields)) == [
        ("/api/users/<str:key>", "user", "GET", 200, "ip:127.0.0.1", "anonymous", 3, 3),
        ("/api/users/<str:key>", "user", "GET", 429, "ip:127.0.0.1", "anonymous", 2, 0),
    ]


@pytest.mark.parametrize("aggregated", [False, True])
def test_a_request_under_three_policies_counts_once(limits, client, aggregated):
    limits.policies(
        policy("3/m") + policy("9/m", "all", key="global", cost=2) + policy("1/m", "trial", mode="shadow")
    )
    passes(client, count=5)
    if aggregated:
        assert command("ratelimit_aggregate") == "Aggregated 9 log rows.\n"
    assert report("endpoint") == {"/api/plain/": (3, 2, 6)}
    assert report("tier") == {"anonymous": (3, 2, 6)}
    assert report("subject") == {"ip:127.0.0.1": (3, 2, 3), "global": (3, 2, 6)}
    assert report("policy") == {"api": (3, 2, 3), "all": (3, 0, 6), "trial": (3, 0, 1)}
    assert report("endpoint", "--policy", "api", "--subject", "127.0.0.1") == {"/api/plain/": (3, 2, 3)}


def test_waits_are_summed(limits, client):
    limits.policies(policy(limits='{ rate = "100/s", algorithm = "leaky_bucket", burst = 3 }'))
    passes(client, count=4)
    (row,) = csv.DictReader(io.StringIO(command("ratelimit_report", "--format", "csv")))
    assert [row[name] for name in ("allowed", "delayed", "refused", "wait_ms")] == ["3", "2", "1", "30"]


def test_strange_values_and_a_rolled_back_view_are_recorded(limits, client, monkeypatch):
    limits.policies(policy("9/m"))
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(RuntimeError, match="the view failed"):
        client.get("/api/plain/?write&raise")
    assert not Group.objects.exists()
    assert client.generic("X" * 99, "/api/%00" + "é" * 5000).status_code == 404
    for subject in ("a\x00b", "x" * 999, "Case", "case", "case ", "\N{ROCKET}"):
        api.hit("api", subject)
    assert len(report("subject")) == 7
    assert report() == {"api": (8, 0, 8)}


@pytest.mark.parametrize(("mode", "expected"), [("refused", {"api": (0, 8, 0)}), ("off", {})])
def test_the_log_setting(settings, limits, client, mode, expected):
    settings.RATELIMIT = {"LOG": mode}
    limits.policies(policy())
    passes(client)
    assert report() == expected


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "America/New_York"])
def test_totals_by_local_day_survive_late_rows_reruns_and_pruning(settings, limits, zone, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = zone, use_tz
    limits.policies(policy("999/s"))
    start = datetime(2030, 3, 8, tzinfo=UTC).timestamp()  # New York's clocks change on the 10th.
    for step in [*range(0, 192, 2), *range(1, 192, 2)]:  # The second half arrives days late.
        limits.freeze(start + step * 1800)
        api.hit("api", "user:1")
        if step % 23 == 0:
            aggregate()
    expected = 46 if zone == "America/New_York" else 48
    that_day = ("--since", "2030-03-10", "--until", "2030-03-11")
    limits.advance(40 * DAY)
    prune = partial(command, "ratelimit_prune")
    for step in (prune, aggregate, aggregate, prune):
        assert report() == {"api": (192, 0, 192)}
        assert report("policy", *that_day)["api"][0] == report("subject", *that_day)["user:1"][0] == expected
        step()
    assert report() == {"api": (192, 0, 192)}
    assert (models.RequestLog.objects.count(), models.HourlyUsage.objects.count() < 192) == (0, True)
    limits.advance(700 * DAY)
    assert "Deleted 0 log rows" in command("ratelimit_prune")
    assert report() == {}


@pytest.mark.parametrize("table", ["dailyusage", "pendingbatch"])
def test_a_run_that_dies_half_way_counts_nothing_twice(limits, client, table):
    limits.policies(policy())
    passes(client)
    limits.flush_log()
    with failing_on(table), pytest.raises(OperationalError):
        aggregate()
    aggregate()
    assert report() == report("policy", "--subject", "ip:127.0.0.1") == {"api": (2, 8, 2)}


def test_the_buffer_keeps_rows_up_to_its_cap_and_shows_the_rest(limits, operator, monkeypatch, caplog):
    monkeypatch.setattr(recorder, "MAX_EVENTS", 5)
    limits.policies(policy())
    with failing_on("requestlog"):
        for number in range(8):
            api.hit("api", f"job:{number}")
            limits.flush_log()
    assert report() == {"api": (5, 0, 5)}
    assert "could not be written" in caplog.text
    assert "3 requests were left out" in operator.get(DASHBOARD).text


def test_the_dashboard_names_users_and_says_when_tasks_have_stopped(limits, operator, member):
    limits.policies(policy() + policy("1/m", "trial", mode="shadow"))
    assert "No usage in this range" in operator.get(DASHBOARD).text
    user = member("<b>sam</b>")
    for name in ("api", "trial") * 3:
        api.hit(name, user)
    page = operator.get(DASHBOARD)
    assert [value for _, _, value in page.context["tiles"]] == ["5", "0", "1", "3", "2"]
    assert page.text.count("&lt;b&gt;sam&lt;/b&gt;") == 3
    refusals = page.context["panels"][1]["rows"][0]
    assert operator.get(refusals["log"]).context["cl"].result_count == 1
    assert operator.get(refusals["url"]).context["tiles"] == page.context["tiles"]
    assert "has stopped running" not in page.text
    limits.advance(3600)
    assert "Aggregation has stopped running" in operator.get(DASHBOARD).text
    aggregate()
    assert "has stopped running" not in operator.get(DASHBOARD).text


def test_a_large_report_ranks_its_subjects_after_the_page_opens(limits, operator, monkeypatch):
    monkeypatch.setattr(reports, "_LARGE", 1)
    limits.policies(policy())
    api.hit("api", "job:1"), api.hit("api", "job:2")
    aggregate()
    page = operator.get(DASHBOARD)
    assert "job:1" not in page.text
    assert "job:1" in operator.get(page.context["panels"][0]["later"]).text


def test_the_csv_is_streamed_and_safe_in_a_spreadsheet(limits, operator, member):
    limits.policies(policy())
    api.hit("api", member("=cmd|' /C calc'!A0"))
    api.hit("api", '@x,"y"')
    download = operator.get(f"{DASHBOARD}csv/?by=subject")
    rows = list(csv.DictReader(io.StringIO(b"".join(download.streaming_content).decode())))
    assert (rows[0]["subject"], rows[1]["name"]) == ('\'@x,"y"', "'=cmd|' /C calc'!A0")


def test_a_bad_date_is_named(limits, operator):
    with pytest.raises(CommandError, match="'01/02/2030' is not a date"):
        command("ratelimit_report", "--since", "01/02/2030")
    assert "1 to 800 days" in operator.get(f"{DASHBOARD}?since=0001-01-01").text


def test_a_policy_by_address_does_not_hide_the_tier(limits, client, member):
    limits.policies(
        "tiers.free.default = true\n" + policy("9/m") + policy("4/m", "address", key="ip", cost=2)
    )
    client.force_login(member())
    passes(client, count=5)
    assert report("tier") == {"free": (2, 3, 4)}
    assert "(another)" in command("ratelimit_status", "sam")


def test_broken_metrics_do_not_stop_the_log(limits, monkeypatch, caplog):
    monkeypatch.setattr(metrics, "_counters", lambda: open("/no/such/directory"))  # noqa: SIM115
    limits.policies(policy())
    api.hit("api", "job")
    assert report() == {"api": (1, 0, 1)}
    assert "Metrics could not be updated" in caplog.text


def test_a_status_that_is_none_is_logged_as_an_error(limits, rf):
    class Failure(Exception):
        status_code = 40001

    def view(request):
        raise Failure

    limits.policies(policy())
    with pytest.raises(Failure):
        RateLimitMiddleware(view)(rf.get("/api/plain/"))
    assert report() == {"api": (1, 0, 1)}
    assert models.RequestLog.objects.get().status == 500


def test_a_row_that_the_database_refuses_blocks_no_other(limits, operator, caplog):
    limits.policies(policy())
    for number in range(9):
        api.hit("api", f"job:{number}")
    process, rule = limiter(), limiter().catalog().snapshot.rules["api"]
    permit = Permit(process.engine, process.journal, "api.hit")
    permit.reserve([Claim(rule, "job:3", "", cost=2**70, counters=())])
    permit.release()
    assert report() == {"api": (9, 0, 9)}
    assert "refused a row" in caplog.text
    assert "1 requests were left out" in operator.get(DASHBOARD).text
