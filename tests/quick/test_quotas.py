"""Renewal dates, overage, grants and statements. These run on PostgreSQL and MariaDB too."""

import json
import random
from calendar import monthrange
from collections import defaultdict
from dataclasses import astuple
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.db import OperationalError
from django.urls import path

from ratelimit_app import api, signals
from tests.harness.calls import command, policy, report
from tests.harness.docs import examples

from .test_ledger import lose_store, states
from .test_usage import DAY, failing_on

ZONE = ZoneInfo("Europe/Berlin")
INCLUDED, OVERAGE = {"free": 300, "pro": 900}, 200
PLANS = "tiers.free.default = true\ntiers.pro = {}\n" + policy(
    limits=", ".join(
        f'{{ {tier}rate = "{INCLUDED[name]}/month", unit = "tokens", overage = {OVERAGE} }}'
        for tier, name in (("", "free"), ('tier = "pro", ', "pro"))
    )
)


def spend(subject, tokens):
    return api.hit("api", subject, {"tokens": tokens}).allowed


def period_of(day, renews):
    """Worked out by listing every start."""
    months = [(year, month) for year in range(2029, 2033) for month in range(1, 13)]
    starts = [date(year, month, min(renews, monthrange(year, month)[1])) for year, month in months]
    return max(start for start in starts if start <= day), min(start for start in starts if start > day)


def test_20_customers_through_14_months_agree_with_an_independent_ledger(limits, settings):
    settings.TIME_ZONE = ZONE.key
    limits.policies(PLANS)
    dice, first_day = random.Random(15), date(2030, 1, 1)
    renews = {f"org:{number}": [1, 15, 29, 30, 31][number % 5] for number in range(20)}
    tiers, books = (
        dict.fromkeys(renews, "free"),
        defaultdict(lambda: {"included": 0, "granted": 0, "used": 0}),
    )
    for subject, day in renews.items():
        api.assign_tier(subject, "free", renews=date(2029, 12, day))
    for today in (first_day + timedelta(days) for days in range(425)):
        for hour, minute in ((0, 0), (23, 59)):
            limits.freeze(datetime(today.year, today.month, today.day, hour, minute, tzinfo=ZONE))
            subject, action = dice.choice(list(renews)), dice.random()
            book, amount = books[subject, *period_of(today, renews[subject])], dice.randint(1, 400)
            if action < 0.03:
                tiers[subject] = dice.choice(list(INCLUDED))
                api.assign_tier(subject, tiers[subject], renews=date(2029, 12, renews[subject]))
                continue
            if action < 0.06:
                limits.flush_log()
                states().clear()
                for one in renews:
                    api.peek("api", one)
                limits.flush_log()
                continue
            included = INCLUDED[tiers[subject]]
            if action < 0.12:
                assert [api.grant("api", subject, amount, "tokens", f"{today} {hour}") for _ in "12"] == [
                    True,
                    False,
                ]
                book["granted"] += amount
            elif action < 0.2:
                assert [api.record("api", subject, {"tokens": amount}, f"{today} {hour}") for _ in "12"] == [
                    True,
                    False,
                ]
                book["used"] += amount
            elif book["used"] + 150 > included + book["granted"] + OVERAGE:
                assert not spend(subject, 150)
                continue
            else:
                with api.acquire("api", subject, {"tokens": 150}) as permit:
                    permit.set_cost({"tokens": amount})
                book["used"] += amount
            book["included"] = included

    limits.flush_log()
    limits.advance(40 * DAY)
    limits.policies(PLANS.replace("300/", "1/"))
    settings.RATELIMIT = {"LOG_RETENTION_DAYS": 1, "REPORT_RETENTION_DAYS": 1}
    command("ratelimit_aggregate")
    command("ratelimit_prune")
    expected = {
        key: ("tokens", *key[1:], *book.values(), max(0, book["used"] - book["included"] - book["granted"]))
        for key, book in books.items()
        if book["included"]
    }
    assert len([line for line in expected.values() if line[-1]]) > 50
    for (subject, start, _end), line in expected.items():
        assert [astuple(one) for one in api.usage("api", subject, start)] == [line]
    for day in (date(2030, 2, 28), date(2030, 3, 31), date(2030, 10, 27)):
        printed = json.loads(
            command("ratelimit_statements", "--policy", "api", "--on", day, "--format", "json")
        )
        wanted = [(key[0], *line) for key, line in sorted(expected.items()) if key[1] <= day < key[2]]
        assert [tuple(row.values()) for row in printed] == json_like(wanted)


def json_like(lines):
    return [tuple(str(value) if isinstance(value, date) else value for value in line) for line in lines]


def figures(subject, on=None):
    return [
        (one.start.isoformat()[5:], one.end.isoformat()[5:], one.used)
        for one in api.usage("api", subject, on)
    ]


