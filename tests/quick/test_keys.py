import re

import pytest

from ratelimit_app.core.digests import digest
from tests.harness.calls import command, passes, policy, report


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


@pytest.mark.parametrize(
    ("header", "trusted", "sent", "subject"),
    [
        ("X-Real-IP", 1, "203.0.113.7:5000", "ip:203.0.113.7"),
        ("HTTP_X_REAL_IP", 2, "1.1.1.1, 10.0.0.9", "ip:10.0.0.9"),
        ("cf-connecting-ip", ["10.0.0.0/8"], "[2001:db8::1]:443", "ip:2001:db8::/64"),
        ("X-Real-IP", ["192.168.0.0/16"], "203.0.113.7", "ip:10.0.0.1"),
        ("X-Real-IP", [], "203.0.113.7", "ip:10.0.0.1"),
        ("X-Real-IP", 1, "", "ip:10.0.0.1"),
        ("Forwarded", 1, 'for=1.1.1.1, proto=https;For="[2001:db8::1]:47"', "ip:2001:db8::/64"),
        ("Forwarded", ["10.0.0.0/8"], 'for="1.1.1.1, for=203.0.113.7;by=x, for=10.0.0.2', "ip:203.0.113.7"),
        ("Forwarded", ["10.0.0.0/8"], "for=1.1.1.1, for=unknown", "ip:10.0.0.1"),
    ],
)
def test_only_the_named_header_is_read(settings, limits, client, header, trusted, sent, subject):
    settings.RATELIMIT = {"TRUSTED_PROXIES": trusted, "CLIENT_IP_HEADER": header}
    limits.policies(policy(key="ip"))
    headers = {"X-Forwarded-For": "9.9.9.9", header.removeprefix("HTTP_"): sent}
    client.get("/api/plain/", headers=headers, REMOTE_ADDR="10.0.0.1")
    assert list(report("subject")) == [subject]


@pytest.mark.parametrize(
    ("trusted", "peer"), [(["10.0.0.0/8"], "10.0.0.1"), (1, "10.0.0.1"), (None, ""), ([], "")]
)
def test_clients_that_share_an_address_are_a_notice_for_a_day(settings, limits, operator, trusted, peer):
    def notices():
        limits.flush_log()
        return " ".join(operator.get("/admin/ratelimit_app/policy/").context["notices"])

    settings.RATELIMIT = {"TRUSTED_PROXIES": trusted}
    limits.policies(policy(key="ip"))
    operator.get("/api/plain/", REMOTE_ADDR=peer, headers={"X-Real-IP": "203.0.113.7"} if trusted else {})
    assert "had no client address" in notices()
    limits.advance(86_401)
    assert notices() == ""


def test_a_network_is_a_24_or_a_48(limits, client):
    limits.policies(policy("1/m", key="network"))
    addresses = ["192.0.2.1", "192.0.2.200", "192.0.3.1", "2001:db8:1:1::1", "2001:db8:1:2::1"]
    assert [passes(client, count=1, REMOTE_ADDR=address) for address in addresses] == [1, 0, 1, 1, 0]
    assert "network:2001:db8:1::/48" in report("subject")
    for typed in ("192.0.2.9", "192.0.2.0/24"):
        assert "Reset api for network:192.0.2.0/24" in command("ratelimit_reset", typed)


def test_one_token_is_one_counter_however_it_is_spelt_and_is_found(limits, client):
    limits.policies(policy("3/m", key="header:authorization"))
    spellings = ["Token x", "token x", "Token  x", "TOKEN\tx "]
    assert [passes(client, count=1, headers={"Authorization": one}) for one in spellings] == [1, 1, 1, 0]
    assert list(report("subject")) == [f"header:authorization:{digest('Token x')}"]
    assert re.search(r"api +3 in any minute +3 +0", command("ratelimit_status", "x"))
