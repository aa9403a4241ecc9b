import re
from itertools import chain

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError
from django.db import OperationalError, connection

from ratelimit_app import api, models
from tests.harness.calls import command, passes, policy, report

ADMIN = "/admin/ratelimit_app/"


def form(*rates, **fields):
    rows = {
        f"limits-{index}-{name}": value
        for index, row in enumerate(rates)
        for name, value in (row if isinstance(row, dict) else {"rate": row}).items()
    }
    management = {"limits-TOTAL_FORMS": len(rates), "limits-INITIAL_FORMS": 0}
    return (
        {"name": "api", "mode": "enforce", "on_store_failure": "local", "paths": "/api/*"}
        | management
        | rows
        | fields
    )


def as_opened(page):
    """What a browser would post if Save were pressed at once."""
    formset = page.context["inline_admin_formsets"][0].formset
    forms = [page.context["adminform"].form, formset.management_form, *formset.forms]
    return {field.html_name: field.value() for field in chain(*forms) if field.value() is not None}


def test_a_policy_typed_loosely_is_enforced_and_read_back(limits, operator):
    typed = form(
        " 3 per Minute", paths=" /api/plain \r\n\r\n/api/a,*, /nowhere/*", views="plain, nothing", key="IP"
    )
    saved = operator.post(f"{ADMIN}policy/add/", typed, follow=True)
    assert passes(operator) == 3
    assert "3 in any minute" in saved.text
    assert re.findall(r"“(\S+)” matches no route", saved.text) == ["nothing", "/api/a,*", "/nowhere/*"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (form("5/fortnight"), "is not a rate"),
        (form(), "Add a limit with no tier"),
        (form("1/m", "2/min"), "contradict"),
        (form({"rate": "1/s", "algorithm": "leaky_bucket"}), "needs a burst"),
        (form("1/m", key="os.system"), "is not a key"),
        (form("1/m", paths="https://example.com/api"), "start with /"),
        (form("1/m", name="a{b}"), "without braces"),
        (form("1/m", by_address="lots"), "is not a rate"),
    ],
)
def test_the_form_shares_the_files_validation(limits, operator, typed, message):
    assert message in operator.post(f"{ADMIN}policy/add/", typed).text
    assert not models.Policy.objects.exists()


def test_an_inventable_key_can_be_paired_with_an_address_limit(limits, operator):
    operator.post(f"{ADMIN}policy/add/", form("9/m", key="header:X-Api-Key", by_address="4/m"))
    assert sum(passes(operator, count=1, HTTP_X_API_KEY=str(number)) for number in range(9)) == 4


def test_the_starter_saves_as_it_opens(limits, operator):
    assert "?starter=1" in operator.get(f"{ADMIN}policy/").text
    operator.post(f"{ADMIN}policy/add/", as_opened(operator.get(f"{ADMIN}policy/add/?starter=1")))
    assert operator.get("/free/")["X-RateLimit-Limit"] == "120"
    assert "X-RateLimit-Limit" not in operator.get("/admin/")
    unchanged = as_opened(operator.get(url := f"{ADMIN}policy/{models.Policy.objects.get().pk}/change/"))
    operator.post(url, unchanged)
    assert LogEntry.objects.latest("id").get_change_message() == "No fields changed."


def test_each_decorator_is_listed_and_can_be_overridden(limits, operator):
    declared = {row.name: row.limits for row in operator.get(f"{ADMIN}policy/").context["declared"]}
    assert (
        declared["tests.site.views.Reports.dispatch"]
        == declared["signup[post:username]"]
        == "2 in any minute"
    )
    opened = as_opened(operator.get(f"{ADMIN}policy/add/?name=signup[post:username]"))
    operator.post(f"{ADMIN}policy/add/", opened | {"limits-0-rate": "9/m"})
    assert passes(operator, "/signup/", method="post", data={"username": "sam"}) == 4


def test_the_table_shows_who_gets_what(limits, operator):
    limits.policies("[tiers.pro]\n" + policy(limits='{ rate = "2/m" }, { tier = "pro", rate = "unlimited" }'))
    page = operator.get(f"{ADMIN}policy/by-tier/")
    cells = next(cells for listed, _, cells in page.context["rows"] if listed.name == "api")
    markup = re.compile(r'<(\w+) class="breadcrumbs"')
    assert markup.findall(page.text) == markup.findall(operator.get(f"{ADMIN}policy/").text)
    assert dict(zip(page.context["tiers"], cells, strict=True)) == {
        "anonymous": (False, ["2 in any minute"]),
        "pro": (True, ["Unlimited"]),
        "": (False, ["2 in any minute"]),
    }


