"""Counting by view or by an argument of the URL, costs by URL name, and which request is which."""

import json
import tomllib

import pytest
from django.core.management import CommandError
from django.urls import path
from django.utils.deprecation import MiddlewareMixin
from rest_framework.routers import DefaultRouter
from rest_framework.viewsets import ViewSet

from ratelimit_app import models
from tests.admin.test_pages import ADMIN, as_opened, form
from tests.harness.calls import command, passes, policy, report, statuses
from tests.site import views

from .test_simulation import line

COSTS = 'paths = ["/api/*"]\ncosts = { "u*" = 5, user = 3, health = 0 }'


def test_each_view_has_a_counter_of_its_own(limits, caller):
    limits.policies(policy("1/m", where='paths = ["/*"]', key=["ip", "view"]))
    urls = ["/api/users/1", "/api/users/2", "/api/plain/", "/free/", "/login/", "/de/login/", "/no", "/such"]
    assert [caller.get(url).status_code for url in urls] == [200, 429, 200, 200, 200, 429, 404, 429]
    assert {subject.partition("|view:")[2] for subject in report("subject")} == {
        "user",
        "plain",
        "/free/",
        "login",
        "(none)",
    }


def test_an_argument_of_the_url_is_counted_by_its_digest(settings, limits, caller):
    settings.ROOT_URLCONF = (path("api/<int:pk>", views.plain), path("api/", views.plain))
    limits.policies(policy("1/m", key="url:pk"))
    assert [caller.get(f"/api/{pk}").status_code for pk in ("7654", "007654", "8", "")] == [
        200,
        429,
        200,
        200,
    ]
    assert "7654" not in str(report("subject"))
    assert "Reset api for url:pk:" in command("ratelimit_reset", "7654")


def view_name(request):
    return request.resolver_match.view_name.upper()


def test_a_projects_own_key_comes_first_and_can_read_the_match(settings, limits, caller):
    settings.RATELIMIT = {"KEYS": {"view": f"{__name__}.view_name"}}
    settings.ROOT_URLCONF = (path("api/", views.plain, name="only"),)
    limits.policies(policy(key="view"))
    assert (passes(caller, "/api/"), list(report("subject"))) == (2, ["view:ONLY"])


def test_the_highest_matching_cost_wins(limits, caller):
    limits.policies(policy("20/m", where=COSTS, cost=2))
    urls = ["/api/users/1", "/api/health", "/api/plain/", "/api/nothing"]
    assert [caller.get(url)["X-RateLimit-Remaining"] for url in urls] == ["15", "15", "13", "11"]
    assert command("ratelimit_status", "--url", "/api/users/1").split()[-1] == "5"
    assert tomllib.loads(command("ratelimit_export"))["policies"]["api"]["costs"] == {
        "u*": 5,
        "user": 3,
        "health": 0,
    }


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ("{ a = -1 }", "costs must be a whole number"),
        ('{ a = "5" }', "costs must be a whole number"),
        ("{ shop.search = 5 }", "name with dots in quotes"),
        ('{ "/api/*" = 5 }', "is a path, not a URL name"),
        ('{ a = 1, "a " = 2 }', "two costs"),
        ("[5]", "must be a table"),
    ],
)
def test_bad_costs_are_named(limits, tmp_path, costs, message):
    (tmp_path / "p.toml").write_text(policy(where=f"costs = {costs}"))
    with pytest.raises(CommandError, match=f"policies.api.costs: .*{message}"):
        command("ratelimit_import", tmp_path / "p.toml")


def test_costs_are_typed_in_the_form_and_previewed(limits, operator):
    typed = form("20/m", costs=' "u*" = 5,\r\n\r\nplain: 1,000\nnothing 2')
    assert "“nothing” matches no route" in operator.post(f"{ADMIN}policy/add/", typed, follow=True).text
    assert passes(operator, "/api/users/1") == 4
    pk = models.Policy.objects.get().pk
    assert (
        as_opened(operator.get(f"{ADMIN}policy/{pk}/change/"))["costs"] == "nothing = 2\nplain = 1000\nu* = 5"
    )
    shown = operator.post(f"{ADMIN}policy/preview/?id={pk}", typed | {"costs": "user = 10"}).context
    assert (shown["before"]["requests"], shown["after"]["requests"]) == (6, 8)
    for costs, message in [("plain", "is not a URL name and"), ("a = 1\na = 2", "has two costs")]:
        assert message in operator.post(f"{ADMIN}policy/add/", form("1/m", name="b", costs=costs)).text


def test_a_replay_knows_views_arguments_networks_and_costs(limits, tmp_path):
    by_key = {"view": "view", "argument": "url:key", "near": "network"}
    shadows = "".join(policy("1/m", name, key=key, mode="shadow") for name, key in by_key.items())
    (tmp_path / "p.toml").write_text(policy("5/m", where=COSTS, key="ip") + shadows)
    requests = [("192.0.2.1", "a"), ("192.0.2.2", "b"), ("192.0.3.1", "a"), ("192.0.3.1", "c")]
    (tmp_path / "log").write_text(
        "".join(line(who, request=f"GET /api/users/{key}") for who, key in requests)
    )
    result = json.loads(
        command("ratelimit_replay", tmp_path / "log", "--policies", tmp_path / "p.toml", "--format=json")
    )
    assert result["refused_by_policy"] == {"api": 1}
    assert result["would_refuse_by_policy"] == {"view": 2, "argument": 1, "near": 1}


@pytest.mark.parametrize("throttles", [[], None])
def test_a_format_suffix_is_the_same_path(settings, limits, caller, throttles):
    class Items(ViewSet):
        if throttles is not None:
            throttle_classes = throttles

        def list(self, request, format=None):
            return views.plain(request)

    (router := DefaultRouter()).register("api/items", Items, "items")
    settings.ROOT_URLCONF = (*router.urls, path("api/items.html/x", views.plain))
    limits.policies(policy(where='paths = ["/api/items/*"]'))
    assert statuses(caller, "/api/items.json", 1) + statuses(caller, "/api/items/", 2) == [200, 200, 429]
    assert passes(caller, "/api/items.html/x") == 10


def override_method(get_response):
    def middleware(request):
        request.method = request.headers.get("X-Method", request.method)
        return get_response(request)

    return middleware


class OverrideBeforeView(MiddlewareMixin):
    def process_view(self, request, *arguments):
        request.method = request.headers.get("X-Method", request.method)


@pytest.mark.parametrize("method", ["DELETE", "delete"])
@pytest.mark.parametrize(
    ("before", "after"), [(["override_method"], []), ([], ["override_method"]), (["OverrideBeforeView"], [])]
)
def test_an_overridden_method_is_the_one_counted(settings, limits, caller, method, before, after):
    before, after = ([f"{__name__}.{name}" for name in names] for names in (before, after))
    settings.MIDDLEWARE = [*before, *settings.MIDDLEWARE, *after]
    limits.policies(policy(methods=["DELETE"]) + policy("20/m", "all"))
    assert passes(caller, method="post", headers={"X-Method": method}) == 2
    assert caller.post("/api/plain/")["X-RateLimit-Remaining"] == "17"
