"""Limits tried in shadow."""

import pytest

from ratelimit_app import api, models
from tests.harness.calls import passes, policy, report
from tests.harness.forms import Tab

from .test_editing import TIERED, edit, rates

TRY = "Try in shadow"


def figures(tab):
    return {row["subject"]: row["would_refuse"] for row in tab.context["trial"]["subjects"]}


@pytest.mark.parametrize("tried", [2, 8])
def test_a_trial_refuses_nothing_and_foretells_what_adopting_refuses(limits, operator, caller, tried):
    limits.policies(policy("5/m", key="ip"))
    models.Override.objects.create(subject="ip:192.0.2.2", policy=models.Policy.objects.get(), rate="9/m")
    models.AccessRule.objects.create(subject="net:192.0.2.3/32", action="allow")

    def traffic():
        headers = [{"headers": {"X-Forwarded-For": f"192.0.2.{number}"}} for number in (1, 2, 3)]
        return [10 - passes(caller, **header) for header in headers]

    tab = edit(operator)
    for _ in range(2):
        tab.press(TRY, limits__0__rate=f"{tried}/m")
    assert (traffic(), rates()) == ([5, 1, 0], ["5/m"])
    page = edit(operator)
    assert figures(page) == {"ip:192.0.2.1": 10 - tried, "ip:192.0.2.2": 1}
    assert report() == {"api": (24, 6, 24)}
    assert "now in force" in page.press("Adopt").text
    assert "has ended" in page.press("Adopt").text
    assert api.peek("api", "ip:192.0.2.1").readings[0].used == 5
    limits.advance(61)
    assert traffic() == [10 - tried, 1, 0]


@pytest.fixture(autouse=True)
def behind_a_proxy(settings):
    settings.RATELIMIT = {"TRUSTED_PROXIES": 1}


def test_a_trial_of_a_quota_starts_from_the_usage_so_far(limits, operator):
    limits.policies(policy("100/month"))
    api.hit("api", "heavy", 60), api.hit("api", "light", 45)
    edit(operator).press(TRY, limits__0__rate="50/month")
    assert all(api.hit("api", subject).allowed for subject in ("heavy", "light") * 8)
    assert figures(edit(operator)) == {"heavy": 8, "light": 3}


def test_a_new_period_keeps_what_it_counted_on_trial(limits, operator):
    limits.policies(policy("9/m"))
    edit(operator).press(TRY, limits__0__rate="20/h")
    api.hit("api", "job", 4)
    edit(operator).press("Adopt")
    assert api.peek("api", "job").remaining == 16


def test_a_trial_sees_tiers_that_the_policy_had_no_need_of(limits, operator):
    limits.policies(TIERED + policy("9/m", key="ip"))
    free = models.Tier.objects.get(name="free").pk
    edit(operator).press(TRY, limits__1__tier=free, limits__1__rate="3/m")
    assert passes(operator, count=5) == 5
    assert figures(edit(operator)) == {"ip:127.0.0.1": 2}


def test_a_limit_in_code_can_be_tried_and_discarded_or_adopted(limits, operator, client):
    for ending, saved in (("Discard", []), ("Adopt", ["1/m"])):
        limits.advance(61)
        Tab(operator, "policy/add/?name=search").press(TRY, limits__0__rate="1/m")
        assert passes(client, "/api/search/", 4) == 3
        page = Tab(operator, "policy/add/?name=search")
        assert (page.context["trial"]["refused"], rates("search")) == (3, [])
        page.press(ending)
        assert (rates("search"), models.Trial.objects.count()) == (saved, 0)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({}, "Type the limits to try"),
        ({"limits__0__rate": "1/m", "cost": 2}, "only the limits"),
        ({"limits__0__rate": "x"}, "not a rate"),
    ],
)
def test_what_cannot_be_tried_is_said_and_not_saved(limits, operator, typed, said):
    limits.policies(policy())
    assert said in edit(operator).press(TRY, **typed).text
    assert (rates(), models.Trial.objects.count(), models.Policy.objects.get().cost) == (["2/m"], 0, None)


def test_a_trial_follows_a_rename_and_goes_with_its_policy(limits, operator):
    limits.policies(policy("9/m"))
    stale = edit(operator).press(TRY, limits__0__rate="1/m")
    passes(operator, count=3)
    edit(operator).press(name="v2")
    assert edit(operator, "v2").context["trial"]["refused"] == 2
    models.Policy.objects.get().delete()
    assert "has ended" in stale.press("Adopt").text
    assert not models.Policy.objects.exists()


def test_adopting_never_undoes_an_edit_made_during_the_trial(limits, operator):
    limits.policies(policy("5/m"))
    edit(operator).press(TRY, limits__0__rate="8/m")
    edit(operator).press(limits__1__rate="99/d")
    assert "edited during the trial" in edit(operator).press("Adopt").text
    assert rates() == ["5/m", "99/d"]
