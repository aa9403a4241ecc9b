"""The admin in Chromium, on a multi-worker server with a strict Content-Security-Policy."""

import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.calls import policy
from tests.harness.programs import program
from tests.site.settings import MIDDLEWARE

STAFF = """
    from django.contrib.auth.models import Permission
    for handle, wanted in [("boss", ""), ("clerk", "view_group"), ("sam", ""),
                           ("support", "view_subject reset_subject add_override add_accessrule")]:
        user = Member(handle=handle, is_staff=True, is_superuser=handle == "boss")
        user.set_password("right")
        user.save()
        user.user_permissions.set(Permission.objects.filter(codename__in=wanted.split()))
"""


@pytest.fixture
def web(redis_site):
    redis_site.settings["MIDDLEWARE"] = [*MIDDLEWARE, "tests.site.hooks.strict_csp"]
    redis_site.policies(policy("3/h"))
    redis_site.run(STAFF)
    return redis_site.serve("gunicorn", 3)


@pytest.fixture
def sign_in(web):
    problems = []

    def note_violation(message):
        if "Content Security" in message.text:
            problems.append(message.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))

        def open_as(handle, **options):
            page = browser.new_page(base_url=f"{web.address}/admin/ratelimit_app/", **options)
            page.on("pageerror", lambda error: problems.append(error))
            page.on("console", note_violation)
            page.goto("../login/?next=/admin/")
            page.fill("#id_username", handle)
            page.fill("#id_password", "right")
            page.click("[type=submit]")
            return page

        yield open_as
        browser.close()
    assert not problems


def test_an_edit_reaches_every_worker_within_a_second(web, sign_in):
    assert web.burst("/api/plain/", 60) == {200: 3, 429: 57}
    page = sign_in("boss")
    page.goto("policy/")
    page.click("#result_list tbody a")
    page.select_option("select[data-adds-to=id_views]", "items")
    expect(page.locator("#id_views")).to_have_value("items")
    expect(page.locator("#id_by_address")).to_be_hidden()
    page.fill("#id_limits-0-rate", "40 per hour")
    expect(page.locator("#limits-0 .field-description")).to_have_text("40 in any hour")
    page.click("[data-preview]")
    expect(page.locator("#rl-preview")).to_contain_text("An estimate")
    page.route("**/preview/*", lambda route: route.abort())
    page.click("[data-preview]")
    expect(page.locator("#rl-preview")).to_have_text("The preview failed.")
    page.dblclick("[name=_save]")
    time.sleep(1)  # The promise under test.
    assert web.burst("/api/plain/", 60) == {200: 37, 429: 23}

    phone = sign_in("boss", viewport={"width": 375, "height": 700}, color_scheme="dark")
    for address in ("dailyusage/", "recentusage/", "simulation/?duration=1"):
        phone.goto(address)
        assert (
            phone.locator("svg rect.rl-refused").first.evaluate("bar => getComputedStyle(bar).fill")
            == "rgb(221, 81, 69)"
        )
        assert phone.evaluate("document.documentElement.scrollWidth") <= 375


def test_support_staff_on_the_subject_page(web, sign_in):
    customer, page = sign_in("sam"), sign_in("support")

    def statuses(count):
        time.sleep(1)
        return [customer.request.get(f"{web.address}/api/plain/").status for _ in range(count)]

    assert statuses(4) == [200, 200, 200, 429]
    page.goto("subject/")
    page.locator("#id_who").press_sequentially("sa")
    expect(page.locator("datalist option")).to_have_text(["sam"])
    page.fill("#id_who", "Sam")
    page.click("[value='Look up']")
    row, profile = page.locator("[data-policy=api]"), page.url
    expect(row.locator(".rl-remaining")).to_have_text("0")
    row.get_by_text("Reset").click()
    expect(row.locator(".rl-remaining")).to_have_text("3")
    row.get_by_text("Add override").click()
    page.fill("#id_rate", "5/h")
    expect(page.locator(".field-result .readonly")).to_have_text("5 in any hour")
    page.click("[name=_save]")
    assert statuses(6) == [200] * 5 + [429]
    page.goto(profile)
    expect(page.locator("#content")).to_contain_text("GET /api/plain/")
    page.click("text=Block…")
    page.click("[value=Block]")
    assert statuses(1) == [403]
    page.goto("../")
    expect(page.locator("#recent-actions-module li")).to_have_count(3)

    clerk = sign_in("clerk")
    expect(clerk.locator("#content")).not_to_contain_text("Subject")
    assert clerk.goto(profile).status == 403