@pytest.mark.parametrize("by", ["assignment", "account"])
def test_a_new_date_counts_what_was_used_since_the_new_start(each_store, limits, settings, client, by):
    settings.RATELIMIT = getattr(settings, "RATELIMIT", {}) | {"KEYS": {"org": f"{__name__}.org"}}
    limits.policies("tiers.free.default = true\n" + policy("200/month", key="org"))
    client.get("/api/plain/?cost=100")
    limits.advance(11 * DAY)
    client.get("/api/plain/?cost=50")
    limits.advance(2 * DAY)
    if by == "assignment":
        api.assign_tier("org:7", "free", renews=date(2029, 6, 15))
    answer = client.get("/api/plain/", {"renews": "2029-06-15"} if by == "account" else {})
    assert answer["X-RateLimit-Remaining"] == "149"
    for _ in range(2):
        assert figures("org:7", date(2030, 1, 14)) + figures("org:7", date(2030, 1, 15)) == [
            ("01-01", "01-15", 100),
            ("01-15", "02-15", 51),
        ]
        assert "2030-01-15,200,0,100,0" in command(
            "ratelimit_statements", "--policy=api", "--on=2030-01-02", "--format=csv"
        )
        limits.advance(60 * DAY)


def org(request):
    return api.Account(
        7, name="Acme", renews=date.fromisoformat(day) if (day := request.GET.get("renews")) else None
    )


def test_a_closed_period_outlasts_a_new_date_and_a_reset(limits):
    limits.policies(PLANS)
    limits.advance(15 * DAY)
    spend("job", 40)
    limits.advance(15 * DAY)
    api.assign_tier("job", "free", renews=date(2030, 1, 20))
    assert figures("job") == [("01-20", "02-20", 40)]
    api.reset("api", "job")
    spend("job", 3)
    assert figures("job", date(2030, 1, 22)) + figures("job") == [
        ("01-01", "02-01", 40),
        ("01-20", "02-20", 3),
    ]


def test_an_upgrade_keeps_the_renewal_date_unless_it_gives_one(limits):
    limits.policies(PLANS)
    api.assign_tier("job", "free", renews=date(2029, 12, 20))
    spend("job", 40)
    api.assign_tier("job", "pro")
    assert figures("job") == [("12-20", "01-20", 40)]
    api.assign_tier("job", "pro", renews=None)
    assert figures("job") == [("01-01", "02-01", 40)]


def test_a_quarter_follows_the_month_of_its_date(limits):
    limits.policies("tiers.pro = {}\n" + policy("9/3mo"))
    api.assign_tier("job", "pro", renews=date(2029, 11, 30))
    assert figures("job") + figures("job", date(2030, 3, 1)) == [("11-30", "02-28", 0), ("02-28", "05-30", 0)]


def test_a_grant_goes_to_the_longest_quota_for_one_period(limits):
    limits.policies(policy(limits='{ rate = "50/d" }, { rate = "10/month", overage = "unlimited" }'))
    api.grant("api", "job", 5)
    assert api.hit("api", "job", 18).remaining == 32
    assert [astuple(one)[3:] for one in api.usage("api", "job")] == [(10, 5, 18, 3), (50, 0, 18, 0)]
    limits.advance(30 * DAY)
    assert api.usage("api", "job")[0].granted == 0
    for arguments, said in [
        ((0,), "whole number"),
        ((1, "tokens"), "no quota of tokens"),
        ((1, "requests", " "), "empty"),
    ]:
        with pytest.raises(ValueError, match=said):
            api.grant("api", "job", *arguments)


def test_recorded_usage_never_refuses_and_is_reported(limits):
    limits.policies(policy(limits='{ rate = "5/m" }, { rate = "10/month", unit = "tokens" }'))
    for _ in range(2):
        api.record("api", "job", {"tokens": 30, "requests": 7}, idempotency_key=1)
    assert api.hit("api", "job").exhausted_units == ("requests", "tokens")
    assert (report(), report("policy", "--unit", "tokens")) == ({"api": (1, 1, 7)}, {"api": (1, 1, 30)})
    limits.flush_log(), lose_store()
    assert (api.usage("api", "job")[0].overage, api.peek("api", "job").allowed) == (20, False)


def test_each_signal_is_sent_once_and_again_after_a_grant(limits, stack):
    heard = []
    for name in ("quota_nearly_used", "quota_used_up"):
        signal = getattr(signals, name)
        signal.connect(
            receiver := lambda name=name, **said: heard.append((name, said["used"], said["unit"])), weak=False
        )
        stack.callback(signal.disconnect, receiver)
    limits.policies(PLANS)
    for tokens in (240, 10, 50, 10):
        spend("job", tokens)
    api.grant("api", "job", 100, "tokens")
    api.record("api", "job", {"tokens": 90})
    assert [(name[6:], used) for name, used, _unit in heard] == [
        ("nearly_used", 240),
        ("used_up", 300),
        ("nearly_used", 400),
        ("used_up", 400),
    ]


