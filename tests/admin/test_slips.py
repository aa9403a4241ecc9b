"""The admin says what a newcomer's edit will really do, and leads support staff to the right Reset."""

from django.urls import path

from ratelimit_app import models
from ratelimit_app.decorators import ratelimit
from tests.harness.calls import command, policy, statuses
from tests.harness.docs import examples
from tests.harness.forms import ADMIN, Tab
from tests.site import urls, views

CONTACT = policy("5/h", "contact", 'paths = ["/contact/"]', key="ip")


def test_a_policy_that_replaces_a_decorator_says_what_it_drops(limits, operator, settings, own_declarations):
    contact = ratelimit("contact", key="ip", rate="5/h", count=[302], penalty="1h")(views.plain)
    settings.ROOT_URLCONF = (path("contact/", contact), *urls.urlpatterns)
    typed = {"name": "contact", "limits-0-rate": "3/h"}
    said = Tab(operator, "policy/add/").press(**typed).text
    assert "The decorator charges only for 302" in said
    assert "The decorator has a penalty of 1h" in said
    assert "starts from zero" not in said


def test_a_list_can_be_pasted_from_a_policy_file(limits, operator):
    typed = {"name": "login", "views": '["login"]', "key": '["ip", "post:username"]', "limits-0-rate": "5/m"}
    Tab(operator, "policy/add/").press(**typed)
    assert models.Policy.objects.values_list("views", "key").get() == (["login"], ["ip", "post:username"])


def test_an_override_with_no_unit_asks_before_adding_a_limit_in_requests(limits, operator):
    limits.policies(policy(limits='{ rate = "9/m" }, { rate = "200/month", unit = "tokens" }'))
    typed = {"subject": "ip:192.0.2.1", "policy": models.Policy.objects.get().pk, "rate": "500/month"}
    assert "To replace the one in tokens" in Tab(operator, "override/add/").press(**typed).text
    assert not models.Override.objects.exists()
    assert "successfully" in Tab(operator, "override/add/").press(**typed, unit="tokens").text


def test_looking_up_a_username_leads_to_the_penalty_on_its_address(limits, operator, member):
    limits.policies(examples("how-to/protect-a-login.md", "toml")[0].replace("30/h", "2/h") + CONTACT)
    sam = member("sam")
    guess = {"data": {"username": "sam", "password": "wrong"}, "REMOTE_ADDR": "192.0.2.6"}
    assert statuses(operator, "/login/", 3, "post", **guess) == [200, 200, 429]
    limits.flush_log()
    page = operator.post(f"{ADMIN}subject/", {"who": f"user:{sam.pk}"}, follow=True)
    first = page.context["profiles"][0]
    assert (first["subject"], first["is_refused"]) == ("ip:192.0.2.6", True)
    assert [standing.rule.name for standing in first["standings"][:2]] == ["login-by-address", "contact"]
    assert "In penalty until" in page.text
    assert "They have used ip:192.0.2.6, which is still refused" in command("ratelimit_reset", "sam")
    command("ratelimit_reset", "192.0.2.6")
    assert "refused now" not in operator.post(f"{ADMIN}subject/", {"who": "sam"}, follow=True).text
