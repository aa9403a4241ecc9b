"""Safe edits, and their history. test_databases.py runs these on PostgreSQL and MariaDB too."""

import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command

from ratelimit_app import api, models
from ratelimit_app.decorators import ratelimit
from tests.harness.calls import command, passes, policy, report
from tests.harness.desk import START
from tests.harness.forms import ADMIN, Tab
from tests.site.views import plain

TIERED = "tiers.free.default = true\ntiers.pro = {}\n"
SURE = "Yes, I\N{RIGHT SINGLE QUOTATION MARK}m sure"
CONFLICT, WAITING = "changed after you opened it", "Nothing is saved yet"


def edit(client, name="api"):
    return Tab(client, f"policy/{models.Policy.objects.get(name=name).pk}/change/")


def rates(name="api"):
    return list(models.Limit.objects.filter(policy__name=name).values_list("rate", flat=True))


@pytest.fixture(params=["policy", "tier", "tierassignment", "override", "accessrule"])
def each_form(request, limits):
    """A model, what adds one, and two edits of different fields."""
    limits.policies(TIERED + policy(key="ip"))
    free, pro = (models.Tier.objects.get(name=name).pk for name in ("free", "pro"))
    later = {"until_0": "2031-01-01"}
    return request.param, *{
        "policy": (
            {"name": "new", "paths": "/free/", "limits__0__rate": "5/m"},
            {"limits__0__rate": "6/m"},
            {"cost": 2},
        ),
        "tier": ({"name": "gold"}, {"rank": 5}, {"name": "platinum"}),
        "tierassignment": ({"subject": "192.0.2.1", "tier": free}, {"tier": pro}, later),
        "override": (
            {"subject": "192.0.2.1", "policy": models.Policy.objects.get().pk, "rate": "5/m"},
            {"rate": "6/m"},
            later,
        ),
        "accessrule": ({"subject": "192.0.2.1"}, {"note": "first"}, later),
    }[request.param]


def test_every_form_twice_from_stale_tabs_and_after_a_deletion(operator, each_form):
    kind, new, first_edit, second_edit = each_form
    model = getattr(models, next(name for name in models.__all__ if name.lower() == kind))
    adding, count = Tab(operator, f"{kind}/add/"), model.objects.count()
    assert "successfully" in adding.press(**new).text
    assert "already" in adding.press(**new).text
    key = model.objects.exclude(**({"name": "anonymous"} if kind == "tier" else {"pk": 0})).latest("pk").pk
    assert model.objects.count() == count + 1

    def stored():
        return list(model.objects.filter(pk=key).values()), list(models.Limit.objects.values_list("rate"))

    before = stored()
    first, second = (Tab(operator, f"{kind}/{key}/change/") for _ in range(2))
    assert all("successfully" in first.press(**first_edit).text for _ in range(2))
    after = stored()
    refused = second.press(**second_edit)
    assert CONFLICT in refused.text
    assert CONFLICT in refused.press().text
    assert stored() == after != before
    assert "successfully" in Tab(operator, f"{kind}/{key}/change/").press(**second_edit).text

    deleting = Tab(operator, f"{kind}/{key}/delete/")
    assert "successfully" in deleting.press(SURE).text
    for late in (deleting.press(SURE), first.press(**first_edit)):
        assert "Perhaps it was deleted" in late.text
    assert model.objects.count() == count


def test_a_new_row_saved_twice_is_one_row(limits, operator):
    limits.policies(policy())
    tab = edit(operator)
    for opened in ({}, {}, {"_opened": None}):
        tab.press(limits__TOTAL_FORMS=2, limits__1__rate="9/h", **opened)
    assert rates() == ["2/m", "9/h"]
    edit(operator).press(limits__0__DELETE="on")
    assert rates() == ["9/h"]


def test_an_import_under_an_open_form_is_named(limits, operator):
    limits.policies(policy())
    tab = edit(operator)
    limits.policies(policy("7/m"))
    assert "limits: 2/m → 7/m" in tab.press(cost=2).text


@pytest.mark.parametrize("rows", [[{"rate": "9/m"}], [{"rate": "lots"}], [{"rate": "unlimited"}]])
def test_a_stored_policy_that_is_invalid_limits_strictly(limits, operator, caplog, rows):
    limits.policies(policy(exclude=["/api/health"]))
    saved = models.Policy.objects.get()
    models.Policy.objects.update(paths=["/api/*", "no slash"], exclude=["?"], mode="enforc", cost=None)
    for row in rows:
        models.Limit.objects.create(policy=saved, **row)
    assert passes(operator) == 2
    assert "is enforced strictly" in operator.get(f"{ADMIN}policy/").text