def test_one_tier_is_the_default(limits, operator):
    for name in ("free", "trial", "Anonymous"):
        operator.post(f"{ADMIN}tier/add/", {"name": name, "rank": 0, "is_default": "on"})
    assert dict(models.Tier.objects.values_list("name", "is_default")) == {"free": False, "trial": True}


def test_users_are_picked_by_name(limits, operator, member):
    limits.policies("[tiers.pro]\n" + policy(limits='{ rate = "2/m" }, { tier = "pro", rate = "7/m" }'))
    user, tier = member("Sam"), models.Tier.objects.get(name="pro").pk
    assert operator.post(f"{ADMIN}subject/suggest/", {"start": "Sa"}).json() == ["Sam"]
    assert (
        "goes by that name"
        in operator.post(f"{ADMIN}tierassignment/add/", {"subject": "Sma", "tier": tier}).text
    )
    assert "either a subject or a group" in operator.post(f"{ADMIN}tierassignment/add/", {"tier": tier}).text
    assert (
        ">Sam<"
        in operator.post(f"{ADMIN}tierassignment/add/", {"subject": " sam ", "tier": tier}, follow=True).text
    )
    assert api.peek("api", user).remaining == 7


def test_the_override_form_shows_the_resulting_limits(limits, operator):
    limits.policies(policy(limits='{ rate = "2/m" }, { rate = "9/d" }'))
    typed = {"subject": "192.0.2.1", "policy": models.Policy.objects.get().pk, "rate": "5/min"}
    (text,) = operator.post(f"{ADMIN}override/read-back/", typed).json().values()
    assert text == "9 per day, starting afresh by the calendar\n5 in any minute"
    assert operator.post(f"{ADMIN}override/add/", typed).status_code == 302
    assert "already has an override" in operator.post(f"{ADMIN}override/add/", typed).text
    assert passes(operator.__class__(), REMOTE_ADDR="192.0.2.1") == 5


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        (" 192.0.2.9/24", ["net:192.0.2.0/24"]),
        ("2001:DB8::1", ["net:2001:db8::/64"]),
        ("10.0.0.0/33", []),
        ("2001:db8::/999", []),
    ],
)
def test_networks_as_people_type_them(limits, operator, typed, saved):
    operator.post(f"{ADMIN}accessrule/add/", {"subject": typed, "action": "deny"})
    assert list(models.AccessRule.objects.values_list("subject", flat=True)) == saved


def test_an_api_key_is_looked_up_without_reaching_a_url(limits, operator):
    limits.policies(policy(key="header:X-Api-Key"))
    passes(operator, HTTP_X_API_KEY="hush")
    page = operator.post(f"{ADMIN}subject/", {"who": " hush "}, follow=True)
    (profile,) = page.context["profiles"]
    assert (profile["standings"][0].gauges[0].remaining, profile["refusals"][0][1].requests) == (0, 8)
    assert "hush" not in page.text + str(page.redirect_chain)


def test_status_and_reset_from_a_shell(settings, limits, client, member):
    settings.RATELIMIT = {"TIER_RESOLVER": "tests.site.hooks.plan"}
    limits.policies("[tiers.pro]\n" + policy(limits='{ rate = "2/m" }, { tier = "pro", rate = "4/m" }'))
    client.force_login(member())
    passes(client, HTTP_X_PLAN="pro")
    status = command("ratelimit_status", "sam")
    assert "Tier: pro (what the project's own code last gave" in status
    assert re.search(r"api +4 in any minute +4 +0 +2030-01-07 00:01:00", status)
    assert "Reset api" in command("ratelimit_reset", "sam")
    assert passes(client, HTTP_X_PLAN="pro") == 4
    with pytest.raises(CommandError, match="no policy 'nope'"):
        command("ratelimit_reset", "sam", "--policy", "nope")


