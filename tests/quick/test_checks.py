import sqlite3
from contextlib import closing

import pytest
from django.core.checks import run_checks
from django.db import connection
from django.urls import path
from ninja import NinjaAPI
from rest_framework.authentication import BasicAuthentication, SessionAuthentication
from rest_framework.authtoken.views import obtain_auth_token

from ratelimit_app.checks import MIDDLEWARE
from tests.harness.calls import command
from tests.site import apis


def found(tag="ratelimit", **options):
    return {one.id.partition(".")[2]: one.msg for one in run_checks(tags=[tag], **options)}


def test_a_sound_project_is_quiet():
    assert found() == {}


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ({"STORE_ULR": ""}, "E001", "Did you mean 'STORE_URL'"),
        ({"TRUSTED_PROXIES": "10.0.0.0/8"}, "E002", "a list of networks"),
        ({"TRUSTED_PROXIES": ["10.0.0.300"]}, "E002", "a list of networks"),
        ({"CACHE": "other"}, "E002", "an alias in CACHES"),
        ({"KEYS": {"tenant": "no.such.function"}}, "E002", "No module named 'no'"),
        ({"STORE_URL": "redis://host?ssl_cert_reqs=none"}, "E002", "the option 'ssl_cert_reqs'"),
        ({"STORE_URL": "database://default"}, "E002", "the alias of a PostgreSQL"),
        ({"STORE_URL": "http://:hush@host"}, "E002", "must start with redis://"),
        ({"STORE_URL": "redis://user:hush/word@host"}, "E002", "check its port"),
    ],
)
def test_a_bad_setting_is_named(settings, setting, code, message):
    settings.RATELIMIT = setting
    assert message in found()[code]
    assert "hush" not in str(found())


def test_the_middleware_must_be_present_and_late(settings):
    others = settings.MIDDLEWARE[:-1]
    settings.MIDDLEWARE = others
    assert list(found()) == ["W004"]
    settings.MIDDLEWARE = [MIDDLEWARE, *others]
    assert [one.id for one in run_checks(tags=["ratelimit"])] == ["ratelimit_app.E005"] * 3


def test_a_cors_list_that_hides_our_headers(settings):
    settings.CORS_EXPOSE_HEADERS = ["retry-after"]
    assert "cannot read: X-RateLimit-Limit" in found()["W006"]


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ({}, ["E007"]),
        ({"authentication_classes": [SessionAuthentication, BasicAuthentication]}, ["W007"]),
        ({"authentication_classes": [SessionAuthentication]}, []),
    ],
)
def test_a_drf_view_needs_the_throttle_to_see_tokens(settings, options, codes):
    settings.ROOT_URLCONF = (path("", apis.Orders.as_view(throttle_classes=[], **options)),)
    assert list(found()) == codes


def test_drfs_own_login_view_passes(settings):
    settings.ROOT_URLCONF = (path("", obtain_auth_token),)
    assert found() == {}


def test_a_ninja_operation_needs_it_too(settings):
    api = NinjaAPI(auth=apis.TokenAuth(), urls_namespace="bare")
    api.get("/")(lambda request: None)
    settings.ROOT_URLCONF = (path("", api.urls),)
    assert list(found()) == ["E007"]


def test_policies_that_code_names_must_exist(limits):
    assert "does not exist" in found("database", databases=["default"])["W008"]
    limits.policies(
        "".join(f'policies.{name}.limits = [{{ rate = "1/s" }}]\n' for name in ("named", "scoped"))
    )
    assert found("database", databases=["default"]) == {}


def test_deployment_needs_a_word_on_proxies(settings):
    assert "E009" in found(include_deployment_checks=True)
    settings.RATELIMIT = {"TRUSTED_PROXIES": []}
    assert "E009" not in found(include_deployment_checks=True)


def test_the_models_match_their_migrations(db):
    assert "No changes" in command("makemigrations", "ratelimit_app", "--check", "--dry-run")


def test_a_header_needs_trusted_proxies(settings):
    settings.RATELIMIT = {"CLIENT_IP_HEADER": "X-Real-IP"}
    assert list(found()) == ["E011"]


def test_sqlite_in_wal_mode_must_wait_for_its_lock(monkeypatch, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as file:
        file.execute("PRAGMA journal_mode = WAL")
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"init_command": "PRAGMA journal_mode=WAL;"})
    assert list(found()) == ["W013"]
    connection.settings_dict["OPTIONS"].clear()
    monkeypatch.setitem(connection.settings_dict, "NAME", tmp_path / "db")
    assert list(found()) == ["W013"]
    connection.settings_dict["OPTIONS"]["transaction_mode"] = "IMMEDIATE"
    assert found() == {}
