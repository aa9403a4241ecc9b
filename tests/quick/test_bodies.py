"""post: keys. The name that a view checks is the one that was counted, or the request is answered 400."""

import json
import unicodedata
from urllib.parse import quote

import pytest
from django.contrib.auth import authenticate
from django.core.files.uploadedfile import SimpleUploadedFile
from django.http import HttpResponse
from django.urls import path
from hypothesis import given
from hypothesis import settings as hypothesis
from hypothesis import strategies as st
from ninja import Form, NinjaAPI, Schema

from ratelimit_app.callers.keys import sent_subject
from ratelimit_app.runtime.limiter import limiter
from tests.harness.calls import passes, policy, report
from tests.site import urls

FORM = "application/x-www-form-urlencoded"
JSON = "application/json"


def test_a_body_key_ignores_spelling_and_format_and_leaves_the_body(limits, client):
    limits.policies(policy("4/m", key="post:username"))
    bodies = [
        ("username=sam", FORM),
        ('{"username": "Sam "}', "application/json"),
        ('{"username": "\N{FULLWIDTH LATIN SMALL LETTER S}am"}', "application/json; charset=utf-8"),
    ]
    for body, kind in bodies:
        assert client.post("/api/echo/", body, kind).content.decode() == body
    assert b"SAM" in client.post("/api/echo/", {"username": "SAM"}).content
    assert client.put("/api/echo/", "username=sam", FORM).status_code == 429
    assert client.post("/api/echo/", {"username": "kim"}).status_code == 200
    assert not any("sam" in subject.removeprefix("post:username") for subject in report("subject"))


def test_padding_an_upload_does_not_hide_the_key(settings, limits, client):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    limits.policies(policy("1/m", key="post:username"))
    client.post("/api/plain/", {"username": "sam"})
    padded = {"username": "sam", "file": SimpleUploadedFile("x", bytes(5000))}
    assert client.post("/api/plain/", padded).status_code == 429


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("{", "application/json"),
        ('["username"]', "application/json"),
        ('{"username": {"a": 1}}', "application/json"),
        ('{"username": " "}', "application/json"),
        (b"\xff\xfe\x00", "text/plain"),
        ("x", "multipart/form-data"),
        ("a=1&" * 5000, FORM),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_strange_body_is_counted_by_address(limits, client, body, kind):
    limits.policies(policy(key="post:username"))
    assert client.generic("POST", "/api/plain/", body, kind).status_code == 200
    assert list(report("subject")) == ["ip:127.0.0.1"]


def test_a_body_value_costs_bounded_work(limits, client, monkeypatch):
    normalised = []
    normalize = unicodedata.normalize

    def spy(form, text):
        normalised.append(len(text))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", spy)
    limits.policies(policy(key="post:username"))
    accents = "a" + "\N{COMBINING ACUTE ACCENT}\N{COMBINING DOT BELOW}" * 2000
    assert passes(client, count=3, method="post", data={"username": accents}) == 2
    assert max(normalised) == 1000


def test_padding_does_not_hide_a_body_value(limits, client):
    limits.policies(policy("1/m", key="post:username"))
    client.post("/api/plain/", {"username": "sam"})
    assert client.post("/api/plain/", {"username": " " * 5000 + "sam"}).status_code == 429


