"""Units, statements and grants in the admin."""

import pytest

from ratelimit_app import api, models
from tests.harness.calls import command, policy
from tests.harness.forms import ADMIN, Tab
from tests.quick.test_units import PLAN, left

from .test_editing import edit


def test_the_form_saves_units_as_they_open_and_reads_them_back(limits, operator):
    limits.policies(PLAN + "costs = { search = { tokens = 5000, requests = 2 }, plain = 3 }")
    exported, tab = command("ratelimit_export"), edit(operator)
    assert (
        "9,000 tokens per month, starting afresh by the renewal date or the calendar, then up to 500 more"
        in tab.text
    )
    assert "successfully" in tab.press().text
    assert command("ratelimit_export") == exported


@pytest.mark.parametrize(
    "typed", ["1,200 Tokens, 2 requests", "tokens = 1200, requests: 2", "{ requests = 2, tokens = 1200 }"]
)
def test_a_cost_as_people_type_it(limits, operator, typed):
    limits.policies(PLAN)
    assert "nor amounts such as" in edit(operator).press(cost="many tokens").text
    edit(operator).press(cost=typed)
    api.hit("api", "job", 0), operator.get("/api/plain/")
    assert left(f"user:{operator.session['_auth_user_id']}") == {"requests": 3, "tokens": 1300}


def test_the_subject_page_has_statements_and_grants_once(limits, operator, client, member):
    limits.policies(PLAN)
    for tokens in (9400, 20):
        limits.advance(31 * 86_400)
        api.record("api", "org:7", {"tokens": tokens})
    asked = Tab(operator, "subject/grant/?subject=org:7&policy=api")
    assert "required" in asked.press("Grant", amount=50).text
    pages = [asked.press("Grant", amount=50, note="<b>sorry</b>") for _ in range(2)]
    (bill,) = pages[1].context["profiles"][0]["billing"]
    assert [(row.granted, row.used, row.overage) for row, _ in bill["statements"]] == [
        (50, 20, 0),
        (0, 9400, 400),
    ]
    assert "operator · &lt;b&gt;sorry" in pages[1].text
    models.Policy.objects.all().delete()
    assert "no quota" in asked.press("Grant", amount=1, note="late").text
    client.force_login(member("support", "view_subject", "reset_subject"))
    assert client.get(f"{ADMIN}subject/grant/?subject=org:7&policy=api").status_code == 403


def test_the_dashboard_and_the_preview_know_units(limits, operator):
    limits.policies(PLAN)
    for _ in range(4):
        with api.acquire("api", "job", {"tokens": 1000}) as permit:
            permit.set_cost({"tokens": 300})
    assert [
        Tab(operator, f"dailyusage/{query}").context["tiles"][3].value for query in ("", "?unit=tokens")
    ] == ["4", "1,200"]
    typed = {"name": "api", "mode": "enforce", "on_store_failure": "local", "cost": "1000 tokens"}
    typed |= {"limits-0-rate": "1400/m", "limits-0-unit": "tokens"}
    shown = operator.post(f"{ADMIN}policy/preview/?id={models.Policy.objects.get().pk}", typed).context
    assert (shown["before"]["requests"], shown["after"]["requests"], shown["suggestions"][0][0].for_99) == (
        0,
        2,
        1200,
    )


def test_among_many_quotas_the_subject_page_bills_those_in_use(
    limits, operator, django_assert_max_num_queries
):
    limits.policies("".join(policy("9/d", f"p{number}") for number in range(100)))
    api.hit("p7", "user:1")
    limits.advance(86_400)
    api.grant("p8", "user:1", 5)
    limits.flush_log()
    with django_assert_max_num_queries(60):
        (profile,) = operator.get(f"{ADMIN}subject/?subject=user:1").context["profiles"]
    assert [bill["policy"] for bill in profile["billing"]] == ["p7", "p8"]