def test_the_usage_endpoint_has_the_statement(limits, client):
    limits.policies(PLANS)
    spend("ip:127.0.0.1", 350)
    (limit,) = client.get("/ratelimit/usage/").json()["policies"][0]["limits"]
    wanted = {"unit": "tokens", "limit": 500, "remaining": 150, "start": "2030-01-01", "end": "2030-02-01"}
    assert limit.items() >= (wanted | {"included": 300, "granted": 0, "used": 350, "overage": 50}).items()


def test_the_recipe_from_a_webhook_to_an_invoice(limits, member, settings, client):
    limits.policies(examples("how-to/sell-a-quota.md", "toml")[0])
    recipe = {"__name__": "recipe"}
    for code in (
        examples("how-to/sell-a-quota.md", "python")[0],
        *examples("how-to/invoice-for-usage.md", "python"),
    ):
        exec(code, recipe)
    settings.ROOT_URLCONF = (path("v1/chat/", recipe["chat"], name="chat"),)
    client.force_login(customer := member())
    paid = {"type": "subscription.paid", "plan": "pro", "period_start": "2030-01-05"}
    top_up = {"type": "top_up.paid", "id": "evt_1", "tokens": 100_000}
    for event in (paid, top_up, top_up):
        recipe["on_payment_event"](event, customer)
    assert b"".join(client.get("/v1/chat/").streaming_content) == b"Hellothere"
    limits.advance(28 * DAY)
    api.record("chat", customer, {"tokens": 1_300_000})
    limits.advance(DAY)
    assert recipe["tokens_to_invoice"](customer, date(2030, 2, 5)) == 200_002


def billed(subject="job", on=None):
    """From the API, which the command must agree with."""
    found = [astuple(one)[3:] for one in api.usage("api", subject, on)]
    printed = json.loads(
        command("ratelimit_statements", "--policy=api", "--format=json", *[f"--on={on}"] * bool(on))
    )
    assert {tuple(row.values())[4:] for row in printed} <= set(found)
    return found


def test_a_short_months_start_does_not_move_the_date(limits):
    limits.policies(PLANS)
    for day in (date(2030, 1, 31), date(2030, 2, 28)):
        api.assign_tier("job", "pro", renews=day)
    assert figures("job", date(2030, 3, 10)) == [("02-28", "03-31", 0)]


def test_a_reset_holds_under_every_date(limits):
    limits.policies(PLANS)
    for renews, act in [
        (date(2030, 1, 2), lambda: spend("job", 10)),
        (None, lambda: api.reset("api", "job")),
    ]:
        api.assign_tier("job", "pro", renews=renews), limits.advance(1), act(), limits.advance(1)
    api.assign_tier("job", "pro", renews=date(2030, 1, 2))
    spend("job", 1050)
    assert billed() == [(900, 0, 1050, 150)]


def test_a_new_date_brings_back_nothing_that_was_reset(limits):
    limits.policies(PLANS)
    spend("job", 500), limits.advance(11 * DAY), api.reset("api", "job"), limits.advance(2 * DAY)
    api.assign_tier("job", "free", renews=date(2030, 1, 15))
    limits.advance(60 * DAY)
    assert figures("job", date(2030, 1, 2)) == [("01-01", "01-15", 0)]


def test_a_longer_quota_takes_no_grant_whose_period_is_over(limits):
    limits.policies(
        "tiers.pro = {}\n"
        + policy(limits='{ rate = "10/month", overage = 9 }, { tier = "pro", rate = "99/year" }')
    )
    api.grant("api", "job", 2), api.hit("api", "job", 13), limits.advance(30 * DAY)
    api.assign_tier("job", "pro")
    assert billed(on=date(2030, 1, 7))[-1] == (10, 2, 13, 1)
    assert (api.hit("api", "job").remaining, billed()) == (98, [(99, 0, 1, 0)])


def test_included_is_that_of_the_last_admission(limits):
    limits.policies(PLANS)
    with api.acquire("api", "job", {"tokens": 150}):
        limits.advance(1), api.assign_tier("job", "pro"), spend("job", 700), limits.advance(1)
    assert billed() == [(900, 0, 850, 0)]
    api.assign_tier("job", None), api.grant("api", "job", 10, "tokens")
    api.record("api", "job", {"tokens": 1}, tier="pro"), api.grant("api", "job", 10, "tokens")
    assert billed() == [(900, 20, 851, 0)]
    limits.advance(31 * DAY)
    assert billed() == [(300, 0, 0, 0)]


def test_a_record_that_failed_can_be_made_again(limits, caplog):
    limits.policies(PLANS)
    with pytest.raises(ValueError, match="nothing was recorded"):
        api.record("api", "job", {"token": 50}, "event")
    with failing_on("quotause"), pytest.raises(OperationalError):
        api.record("api", "job", {"tokens": 50}, "event")
    assert api.record("api", "job", {"tokens": 50}, "event")
    assert (api.peek("api", "job").remaining, billed()) == (450, [(300, 0, 50, 0)])