@pytest.mark.parametrize("charset", ["hex", "rot13", "zlib", "latin-1", "no-such"])
def test_a_strange_charset_is_answered_by_the_view_and_charged(limits, client, charset):
    limits.policies(policy(key="post:username"))
    kind = f"application/json; charset={charset}"
    answers = [client.generic("POST", "/api/echo/", b'{"username": "a"}', kind) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ('{"username": "sam", "x": "&username=decoy&"}', FORM),
        ('{"username": "decoy", "+AHU-sername": "sam"}', f"{JSON}; charset=utf-7"),
        ('{"username": "é"}', f"{JSON}; charset=latin-1"),
        ('{"username": "sam"}', f"{JSON}; charset=punycode"),
        ('{"username": "sam"}', f"{JSON}; charset=base64"),
        ("username=sam", "*/x-www-form-urlencoded"),
        ("[" * 100_000, JSON),
        ("username=" + "x" * 3_000_000, FORM),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_an_ambiguous_body_is_answered_400_and_counted_by_address(limits, caller, body, kind):
    limits.policies(policy(key="post:username"))
    assert [caller.generic("POST", "/api/plain/", body, kind).status_code for _ in range(3)] == [
        400,
        400,
        429,
    ]
    assert list(report("subject")) == ["ip:127.0.0.1"]


def test_a_shadow_policy_answers_nothing_with_400(limits, client):
    limits.policies(policy(key="post:username", mode="shadow"))
    assert client.generic("POST", "/api/plain/", "{}", f"{JSON}; charset=utf-7").status_code == 200


def test_a_login_is_not_read_past_100_kb(limits, client):
    limits.policies(policy(key="post:username", count=["login_failed"]))
    response = client.post(
        "/api/plain/", {"username": "sam", "file": SimpleUploadedFile("x", bytes(100_000))}
    )
    assert (response.status_code, response.wsgi_request._read_started) == (400, False)


def test_a_broken_form_is_answered_as_it_is_without_a_policy(settings, limits, client):
    settings.ROOT_URLCONF = (path("api/", lambda request: HttpResponse(len(request.POST))),)
    limits.policies(policy(key="post:username"))
    assert client.generic("POST", "/api/", "x", "multipart/form-data").status_code == 400


def test_nested_json_is_read_unless_a_field_has_the_whole_name(limits, client):
    limits.policies(policy("1/m", key="post:user.email"))
    bodies = [{"user": {"email": "a"}}, {"user": {"email": "b"}}, {"user.email": "a", "user": {"email": "c"}}]
    assert [client.post("/api/plain/", body, JSON).status_code for body in bodies] == [200, 200, 429]


def test_a_field_that_requests_never_have_is_a_notice(limits, operator):
    def notices():
        limits.flush_log()
        return operator.get("/admin/ratelimit_app/policy/").context["notices"]

    limits.policies(policy(key="post:usrname"))
    operator.get("/api/plain/")
    assert notices() == []
    operator.post("/api/plain/", {"username": "sam"})
    assert notices() == ["No request has had post:usrname, so “api” counts by address. Is it misspelt?"]
    operator.post("/api/plain/", {"usrname": "sam"})
    assert notices() == []


checked = []


class RecordingBackend:
    def authenticate(self, request, username=None, handle=None, password=None):
        checked.append(handle if username is None else username)


class Credentials(Schema):
    username: str
    password: str


ninja = NinjaAPI(urls_namespace="logins")


@ninja.post("/json")
def json_login(request, credentials: Credentials):
    authenticate(request, **credentials.dict())


@ninja.post("/form")
def form_login(request, credentials: Form[Credentials]):
    authenticate(request, **credentials.dict())


def as_form(names):
    return "&".join(f"username={quote(str(name))}" for name in names) + "&password=x"


def as_json(names):
    fields = "".join(f'"username": {json.dumps(name, ensure_ascii=False)}, ' for name in names)
    return f'{{{fields}"password": "x"}}'


def as_both(names):
    return as_json(names[:1]).replace("{", f'{{"x": "&{as_form(names[1:])}&", ', 1)


def as_escaped_json(names):
    escapes = ["\\u0075sername", "+AHU-sername", "username"]
    fields = "".join(f'"{key}": {json.dumps(name)}, ' for key, name in zip(escapes, names, strict=False))
    return f'{{{fields}"password": "x"}}'


def as_multipart(names):
    fields = [*(("username", name) for name in names), ("password", "x")]
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    return "".join(part.format(*field) for field in fields) + "--b--\r\n"


NAMES = [
    "sam",
    " Sam ",
    "kim",
    "é",
    "e\N{COMBINING ACUTE ACCENT}",
    "\N{KELVIN SIGN}im",
    "a+b%41",
    "+AHM-am",
    7,
    1.0,
]
TYPES = [
    FORM,
    JSON,
    "multipart/form-data; boundary=b",
    "text/plain",
    "*/*",
    "multipart/*; boundary=b",
    FORM.upper(),
]
CHARSETS = [
    "utf-8",
    "UTF8",
    "latin-1",
    "cp1252",
    "utf-7",
    "utf-16",
    "utf-8-sig",
    "hex",
    "rot13",
    "ascii",
    "cp037",
]
SHAPES = [
    (as_form, FORM),
    (as_json, JSON),
    (as_both, FORM),
    (as_escaped_json, JSON),
    (as_multipart, TYPES[2]),
]


@pytest.mark.parametrize("url", ["/login/", "/api-token/", "/ninja/json", "/ninja/form"])
def test_the_name_that_is_checked_is_the_one_that_was_counted(settings, limits, client, monkeypatch, url):
    settings.ROOT_URLCONF = (*urls.urlpatterns, path("ninja/", ninja.urls))
    settings.AUTHENTICATION_BACKENDS = [f"{__name__}.RecordingBackend"]
    limits.policies(policy("9999/m", where='paths = ["/*"]', key="post:username", count=["login_failed"]))
    counted, reached = [], []
    monkeypatch.setattr(limiter().journal, "record", lambda permit: counted.append(permit.claims[0].subject))

    @hypothesis(max_examples=150)
    @given(
        st.lists(st.sampled_from(NAMES), min_size=1, max_size=3),
        st.sampled_from(SHAPES),
        st.none() | st.sampled_from(TYPES),
        st.none() | st.sampled_from(CHARSETS),
        st.sampled_from(["utf-8"] * 4 + ["utf-8-sig", "utf-16", "latin-1", "utf-7"]),
    )
    def send(names, shape, kind, charset, encoding):
        checked.clear()
        write, usual_kind = shape
        kind = (kind or usual_kind) + (f"; charset={charset}" if charset else "")
        response = client.generic("POST", url, write(names).encode(encoding, "replace"), kind)
        assert response.status_code in (200, 400, 415, 422)
        assert [sent_subject("post:username", name) for name in checked] in ([], counted[-1:])
        reached.extend(checked)

    send()
    assert len(reached) >= 10