@pytest.mark.parametrize(
    ("url", "names"),
    [
        ("https://example.com/api/search/?q=1", ["api", "search"]),
        ("de/login/", ["login"]),
        ("/api/drf/scoped/", ["api", "scoped"]),
        ("/reports/", ["tests.site.views.Reports.dispatch"]),
        ("/free/", []),
    ],
)
def test_which_policies_match_a_url(limits, operator, url, names):
    limits.policies(
        policy() + policy(name="login", where='views = ["login"]') + policy(name="scoped", where="")
    )
    matches = operator.post(f"{ADMIN}subject/", {"method": "GET", "url": url}).context["matches"]
    assert [matched.name for matched, *_ in matches] == names
    assert [line.split()[0] for line in command("ratelimit_status", "--url", url).splitlines()[1:]] == names


PAGES = "policy/ policy/add/ policy/by-tier/ tier/ tierassignment/ override/ accessrule/ subject/ simulation/"
PAGES += " dailyusage/ dailyusage/csv/ requestlog/ recentusage/ revision/"
ACTIONS = (
    "subject/reset/ subject/block/ subject/suggest/ policy/preview/ policy/read-back/ override/read-back/"
    " subject/forget/ policy/end-trial/"
)


@pytest.mark.parametrize("page", PAGES.split() + ACTIONS.split())
def test_every_page_checks_permissions(limits, client, member, page):
    limits.policies(policy())
    send, data = (
        (client.get, {}) if page in PAGES.split() else (client.post, {"subject": "user:1", "policy": "api"})
    )
    assert "/admin/login/" in send(ADMIN + page, data)["Location"]
    client.force_login(member("clerk", "view_group"))
    assert send(ADMIN + page, data).status_code == 403
    client.force_login(member("boss", is_staff=True, is_superuser=True))
    assert send(ADMIN + page, data, follow=True).status_code == 200


def test_viewers_can_read_but_not_act(limits, client, member):
    limits.policies(policy())
    override = models.Override.objects.create(
        subject="user:1", policy=models.Policy.objects.get(), rate="1/s"
    )
    client.force_login(member("viewer", "view_subject", "view_policy", "view_override"))
    assert "2 in any minute" in client.get(f"{ADMIN}policy/{override.policy_id}/change/").text
    assert "1 in any second" in client.get(f"{ADMIN}override/{override.pk}/change/").text
    assert 'value="Reset"' not in client.get(f"{ADMIN}subject/?subject=user:1").text
    assert [
        client.post(f"{ADMIN}subject/{action}/", {"subject": "user:1"}).status_code
        for action in ("reset", "block", "forget")
    ] == [403] * 3


def test_not_even_a_superuser_edits_the_log(limits, operator):
    limits.policies(policy())
    passes(operator)
    limits.flush_log()
    row = f"{ADMIN}requestlog/{models.RequestLog.objects.first().pk}"
    assert operator.get(f"{row}/change/").status_code == 200
    assert [operator.post(f"{row}/{action}/").status_code for action in ("change", "delete")] == [403, 403]


def test_a_preview_compares_limits_and_touches_nothing(limits, operator):
    limits.policies(policy("150/h"))
    for number in range(1, 201):
        for _ in range(number):
            api.hit("api", f"job:{number}")
    url = f"{ADMIN}policy/preview/?id={models.Policy.objects.get().pk}"
    shown = operator.post(url, form("190/h")).context
    assert shown["before"] == {"requests": sum(range(51)), "subjects": 50}
    assert shown["after"] == {"requests": sum(range(11)), "subjects": 10}
    assert (shown["suggestions"][0][0].for_99, shown["suggestions"][0][0].for_999) == (198, 200)
    assert (models.Limit.objects.get().rate, api.peek("api", "job:10").remaining) == ("150/h", 140)
    assert "is not a rate" in operator.post(url, form("many")).text


def test_a_policy_links_to_the_simulator(limits, operator):
    limits.policies(policy(limits='{ rate = "5/s", algorithm = "token_bucket", burst = 20 }'))
    ((_, url),) = operator.get(f"{ADMIN}policy/{models.Policy.objects.get().pk}/change/").context[
        "simulations"
    ]
    assert operator.get(url).context["cards"][3]["share"] == "100%"
    assert "too large" in operator.get(f"{ADMIN}simulation/?rate=99999/s").text


def test_an_api_key_with_a_colon_is_blocked_by_its_digest(limits, operator):
    limits.policies(policy(key="header:X-Api-Key"))
    passes(operator, count=1, HTTP_X_API_KEY="id:hush")
    assert "hush" not in operator.post(f"{ADMIN}subject/", {"who": "id:hush"})["Location"]
    operator.post(f"{ADMIN}accessrule/add/", {"subject": "id:hush", "action": "deny"})
    assert operator.get("/api/plain/", HTTP_X_API_KEY="id:hush").status_code == 403


