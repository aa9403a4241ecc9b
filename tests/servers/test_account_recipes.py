"""The guides to counting by organisation, with their real packages, on real servers."""

import json
import re
from textwrap import dedent

import pytest

from tests.harness.docs import examples
from tests.harness.live import SERVERS, start_nginx
from tests.harness.servers import eventually
from tests.site import settings as usual

PAGE = "how-to/count-by-organisation.md"
OAUTH = "Give applications the plan of their organisation"
ON_OTHER_PAGES = {OAUTH: "how-to/count-oauth-clients.md", "django-tenants": "how-to/count-by-tenant.md"}
PROXIES = "how-to/run-behind-a-proxy.md"
URLS = """
    from django.urls import path
    from tests.site.views import pid, plain
    from . import views
    urlpatterns = [path("pid/", pid), path("v1/orders/", views.orders), path("mine/", plain)]
"""
TWO_ORGANISATIONS = """
    import json
    from shop.models import *
    pair = [Organisation.objects.create(name="Acme"), Organisation.objects.create(name="Globex", plan="pro")]
"""
# Each prints, for each organisation, two sets of headers that it can call with.
OAUTH_TOKENS = """
    from django.test import Client as Browser
    from oauth2_provider.models import Application
    found = []
    for organisation in pair:
        application = Application.objects.create(
            client_type="confidential", authorization_grant_type="client-credentials", client_secret="hush"
        )
        Client.objects.create(application=application, organisation=organisation)
        asked = {"grant_type": "client_credentials", "client_secret": "hush"}
        asked["client_id"] = application.client_id
        tokens = [Browser().post("/o/token/", asked).json()["access_token"] for _ in range(2)]
        found.append([{"Authorization": f"Bearer {token}"} for token in tokens])
    print(json.dumps(found))
"""
API_KEYS = """
    def header(organisation):
        _row, key = OrganisationKey.objects.create_key(name="k", organisation=organisation)
        return {"Authorization": f"Api-Key {key}"}
    print(json.dumps([[header(one), header(one)] for one in pair]))
"""
SIGNED_KEYS = """
    from django.core import signing
    print(json.dumps([[{"X-Api-Key": signing.dumps(one.pk)}] * 2 for one in pair]))
"""
TENANT_MODELS = """
    from django.db import models
    from django_tenants.models import DomainMixin, TenantMixin

    class Organisation(TenantMixin):
        name = models.CharField(max_length=100)
        plan = models.CharField(max_length=20, default="free")

    class Domain(DomainMixin):
        pass
"""
OPERATORS_URLS = """
    from django.contrib import admin
    from django.urls import include
    urlpatterns += [path("admin/", admin.site.urls), path("ratelimit/", include("ratelimit_app.urls"))]
"""
AS_SUPERUSERS = """
    from django.contrib.auth.models import User
    from django.test import Client
    from django_tenants.utils import schema_context
    pages = ["", "policy/", "policy/1/change/", "dailyusage/", "recentusage/", "subject/", "requestlog/"]
    for schema in ("acme", "public"):
        browser = Client(HTTP_HOST=f"{schema}.test")
        with schema_context(schema):
            browser.force_login(User.objects.create_superuser("boss", id=9))
        print(*(browser.get(f"/admin/ratelimit_app/{page}").status_code for page in pages), end=" ")
        print(browser.get("/ratelimit/metrics/").status_code, "Rate limits" in browser.get("/admin/").text)
"""
TENANTS = """
    import json
    from django.contrib.auth.models import Group, User
    from django.test import Client
    from django_tenants.utils import tenant_context
    from shop.models import *
    found = []
    for name, plan in [("Acme", "free"), ("Globex", "pro")]:
        tenant = Organisation.objects.create(schema_name=name.lower(), name=name, plan=plan)
        Domain.objects.create(tenant=tenant, domain=f"{name.lower()}.test")
        with tenant_context(tenant):
            user, browser = User.objects.create(pk=1, username="sam"), Client()
            user.groups.add(Group.objects.create(pk=1, name="Customers" if plan == "pro" else "Others"))
            browser.force_login(user)
        cookie = browser.cookies.output(["value"], "").strip()
        found.append([{"Host": f"{name.lower()}.test", "Cookie": cookie}] * 2)
    print(json.dumps(found))
"""