def test_a_rename_keeps_counters_reports_and_previews(limits, operator):
    limits.policies(TIERED + policy("9/month"))
    assert passes(operator, count=4) == 4
    for name in ("api", "v2"):
        assert "successfully" in edit(operator, name).press(name={"api": "v2", "v2": "v3"}[name]).text
    Tab(operator, f"tier/{models.Tier.objects.get(name='free').pk}/change/").press(name="basic")
    assert passes(operator) == 5
    assert (report(), report("tier")) == ({"v3": (9, 5, 9)}, {"basic": (9, 5, 9)})
    assert report("tier", "--policy", "V3") == {"basic": (9, 5, 9)}
    key = models.Policy.objects.get().pk
    typed = {"name": "v3", "mode": "enforce", "on_store_failure": "local", "limits-0-rate": "3/month"}
    assert operator.post(f"{ADMIN}policy/preview/?id={key}", typed).context["requests"] == 14

    limits.policies(TIERED + policy("9/month", "v3") + policy("2/month", "api", 'paths = ["/free/"]'))
    assert passes(operator, "/free/") == 2  # The old name starts afresh.
    assert report() == {"v3": (9, 5, 9), "api": (2, 8, 2)}


@pytest.mark.parametrize(
    ("name", "typed", "said"),
    [
        ("api", {"limits__0__rate": "2/h"}, "starts from zero under “2 in any hour”"),
        ("api", {"limits__0__algorithm": "fixed_window"}, "starts from zero"),
        ("api", {"key": "ip"}, "count by another key"),
        ("api", {"mode": "off"}, "“api-by-address” will go on refusing"),
        ("named", {"name": "other"}, "will be unlimited"),
        ("named", {"mode": "off"}, "will be unlimited"),
        ("scoped", {"name": "other"}, "will be unlimited"),
        ("search", {"name": "other"}, "go back to the limits in their decorators"),
        ("job", {"name": "other"}, "api.hit will fail"),
    ],
)
def test_a_surprise_is_said_before_it_is_saved(limits, operator, name, typed, said):
    in_code = "".join(policy(name=name, where="") for name in ("named", "scoped", "search", "job"))
    limits.policies(policy() + policy(name="api-by-address", key="ip") + in_code)
    exported = command("ratelimit_export")
    asked = edit(operator, name).press(**typed)
    assert (said in asked.text, WAITING in asked.text, "errornote" in asked.text) == (True, True, False)
    assert command("ratelimit_export") == exported
    assert "successfully" in asked.press().text
    assert command("ratelimit_export") != exported


def test_a_deletion_says_what_it_leaves(limits, operator):
    limits.policies(
        TIERED + policy(name="named", where="", limits='{ rate = "1/m" }, { tier = "pro", rate = "2/m" }')
    )
    named = models.Policy.objects.get().pk
    free, pro = (models.Tier.objects.get(name=name).pk for name in ("free", "pro"))
    assert "will be unlimited" in Tab(operator, f"policy/{named}/delete/").text
    selected = {"action": "delete_selected", "_selected_action": named}
    assert "will be unlimited" in operator.post(f"{ADMIN}policy/", selected).text
    assert "With no default tier" in Tab(operator, f"tier/{free}/delete/").text
    assert "With no default tier" in Tab(operator, f"tier/{free}/change/").press(is_default=None).text
    assert "named: 2/m" in Tab(operator, f"tier/{pro}/delete/").text


@pytest.mark.parametrize("paths", ["/api/*,/free/", "/api/* /free/", "/api/*; /free/"])
def test_paths_on_one_line_are_read_as_meant(limits, operator, paths):
    Tab(operator, "policy/add/").press(name="api", paths=paths, limits__0__rate="1/m")
    assert models.Policy.objects.get().paths == ["/api/*", "/free/"]


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"exclude": "/api/helth"}, "“/api/helth” matches no route"),
        ({"paths": ""}, "no view names it"),
        ({"cost": 3}, "A cost of 3 can never pass the limit 2/m"),
        ({"limits__0__rate": "", "limits__0__algorithm": "concurrency"}, "needs “In flight”"),
    ],
)
def test_what_would_do_nothing_is_said(limits, operator, typed, said):
    limits.policies(policy())
    assert said in edit(operator).press(**typed).text


def test_save_as_new_copies_overrides_if_asked(limits, operator):
    limits.policies(policy())
    models.Override.objects.create(subject="job", policy=models.Policy.objects.get(), rate="9/m")
    taken = edit(operator).press("Save as new")
    assert "already exists" in taken.text
    taken.press("Save as new", name="copy")
    edit(operator).press("Save as new", name="bare", _copy_overrides=None)
    assert [api.peek(name, "job").remaining for name in ("api", "copy", "bare")] == [9, 9, 2]