def test_a_malformed_policy_is_explained_and_harms_no_other(limits, operator, caplog):
    limits.policies(policy())
    broken = models.Policy.objects.create(name="broken", paths=5)
    assert passes(operator) == 2
    assert "Invalid" in operator.get(f"{ADMIN}policy/").text
    assert "5 is not a list" in operator.get(f"{ADMIN}policy/{broken.pk}/change/").text
    with pytest.raises(CommandError, match=r"broken\.paths"):
        command("ratelimit_export")
    assert "'broken' is invalid" in caplog.text


def test_an_override_that_could_never_apply_is_refused(limits, operator):
    limits.policies(policy(key="ip"))
    typed = {"subject": "operator", "policy": models.Policy.objects.get().pk, "rate": "9/m"}
    assert "counts by ip" in operator.post(f"{ADMIN}override/add/", typed).text


def test_a_preview_uses_settled_costs_and_leaves_out_the_exempt(limits, operator):
    limits.policies(policy("9999/d", key="ip"))
    models.AccessRule.objects.create(subject="net:192.0.2.1/32", action="allow")
    for address in ("192.0.2.1", "192.0.2.2"):
        passes(operator, "/api/plain/?cost=500", REMOTE_ADDR=address)
    shown = operator.post(
        f"{ADMIN}policy/preview/?id={models.Policy.objects.get().pk}", form("1000/d")
    ).context
    assert (shown["after"], shown["suggestions"][0][0].for_99) == ({"requests": 8, "subjects": 1}, 5000)


def test_policies_and_counters_can_be_managed_without_the_log_database(limits, operator):
    def without_logs(run, sql, *arguments):
        if re.search("requestlog|notice", sql):
            raise OperationalError("down")
        return run(sql, *arguments)

    limits.policies(policy())
    with connection.execute_wrapper(without_logs):
        assert "cannot be read" in operator.get(f"{ADMIN}policy/").text
        assert "2 in any minute" in operator.post(f"{ADMIN}subject/", {"who": "192.0.2.1"}, follow=True).text


@pytest.mark.parametrize("who", ["sam", "192.0.2.1"])
def test_a_login_lock_out_is_found_and_lifted_by_either_half(limits, client, member, who):
    limits.policies(policy(key=["ip", "post:username"]))
    member()
    login = {"method": "post", "data": {"username": "sam"}, "REMOTE_ADDR": "192.0.2.1"}
    assert passes(client, **login) == 2
    assert re.search(r"api +2 in any minute +2 +0", command("ratelimit_status", who))
    command("ratelimit_reset", who, "--policy", "api")
    assert passes(client, **login) == 2


def test_a_mistyped_name_is_not_shown_as_a_customer(limits):
    limits.policies(policy(key="post:username"))
    with pytest.raises(CommandError, match="goes by that name"):
        command("ratelimit_status", "nobody")
    limits.policies(policy(key="header:X-Api-Key"))
    assert "No user has that name" in command("ratelimit_status", "nobody")


def test_edited_limits_can_be_saved_as_a_shadow_copy(limits, operator):
    limits.policies(policy("5/m", count=["2xx"]))
    opened = as_opened(operator.get(url := f"{ADMIN}policy/{models.Policy.objects.get().pk}/change/"))
    operator.post(
        url, opened | {"name": "trial", "mode": "shadow", "limits-0-rate": "2/m", "_saveasnew": "1"}
    )
    assert passes(operator) == 5
    assert report() == {"api": (5, 5, 5), "trial": (5, 0, 2)}


def test_a_taken_name_is_a_message_beside_the_field(limits, operator):
    limits.policies("[tiers.pro]\n" + policy())
    url = f"{ADMIN}policy/{models.Policy.objects.get().pk}/change/"
    pages = [
        operator.post(f"{ADMIN}policy/add/", form("7/m", name=" api ")),
        operator.post(url, as_opened(operator.get(url)) | {"_saveasnew": "1"}),
        operator.post(f"{ADMIN}tier/add/", {"name": "pro", "rank": 3}),
    ]
    for page in pages:
        assert "already exists" in page.context["adminform"].form.errors["name"][0]
    assert 'value="7/m"' in pages[0].text