def follow(site, *headings, **more):
    """Writes the files that these sections of the page show; a later one replaces all but the models."""
    files = {"urls": dedent(URLS), "models": "", "__init__": ""}
    for heading in ("The key function", *headings):
        for code in examples(ON_OTHER_PAGES.get(heading, PAGE), "python", heading):
            name = re.match(r"# (?:shop/)?(\w+)\.py", code)[1]
            files[name] = files[name] + code if name == "models" else code
    exec(files.pop("settings"), given := {})
    site.settings |= {"RATELIMIT": given["RATELIMIT"], "ROOT_URLCONF": "shop.urls"}
    (site.folder / "shop").mkdir()
    for name, code in (files | more).items():
        (site.folder / "shop" / f"{name}.py").write_text(code)


def numbers(web, headers, path="/v1/orders/", **options):
    answer = web.get(path, headers, **options)
    assert answer.status == 200
    return int(answer.headers["X-RateLimit-Limit"]), int(answer.headers["X-RateLimit-Remaining"])


def check_plans(site, servers, callers):
    """Two customers at one address get their own plans, and an upgrade keeps usage for requests and tasks."""
    acme, globex = callers
    assert [numbers(web, headers) for web, headers in zip(servers, acme, strict=True)] == [
        (100, 99),
        (100, 98),
    ]
    assert [numbers(web, headers) for web, headers in zip(servers, globex, strict=True)] == [
        (5000, 4999),
        (5000, 4998),
    ]
    site.run("from shop.models import *\nOrganisation.objects.update(plan='pro')")
    assert [numbers(web, acme[0]) for web in servers] == [(5000, 4997), (5000, 4996)]
    assert site.run("print(api.hit('api', 'org:1').remaining)").strip() == "4995"
    assert numbers(servers[0], acme[1]) == (5000, 4994)
    assert site.report("subject")["org:2"]["name"] == "Globex"


@pytest.mark.parametrize(
    ("headings", "apps", "credentials"),
    [
        ([OAUTH], ["oauth2_provider"], OAUTH_TOKENS),
        (["API keys"], ["rest_framework_api_key"], API_KEYS),
        (["API keys", "A view that authenticates itself"], ["rest_framework_api_key"], SIGNED_KEYS),
    ],
    ids=["oauth", "api keys", "own decorator"],
)
def test_a_recipe(redis_site, headings, apps, credentials):
    site, is_oauth = redis_site, credentials is OAUTH_TOKENS
    follow(site, *headings)
    if is_oauth:
        with (site.folder / "shop/urls.py").open("a") as urls:
            urls.write("from oauth2_provider.views import TokenView\n")
            urls.write(
                "urlpatterns += [path('o/token/', TokenView.as_view()), path('bare/', views.orders)]\n"
            )
    site.settings["INSTALLED_APPS"] = [*usual.INSTALLED_APPS, *apps, "shop"]
    site.manage("migrate", "--run-syncdb")
    tiers, _, policy = examples(PAGE, "toml")[0].partition("[policies.api]")
    policy = examples(ON_OTHER_PAGES.get(headings[-1], PAGE), "toml", headings[-1]) or [
        f"[policies.api]{policy}"
    ]
    bare = (
        '[policies.bare]\npaths = ["/bare/"]\nlimits = [{ rate = "1/h" }, { tier = "free", rate = "9/h" }]\n'
    )
    site.policies(tiers + policy[0] + bare)
    callers = json.loads(site.run(dedent(TWO_ORGANISATIONS) + dedent(credentials)))
    servers = [site.serve(kind, 1) for kind in SERVERS]
    check_plans(site, servers, callers)
    assert servers[0].get("/v1/orders/").status == 401
    if is_oauth:  # With no key function, each application is counted, whichever token it sends.
        found = [
            numbers(web, headers, "/bare/")
            for pair in callers
            for web, headers in zip(servers, pair, strict=True)
        ]
        assert found == [(9, 8), (9, 7)] * 2


