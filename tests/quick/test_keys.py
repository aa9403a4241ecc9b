import unicodedata

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.harness.calls import passes, policy, report

FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("trusted", "peer", "forwarded", "subject"),
    [
        (None, "198.51.100.1", "1.1.1.1", "ip:198.51.100.1"),
        ([], "10.0.0.1", "1.1.1.1", "ip:10.0.0.1"),
        (1, "10.0.0.1", "1.1.1.1, 203.0.113.7:50001", "ip:203.0.113.7"),
        (2, "10.0.0.1", "1.1.1.1,203.0.113.7, 10.0.0.2", "ip:203.0.113.7"),
        (2, "10.0.0.1", "1.1.1.1", "ip:10.0.0.1"),
        (["10.0.0.0/8"], "10.0.0.1", "1.1.1.1, 203.0.113.7:50001, 10.9.9.9", "ip:203.0.113.7"),
        (["10.0.0.0/8"], "::ffff:10.0.0.1", "[2001:db8::1]:443", "ip:2001:db8::/64"),
        (["10.0.0.0/8"], "198.51.100.1", "1.1.1.1", "ip:198.51.100.1"),
        (["10.0.0.0/8"], "10.0.0.1", "1.1.1.1, junk", "ip:10.0.0.1"),
        (["10.0.0.0/8"], "", "203.0.113.7", "ip:203.0.113.7"),
        (1, "", "\x00é" * 999, "ip:unknown"),
        (None, "", "", "ip:unknown"),
        (None, "2001:DB8::2", "", "ip:2001:db8::/64"),
        (None, "::ffff:192.0.2.1", "", "ip:192.0.2.1"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_client_address(settings, limits, client, trusted, peer, forwarded, subject):
    settings.RATELIMIT = {} if trusted is None else {"TRUSTED_PROXIES": trusted}
    limits.policies(policy(key="ip"))
    assert passes(client, REMOTE_ADDR=peer, HTTP_X_FORWARDED_FOR=forwarded) == 2
    assert list(report("subject")) == [subject]


def test_an_untrusted_proxy_is_logged_once_and_shown(limits, operator, caplog):
    limits.policies(policy(key="ip"))
    answers = [operator.get("/api/plain/", HTTP_X_FORWARDED_FOR=f"1.1.1.{n}").status_code for n in range(3)]
    assert answers == [200, 200, 429]
    assert caplog.text.count("TRUSTED_PROXIES") == 1
    limits.flush_log()
    assert b"arrive through a proxy" in operator.get("/admin/ratelimit_app/policy/").content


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
        ("[" * 100_000, "application/json"),
        ('["username"]', "application/json"),
        ('{"username": {"a": 1}}', "application/json"),
        ('{"username": " "}', "application/json"),
        (b"\xff\xfe\x00", "text/plain"),
        ("x", "multipart/form-data"),
        ("a=1&" * 5000, FORM),
        ("username=" + "x" * 3_000_000, FORM),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_strange_body_is_counted_by_address(limits, client, body, kind):
    limits.policies(policy(key="post:username"))
    assert client.generic("POST", "/api/plain/", body, kind).status_code == 200
    assert list(report("subject")) == ["ip:127.0.0.1"]


def test_header_and_query_values_are_stored_as_digests(limits, client):
    limits.policies(policy(key="header:X-Api-Key") + policy("9/m", "pair", key=["ip", "get:token"]))
    assert passes(client, "/api/users/hush?token=hush", headers={"x-api-key": "hush"}) == 2
    assert passes(client, headers={"x-api-key": "other"}) == 2
    assert len(report("subject")) == 4
    assert "hush" not in str([report("subject"), report("endpoint")])


def test_a_global_key_is_one_counter(limits, client):
    limits.policies(policy(key="global"))
    assert passes(client, REMOTE_ADDR="192.0.2.1") + passes(client, REMOTE_ADDR="192.0.2.2") == 2


def test_a_named_key_is_readable_unless_it_could_not_be_stored(settings, limits, client):
    settings.RATELIMIT = {"KEYS": {"tenant": "tests.site.hooks.tenant"}}
    limits.policies(policy(key="tenant"))
    for name in ("acme", "a\x00b", "x" * 5000, ""):
        assert passes(client, HTTP_X_TENANT=name) == 2
    subjects = set(report("subject"))
    assert {"tenant:acme", "ip:127.0.0.1"} < subjects
    assert all(subject.isprintable() and len(subject) < 50 for subject in subjects)


def test_project_code_that_raises_neither_lifts_the_limit_nor_leaks(settings, limits, client, member, caplog):
    settings.RATELIMIT = {
        "KEYS": {"tenant": "tests.site.hooks.broken"},
        "TIER_RESOLVER": "tests.site.hooks.broken",
    }
    limits.policies(policy(key=["tenant", "user"]))
    client.force_login(member())
    assert passes(client, HTTP_X_SECRET="hush") == 2
    assert caplog.text.count("raised KeyError") == 2
    assert "hush" not in caplog.text


def test_a_body_that_reads_two_ways_cannot_choose_its_subject(limits, client):
    limits.policies(policy(key="post:username"))
    bodies = [f'{{"username": "sam", "x": "&username={number}&"}}' for number in range(5)]
    assert [client.post("/api/plain/", body, FORM).status_code for body in bodies] == [
        200,
        200,
        429,
        429,
        429,
    ]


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


@pytest.mark.parametrize("charset", ["hex", "rot13", "zlib", "undefined", "punycode", "utf-16"])
def test_a_strange_charset_is_answered_by_the_view_and_charged(limits, client, charset):
    limits.policies(policy(key="post:username"))
    kind = f"application/json; charset={charset}"
    answers = [client.generic("POST", "/api/echo/", b'{"username": "a"}', kind) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
