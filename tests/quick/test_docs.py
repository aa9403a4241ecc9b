"""Every example in the docs runs."""

import json
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest
from celery import current_app
from django.core.checks import run_checks
from django.urls import path

from ratelimit_app import api, conf, models, signals
from tests.harness.calls import command, passes, policy, report, statuses
from tests.harness.docs import examples
from tests.harness.live import ROOT

from .test_simulation import line

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These make an app of their own, and are followed on real servers, in tests/servers and tests/browser.
ON_SERVERS = ("count-by-organisation", "count-oauth-clients", "limit-websockets", "limit-graphql")
# These go on from another page's policy.
POLICIES_FROM = {"invoice-for-usage": "how-to/sell-a-quota.md"}


def other_policies(name):
    return examples(POLICIES_FROM.get(name, "reference/policies.md"), "toml")[:1]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


@pytest.fixture
def follow(settings, limits, monkeypatch, own_declarations):
    """Does what a page or a section says: its Python, then its settings, then its policies."""
    current_app.tasks.pop("shop.limits.send_sms", None)
    monkeypatch.setattr(signals.quota_nearly_used, "receivers", [])

    def run(page, heading=None):
        module = ModuleType("shop.limits")
        monkeypatch.setitem(sys.modules, "shop", ModuleType("shop"))
        monkeypatch.setitem(sys.modules, "shop.limits", module)
        vars(module).update(INSTALLED_APPS=[], MIDDLEWARE=[], urlpatterns=[])
        name = Path(page).stem
        for code in [] if name in ON_SERVERS else examples(page, "python", heading):
            exec(code, vars(module))
            if "RATELIMIT" in vars(module):
                settings.RATELIMIT = vars(module).pop("RATELIMIT")
        if name == "count-by-organisation":
            settings.RATELIMIT = {"KEYS": {"org": "tests.site.hooks.tenant"}}
        for toml in examples(page, "toml", heading) or other_policies(name):
            limits.policies(toml)
        return module

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_and_links_of(page, follow, member, tmp_path, monkeypatch, request, client):
    member("sam")
    module = follow(page)
    assert not [problem for problem in run_checks(tags=["ratelimit"]) if problem.is_serious()]
    for name, test in vars(module).items():
        if name.startswith("test_"):
            test(request.getfixturevalue("ratelimits"), client, None)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "policies.toml").write_text((examples(page, "toml") or other_policies(page.stem))[-1])
    (tmp_path / "access.log").write_text(line())
    for arguments in re.findall(r"(?m)^python manage.py (ratelimit_[^>#\n]*)", "".join(examples(page, "sh"))):
        assert command(*shlex.split(arguments))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked)
    for source in re.findall(
        r"`((?:core|stores|http|policies|usage|runtime|callers|lookup)/\w+\.\w+)`", page.read_text()
    ):
        assert (ROOT / "ratelimit_app" / source).exists()


def test_the_reference_is_complete():
    reference = (ROOT / "docs/reference/settings.md").read_text()
    codes = re.findall(r"\b[EW]0\d\d\b", (ROOT / "ratelimit_app/checks.py").read_text())
    assert [name for name in [*conf.NAMES, *codes] if f"`{name}`" not in reference] == []
    commands = [file.stem for file in (ROOT / "ratelimit_app/management/commands").glob("rate*.py")]
    assert [name for name in commands if name not in (ROOT / "docs/reference/commands.md").read_text()] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_internals_name_every_thread():
    source = "".join(file.read_text() for file in (ROOT / "ratelimit_app").rglob("*.py"))
    threads = re.findall(r'Periodic\("([\w-]+)"', source)
    assert threads
    assert [name for name in threads if f"| `{name}` |" not in (ROOT / "docs/internals.md").read_text()] == []


def attempts(client, count, password, address, username="sam"):
    return statuses(
        client,
        "/login/",
        count,
        "post",
        data={"username": username, "password": password},
        REMOTE_ADDR=address,
    )