def test_tenants(redis_site, postgres):
    site, own_apps = (
        redis_site,
        [f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions")],
    )
    follow(
        site,
        "django-tenants",
        models=dedent(TENANT_MODELS),
        views="from tests.site.views import plain as orders",
        urls=dedent(URLS + OPERATORS_URLS),
    )
    shared = ["django_tenants", "shop", "ratelimit_app", "django.contrib.messages", *own_apps]
    site.settings |= {
        "DATABASES": {"default": postgres.new_database() | {"ENGINE": "django_tenants.postgresql_backend"}},
        "DATABASE_ROUTERS": ["django_tenants.routers.TenantSyncRouter"],
        "INSTALLED_APPS": shared,
        "SHARED_APPS": shared,
        "TENANT_APPS": own_apps,
        "TENANT_MODEL": "shop.Organisation",
        "TENANT_DOMAIN_MODEL": "shop.Domain",
        "SHOW_PUBLIC_IF_NO_TENANT_FOUND": True,
        "AUTH_USER_MODEL": "auth.User",
        "MIDDLEWARE": [
            "django_tenants.middleware.main.TenantMainMiddleware",
            *usual.MIDDLEWARE[1:],
        ],
    }
    site.prelude = "from ratelimit_app import api, models\n"
    site.manage("makemigrations", "shop")
    site.manage("migrate_schemas", "--shared")
    mine = (
        '[policies.mine]\npaths = ["/mine/"]\nlimits = [{ rate = "7/h" }, { tier = "pro", rate = "70/h" }]\n'
    )
    site.policies(
        examples(PAGE, "toml")[0].replace("[tiers.pro]", '[tiers.pro]\ngroups = ["Customers"]') + mine
    )
    callers = json.loads(site.run(TENANTS).splitlines()[-1])  # The lines before it are migrations.
    servers = [site.serve(kind, 1) for kind in SERVERS]
    check_plans(site, servers, callers)

    found = [numbers(web, headers, "/mine/") for (headers, _) in callers for web in servers]
    assert found == [(7, 6), (7, 5), (70, 69), (70, 68)]
    printed = site.run("""
        from asgiref.sync import async_to_sync
        from django.contrib.auth.models import User
        from django_tenants.utils import schema_context
        for schema in ("acme", "globex"):
            with schema_context(schema):
                print(async_to_sync(api.ahit)("mine", User.objects.get()).remaining)
                api.assign_tier(User.objects.get(), "pro")
        with schema_context("globex"):
            User.objects.get().delete()
        print(*models.TierAssignment.objects.exclude(subject=None).values_list("subject", flat=True))
    """)
    assert printed.split() == ["4", "67", "user:acme/1"]

    of_tenant, of_public = site.run(AS_SUPERUSERS).splitlines()
    assert of_tenant == "404 403 403 403 403 403 403 403 False"
    assert of_public == "200 200 200 200 200 200 200 501 True"
    assert site.manage("ratelimit_status", "acme/sam").startswith("user:acme/1 ('acme/sam')\nTier: pro")


def test_nginx_that_sends_only_x_real_ip(redis_site, stack, tmp_path):
    site = redis_site
    follow(site, "API keys")
    exec(examples(PROXIES, "python")[1], given := {})
    site.settings["RATELIMIT"] |= given["RATELIMIT"]
    site.settings["INSTALLED_APPS"] = [*usual.INSTALLED_APPS, "rest_framework_api_key", "shop"]
    site.manage("migrate", "--run-syncdb")
    site.policies(
        examples(PAGE, "toml")[0] + '[policies.mine]\npaths = ["/mine/"]\nlimits = [{ rate = "7/h" }]\n'
    )
    callers = json.loads(site.run(dedent(TWO_ORGANISATIONS) + dedent(API_KEYS)))
    (sending,) = examples(PROXIES, "nginx")
    proxies = [
        start_nginx(
            stack, tmp_path / kind, f"location / {{ proxy_pass {site.serve(kind, 1).address}; {sending} }}"
        )
        for kind in SERVERS
    ]
    check_plans(site, proxies, callers)
    forged = [{"X-Forwarded-For": f"192.0.2.{n}", "X-Real-IP": f"192.0.2.{n}"} for n in range(2)]
    for source in ("127.0.0.2", "127.0.0.3"):
        found = [
            numbers(web, headers, "/mine/", source=source)
            for web, headers in zip(proxies, forged, strict=True)
        ]
        assert found == [(7, 6), (7, 5)]
    eventually(lambda: "ip:127.0.0.3" in site.report("subject"))