def test_views_that_share_a_group_are_overridden_one_at_a_time(limits, operator, own_declarations, rf):

    slow, quick = (ratelimit("shared", key="ip", rate=rate)(plain) for rate in ("2/m", "6/m"))
    ratelimit("chosen", key="ip", rate=lambda group, request: "1/m", penalty="5m")(plain)
    listed = {row.name: row.limits for row in operator.get(f"{ADMIN}policy/").context["declared"]}
    assert (listed["shared[2/m]"], listed["shared[6/m]"]) == ("2 in any minute", "6 in any minute")
    slow(rf.get("/"))
    Tab(operator, "policy/add/?name=shared[2/m]").press(limits__0__rate="3/m")
    assert [view(rf.get("/"))["X-RateLimit-Remaining"] for view in (slow, quick)] == ["1", "3"]
    assert "replaces them all" in Tab(operator, "policy/add/?name=shared").press().text
    Tab(operator, "policy/add/?name=chosen").press(limits__0__rate="4/m")
    assert models.Policy.objects.get(name="chosen").penalty == "5m"


def test_an_end_is_in_the_future_and_an_ended_row_gives_way(limits, operator, member):
    limits.policies(TIERED + policy())
    pro, user = models.Tier.objects.get(name="pro"), member("sam")
    adding = Tab(operator, "tierassignment/add/")
    assert "in the past" in adding.press(subject="sam", tier=pro.pk, until_0="2030-01-06").text
    assert "“sam → pro”" in re.sub(
        "<.*?>", "", adding.press(subject="sam", tier=pro.pk, until_0="2030-01-07").text
    )
    assert models.TierAssignment.objects.get().until == START + timedelta(days=1, seconds=-1)
    limits.advance(86_400)
    assert ">ended<" in Tab(operator, "tierassignment/").text
    assert "successfully" in adding.press(subject="user:sam", tier=pro.pk).text
    assert list(models.TierAssignment.objects.values_list("subject", "until")) == [(f"user:{user.pk}", None)]


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("samuell", "Did you mean Samuel?"),
        ("user:samuell", "Did you mean Samuel?"),
        ("user:0b1e6d1e-0000-4000-8000-000000000000", "goes by that name"),
        ("usr:5", "Did you mean user:"),
        ("2001:db8:::1", "not an address"),
        ("192.0.2.300", "not an address"),
        ("ip:192.0.2", "not an address"),
    ],
)
def test_an_unknown_subject_is_an_error_everywhere(limits, operator, member, typed, said):
    limits.policies(TIERED + policy())
    member("Samuel")
    pages = [
        Tab(operator, "accessrule/add/").press(subject=typed),
        Tab(operator, "subject/").press("Look up", who=typed),
        Tab(operator, f"dailyusage/?subject={typed}"),
        Tab(operator, f"requestlog/?q={typed}"),
    ]
    assert [said in page.text for page in pages] == [True] * 4
    for arguments in (["status"], ["reset"], ["forget"], ["report", "--subject"]):
        with pytest.raises(CommandError, match=re.escape(said)):
            command(f"ratelimit_{arguments[0]}", *arguments[1:], typed)


def test_entries_say_what_they_cover_and_never_shut_their_author_out(limits, operator):
    adding = Tab(operator, "accessrule/add/")
    assert "from 10.1.0.0 to 10.1.255.255" in adding.press(subject="10.1.2.3/16").text
    assert "Your own address" in adding.press(subject="127.0.0.0/8").text
    assert "That is you" in adding.press(subject="operator").text
    assert "only if your code passes" in adding.press(subject="job:1").text


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("tierassignment", "AMUE"),
        ("tierassignment", "custom"),
        ("accessrule", "10.1.2.3"),
        ("accessrule", "ORG:"),
        ("policy", "AP"),
    ],
)
def test_searches(limits, operator, member, page, text):
    limits.policies(TIERED + policy() + policy(name="other"))
    api.assign_tier(member("Samuel"), "pro")
    models.TierAssignment.objects.create(
        group=Group.objects.create(name="Customers"), tier=models.Tier.objects.get(name="pro")
    )
    for subject in ("net:10.1.0.0/16", "net:10.2.0.0/16", "org:7"):
        models.AccessRule.objects.create(subject=subject)
    assert operator.get(f"{ADMIN}{page}/", {"q": text}).context["cl"].result_count == 1


def changes():
    return list(models.Revision.objects.order_by("id").values_list("name", "source", "who"))


def test_every_source_leaves_history(limits, operator, tmp_path, django_capture_on_commit_callbacks):
    (file := tmp_path / "p.toml").write_text(TIERED + policy())
    command("ratelimit_import", file)
    edit(operator).press(limits__0__rate="3/m")
    with django_capture_on_commit_callbacks(execute=True):
        models.Limit.objects.create(policy=models.Policy.objects.get(), rate="9/d")
    models.Tier.objects.filter(name="pro").update(rank=4)
    edit(operator).press()
    assert [change[:2] for change in changes()] == [
        *[(name, "import") for name in ("free", "pro", "api")],
        *[("api", "admin"), ("api", "code"), ("pro", "code")],
    ]
    page = Tab(operator, f"policy/{models.Policy.objects.get().pk}/history/")
    assert ("<del>2/m</del> → <ins>3/m</ins>" in page.text, "operator" in page.text, "rank" in page.text) == (
        True,
        True,
        False,
    )