def test_the_login_recipe(follow, client, member):
    follow("how-to/protect-a-login.md", "The policies")
    member("sam")
    assert attempts(client, 7, "guess", "192.0.2.66") == [200] * 5 + [429] * 2
    assert attempts(client, 7, "right", "192.0.2.1") == [302] * 7
    spray = [attempts(client, 1, "guess", "192.0.2.66", f"user{number}")[0] for number in range(30)]
    assert spray.count(200) == 25


def test_a_username_alone_lets_a_stranger_lock_out_its_owner(follow, client, member):
    follow("how-to/protect-a-login.md", "Why not the username alone")
    member("sam")
    attempts(client, 5, "guess", "192.0.2.66")
    assert attempts(client, 1, "right", "192.0.2.1") == [429]


def test_the_plans_recipe(follow, limits, client, member):
    shop = follow("how-to/give-plans-their-limits.md", "Plans with a monthly quota")
    client.force_login(user := member())
    assert passes(client, "/api/plain/?status=500", 3, status=500) == 3
    assert passes(client, "/api/plain/?cost=1000", 1) == 1
    limits.advance(3600)
    assert passes(client) == 0
    shop.payment_received(user, paid_until=None)
    assert passes(client) == 10


def test_the_tenants_recipe(follow, client, member):
    follow("how-to/count-by-tenant.md", "Tenants by host name")
    api.assign_tier("tenant:acme", "enterprise")
    found = [
        client.get("/api/plain/", HTTP_HOST=f"{name}.example.com")["X-RateLimit-Limit"]
        for name in ("acme", "tiny")
    ]
    assert (found, set(report("subject"))) == (["6000", "600"], {"tenant:acme", "tenant:tiny"})


def test_the_celery_recipe(follow, monkeypatch):
    shop = follow("how-to/limit-background-tasks.md", "Calls made by a Celery task")
    sent, retried = [], []
    shop.send_to_provider = sent.append
    monkeypatch.setattr(shop.send_sms, "retry", lambda exc, **options: retried.append(exc) or RuntimeError())
    shop.send_sms.apply(["first"])
    models.Override.objects.create(subject="provider:main", policy=models.Policy.objects.get(), rate="0/d")
    shop.send_sms.apply(["second"])
    assert (sent, [type(error) for error in retried]) == (["first"], [api.Refused])


def test_a_view_written_for_django_ratelimit(follow, settings, client):
    settings.ROOT_URLCONF = (path("", follow("how-to/move-from-another-limiter.md").comment),)
    assert [passes(client, "/"), passes(client, "/", method="post")] == [10, 5]


def test_the_views_that_a_decorator_limits(follow, settings, client):
    shop = follow("how-to/limit-a-view.md")
    settings.ROOT_URLCONF = (
        path("contact/", shop.Contact.as_view()),
        *(path(f"{view.__name__}/", view) for view in (shop.signup, shop.rows, shop.search)),
    )
    assert passes(client, "/contact/", method="post") == 5
    by_email = [passes(client, "/signup/", method="post", data={"email": email}) for email in "abcd"]
    assert by_email == [3, 3, 3, 1]
    assert client.get("/rows/?rows=200")["X-RateLimit-Remaining"] == "800"
    assert [client.get("/search/").text for _ in range(31)][-2:] == ["Results", "Prove that you are human."]


def test_the_headers_and_the_body_are_as_shown(limits, client):
    limits.policies(policy(limits='{ rate = "60/m" }, { rate = "1000/day" }'))
    (headers,), (body,) = (examples("reference/responses.md", kind) for kind in ("text", "json"))
    shown = dict(header.split(": ") for header in headers.splitlines() if "Reset" not in header)
    assert shown.items() <= dict(client.get("/api/plain/").headers).items()
    limits.policies(policy("1/m"))
    limits.advance(48)
    assert client.get("/api/plain/").json() == json.loads(body)
