"""DRF, drf-spectacular, Channels, Strawberry, Unfold and LoginRequiredMiddleware in one project."""

import json
import re
from textwrap import dedent

import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.harness.calls import policy
from tests.harness.docs import examples
from tests.harness.programs import program
from tests.harness.servers import eventually
from tests.site import settings as usual

from .test_browser import STAFF

URLS = """
    import strawberry
    from django.contrib.auth.decorators import login_not_required
    from django.contrib.staticfiles.views import serve
    from django.urls import include, path
    from django.views.decorators.csrf import csrf_exempt
    from rest_framework.response import Response
    from rest_framework.views import APIView
    from strawberry.django.views import GraphQLView
    from unfold.sites import UnfoldAdminSite
    from ratelimit_app.admin import register
    from ratelimit_app.decorators import ratelimit
    from tests.site.views import pid, plain
    from .costs import Limited

    @strawberry.type
    class Query:
        hello: str = strawberry.field(resolver=lambda: "hi")

    class Open(APIView):
        def get(self, request, **arguments):
            return Response()

    class Decorated(Open):
        throttle_classes = ()

        @ratelimit(key="ip", rate="5/m")
        def post(self, request):
            return Response()

    register(office := UnfoldAdminSite(name="office"))
    graphql = GraphQLView.as_view(schema=strawberry.Schema(Query, extensions=[Limited]))
    urlpatterns = [
        path("office/", office.urls),
        path("static/<path:path>", login_not_required(serve), {"insecure": True}),
        path("pid/", login_not_required(pid)),
        path("api/plain/", login_not_required(plain)),
        path("api/orders/<uuid:pk>/", Open.as_view()),
        path("open/", Open.as_view()),
        path("decorated/", Decorated.as_view()),
        path("graphql/", login_not_required(csrf_exempt(graphql))),
        path("ratelimit/", include("ratelimit_app.urls")),
    ]
"""
GUIDES = [f"how-to/{name}.md" for name in ("limit-websockets", "limit-graphql", "document-limits-in-openapi")]
PAGES = "policy/ policy/add/ policy/by-tier/ tier/ tier/add/ tierassignment/add/ override/add/ accessrule/"
PAGES += " subject/?subject=ip:127.0.0.1 recentusage/ dailyusage/ requestlog/ revision/ simulation/"


def build(site):
    """The project, from the files that the guides show."""
    (folder := site.folder / "shop").mkdir()
    shown = [code for page in GUIDES for code in examples(page, "python")]
    files = {re.match(r"# (\w+)\.py", code)[1]: code for code in shown}
    exec(files.pop("settings"), given := {})
    for name, code in (files | {"urls": dedent(URLS), "__init__": ""}).items():
        (folder / f"{name}.py").write_text(code)
    site.settings |= {
        "INSTALLED_APPS": ["unfold", *usual.INSTALLED_APPS, "drf_spectacular", "channels"],
        "MIDDLEWARE": [
            *usual.MIDDLEWARE[:-1],
            "django.contrib.auth.middleware.LoginRequiredMiddleware",
            usual.MIDDLEWARE[-1],
        ],
        "ROOT_URLCONF": "shop.urls",
        "REST_FRAMEWORK": usual.REST_FRAMEWORK
        | {"DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema"},
        "SPECTACULAR_SETTINGS": given["SPECTACULAR_SETTINGS"],
        "SILENCED_SYSTEM_CHECKS": ["ratelimit_app.E007"],
    }
    site.policies("".join(toml for page in GUIDES for toml in examples(page, "toml")) + policy("3/month"))
    site.run(STAFF + '    models.AccessRule.objects.create(subject="net:127.0.0.9/32")')
    return site.serve("uvicorn", 1, app="shop.asgi:application")


def check_sockets(web):
    url = f"ws://127.0.0.1:{web.port}/ws/chat/"

    def refusal(**options):
        with pytest.raises(InvalidStatus) as error, connect(url, proxy=None, **options):
            pass
        return error.value.response.status_code, error.value.response.headers.get("Retry-After")

    assert refusal(source_address=("127.0.0.9", 0)) == (403, None)
    with connect(url, proxy=None) as first, connect(url, proxy=None):
        assert refusal() == (429, "1")
        answers = [first.send("{}") or json.loads(first.recv(5)) for _ in range(4)]
        assert [bool(answer) for answer in answers] == [False, False, False, True]
    eventually(
        lambda: json.loads(web.get("/ratelimit/usage/").body)["policies"][-1]["limits"][1]["remaining"] == 2,
        2,
    )


def check_graphql(web):
    query = json.dumps({"query": "{" + " ".join(f"a{number}: hello" for number in range(10)) + "}"})
    answers = [
        json.loads(web.get("/graphql/", {"Content-Type": "application/json"}, "POST", query).body)
        for _ in range(3)
    ]
    assert [len(answer["data"] or ()) for answer in answers] == [10, 10, 0]
    assert answers[2]["errors"][0]["extensions"]["code"] == "RATE_LIMITED"


def limited_operations(site, *options):
    schema = site.manage("spectacular", "--validate", "--format", "openapi-json", *options)
    paths = json.loads(schema)["paths"]
    return {
        f"{method} {path}"
        for path, item in paths.items()
        for method, operation in item.items()
        if "Retry-After" in operation["responses"].get("429", {}).get("headers", {})
        and "RateLimit" in operation["responses"]["200"]["headers"]
    }


def check_pages(web):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page, errors = browser.new_page(base_url=f"{web.address}/office/ratelimit_app/"), []
        page.on("pageerror", lambda error: errors.append(error))
        web.burst("/api/plain/", 3)
        assert page.goto("/api/plain/").status == 429
        expect(page.locator("main")).to_have_css("border-left-width", "4px")
        page.goto("../login/?next=/office/")
        page.fill("#id_username", "boss")
        page.fill("#id_password", "right")
        page.click("[type=submit]")
        assert [page.goto(address).status for address in PAGES.split()] == [200] * len(PAGES.split())
        page.goto("policy/")
        page.locator("a[href$='/policy/add/']:visible").first.click()
        for field, text in (("name", "new"), ("paths", "/open/"), ("limits-0-rate", "7/m")):
            expect(page.locator(f"#id_{field}")).not_to_have_css("border-top-width", "0px")
            page.fill(f"#id_{field}", text)
        expect(page.locator("#limits-group")).to_contain_text("7 in any minute")
        page.click("[name=_continue]")
        page.fill("#id_limits-0-rate", "5/m")
        page.click("[name=_trial]")
        page.click("[name=_adopt]")
        expect(page.locator("#id_limits-0-rate")).to_have_value("5/m")
        browser.close()
    assert errors == []


def test_they_all_work_together(redis_site):
    web = build(redis_site)
    check_sockets(web)
    check_graphql(web)
    assert limited_operations(redis_site) == {"get /api/orders/{id}/", "post /decorated/"}
    check_pages(web)
    assert redis_site.report("endpoint")["/(websocket)"]["refused"] == 2
    redis_site.settings |= {"CACHES": {"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}}}
    redis_site.settings["DATABASES"]["default"]["NAME"] = "/no/such/folder/db.sqlite3"
    without_database = limited_operations(redis_site, "--skip-checks")  # Django 6.1's own checks open SQLite.
    assert without_database == {"get /api/orders/{id}/", "get /open/", "post /decorated/"}