def revert(client, revision):
    return Tab(client, f"revision/{revision.pk}/revert/")


def test_a_revert_undoes_one_change_and_leaves_later_ones(limits, operator, client, member):
    limits.policies(policy())
    edit(operator).press(limits__0__rate="3/m")
    first = models.Revision.objects.latest("id")
    edit(operator).press(cost=2)
    tab = revert(operator, first)
    assert "was reverted" in tab.press("Revert").text
    assert "undone already" in tab.press("Revert").text
    assert (rates(), models.Policy.objects.get().cost, changes()[-1]) == (
        ["2/m"],
        2,
        ("api", "revert", "operator"),
    )
    edit(operator).press(limits__0__rate="4/m")
    assert "changed again since" in tab.press("Revert").text

    api.hit("api", "job", 3)
    Tab(operator, f"policy/{models.Policy.objects.get().pk}/delete/").press(SURE)
    assert "deleted since" in tab.press("Revert").text
    tab = revert(operator, deletion := models.Revision.objects.latest("id"))
    tab.press("Revert")
    assert "undone already" in tab.press("Revert").text
    assert "changed again since" in revert(operator, first).text  # It has its history back.
    assert api.peek("api", "job").remaining == 1

    client.force_login(member("viewer", "view_policy"))
    assert "Revert" not in Tab(client, "revision/").text
    assert client.post(f"{ADMIN}revision/{deletion.pk}/revert/").status_code == 403


def test_an_import_prints_values_and_a_check_reports_drift(limits, tmp_path, capsys):
    limits.policies(policy() + policy(name="extra"))
    (file := tmp_path / "p.toml").write_text(policy("5/m"))
    count = models.Revision.objects.count()
    with pytest.raises(CommandError, match="differ") as error:
        call_command("ratelimit_import", file, "--check")
    changed = "updated policy api: limits\n  limits: 2/m -> 5/m\n"
    assert capsys.readouterr().out == f"{changed}only in the database: policy extra\n"
    assert (error.value.returncode, rates(), models.Revision.objects.count()) == (1, ["2/m"], count)
    assert command("ratelimit_import", file, "--prune") == f"{changed}deleted policy extra\n"
    assert command("ratelimit_import", file, "--check") == "No changes.\n"


def test_a_restored_policy_never_shares_counters_with_one_that_took_its_name(limits, operator):
    limits.policies(policy())
    edit(operator).press(name="v2")
    Tab(operator, f"policy/{models.Policy.objects.get().pk}/delete/").press(SURE)
    deletion = models.Revision.objects.latest("id")
    limits.policies(policy())
    api.hit("api", "job", 2)
    revert(operator, deletion).press("Revert")
    assert api.hit("v2", "job").allowed


def test_reverting_a_tiers_groups_needs_them_and_the_right_to_assign(limits, operator, client, member):
    limits.policies('tiers.pro.groups = ["Paying"]')
    Group.objects.update(name="Customers")
    limits.policies('tiers.pro.groups = ["Customers"]')
    renaming = models.Revision.objects.latest("id")
    assert "renamed or deleted: Paying" in revert(operator, renaming).text
    client.force_login(member("editor", "change_tier"))
    assert client.get(f"{ADMIN}revision/{renaming.pk}/revert/").status_code == 403


def test_a_twin_is_named_after_a_rename_and_so_is_a_name_from_code(limits, operator):
    limits.policies(policy() + policy(name="api-by-address", key="ip"))
    edit(operator).press(name="v2")
    assert "will go on refusing" in edit(operator, "v2").press(mode="off").text
    assert "will replace those limits" in edit(operator, "v2").press(name="search").text


def test_an_invalid_policy_keeps_its_valid_costs_and_newer_limits(limits, client, caplog):
    limits.policies(policy())
    models.Policy.objects.update(costs={"plain": 2, "x": -1})
    models.Limit.objects.update(rate="8/m")
    models.Limit.objects.create(policy=models.Policy.objects.get(), rate="junk")
    assert passes(client) == 4


def test_far_dates_and_odd_links_are_answered(limits, operator, settings):
    settings.TIME_ZONE = "America/Chicago"
    for day in ("9999-12-31", "0001-01-01"):
        assert "leave it empty" in Tab(operator, "accessrule/add/").press(subject="org:7", until_0=day).text
    for page in ("subject/block/?subject=net:", f"requestlog/?outcome__in={'9' * 30}"):
        assert operator.get(ADMIN + page).status_code == 400
