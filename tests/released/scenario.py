"""Runs inside the test site, under a release or under this checkout, so it keeps to documented names.

`use` leaves something of every kind in the database and the store. `observe` reads it all back.
"""

import io
import json
from datetime import UTC, datetime, timedelta

from django.contrib.auth.models import Group
from django.core.management import call_command
from django.http import HttpResponse
from django.test import Client, RequestFactory
from rest_framework.authtoken.models import Token

from ratelimit_app import api, models, testing
from ratelimit_app.decorators import ratelimit
from tests.site.models import Member

NOW = datetime(2030, 1, 7, 12, 30, tzinfo=UTC)
COUNTED = ["fixed", "monthly", "log", "counter", "large", "token", "leaky", "penalty"]
open_streams = []


@ratelimit("by-function", key=lambda group, request: "sam@example.com", rate="99/d")
def keyed_by_function(request):
    return HttpResponse()


def command(*arguments):
    output = io.StringIO()
    call_command(*arguments, stdout=output)
    return output.getvalue()


def signed_in(handle):
    client = Client()
    client.force_login(Member.objects.get(handle=handle))
    return client


def remaining_by_kind_of_key():
    """One request for each kind. A subject that had changed would find a fresh counter."""
    client, login = Client(), {"username": " \N{FULLWIDTH LATIN CAPITAL LETTER S}am"}
    responses = {
        "ipv4": client.get("/api/users/ip"),
        "ipv6": client.get("/api/users/ip", REMOTE_ADDR="2001:db8::1"),
        "no address": client.get("/api/users/ip", REMOTE_ADDR=""),
        "user": signed_in("sam").get("/api/users/user"),
        "header": client.get("/api/users/header", headers={"X-Api-Key": "hush"}),
        "bearer": client.get("/api/users/bearer", headers={"Authorization": "Bearer hush"}),
        "token": client.get("/api/users/bearer", headers={"Authorization": "Token hush"}),
        "get": client.get("/api/users/get?key=hush"),
        "form": client.post("/api/users/post", login),
        "json": client.post("/api/users/post", {"username": "kim"}, "application/json"),
        "tenant": client.get("/api/users/tenant", headers={"X-Tenant": "acme"}),
        "long tenant": client.get("/api/users/tenant", headers={"X-Tenant": "x" * 300}),
        "pair": client.post("/api/users/pair", login),
        "ninja": client.get("/api/ninja/sync", headers={"Authorization": "Token abc"}),
        "function": keyed_by_function(RequestFactory().get("/")),
        "declared": client.get("/api/search/"),
        "declared variants": client.post("/signup/", login),
    }
    return {kind: int(response["X-RateLimit-Remaining"]) for kind, response in responses.items()}


def add_customers():
    sam, kim = (
        Member.objects.create(id=f"{number:032}", handle=handle)
        for number, handle in enumerate(["sam", "kim"], 1)
    )
    Token.objects.create(user=sam, key="abc")
    kim.groups.add(Group.objects.get(name="Customers"))
    api.assign_tier("tenant:acme", "pro", until=NOW + timedelta(days=30))
    policy = models.Policy.objects.get(name="api")
    models.Override.objects.create(subject=f"user:{sam.pk}", policy=policy, rate="20/m", note="Agreed")
    models.AccessRule.objects.create(subject="net:192.0.2.0/24", action="deny")
    models.AccessRule.objects.create(subject="net:192.0.2.7/32", action="allow")


def sells_tokens():
    """Units, accounts and grants came with 2.0.0, whose policy file is the first to have this policy."""
    return models.Policy.objects.filter(name="chat").exists()


def sell_tokens():
    account = api.Account("globex", tier="pro", renews="2029-12-15", name="Globex")
    api.hit("chat", account, {"tokens": 300})
    api.grant("chat", account, 50, "tokens", idempotency_key="top-up")
    api.record("chat", account, {"tokens": 900}, idempotency_key="batch")


def tokens_sold():
    subject = "tenant:globex"
    return {
        "statements": command("ratelimit_statements", "--policy", "chat", "--format", "csv"),
        "remaining": api.peek("chat", subject).remaining_by_unit,
        "granted again": api.grant("chat", subject, 50, "tokens", idempotency_key="top-up"),
        "recorded again": api.record("chat", subject, {"tokens": 900}, idempotency_key="batch"),
        "revisions": models.Revision.objects.count(),
    }


def use():
    testing.freeze(NOW - timedelta(days=1))
    add_customers()
    api.hit("monthly", "tenant:reset", 9)
    testing.advance(1)
    api.reset("monthly", "tenant:reset")
    command("ratelimit_aggregate")
    testing.freeze(NOW - timedelta(minutes=45))
    for name in ("log", "counter", "large"):
        api.hit(name, "tenant:a", 4)
    testing.freeze(NOW)
    for name in COUNTED:
        api.hit(name, "tenant:a", 3)
        api.hit(name, "tenant:a", 3)
    for client in (Client(), signed_in("sam"), signed_in("kim")):
        for _ in range(3):
            client.get("/api/plain/")
    remaining_by_kind_of_key()
    if sells_tokens():
        sell_tokens()
    open_streams.append(Client().get("/api/stream/"))
    testing.flush_log()


def observe():
    testing.freeze(NOW + timedelta(seconds=2))
    found = {"export": command("ratelimit_export")}
    for by in ("policy", "subject", "tier", "endpoint"):
        found[f"report by {by}"] = json.loads(command("ratelimit_report", "--by", by, "--format", "json"))
    found["resets"] = list(models.QuotaReset.objects.values_list("policy", "subject"))
    subjects = [(name, "tenant:a") for name in COUNTED] + [
        ("monthly", "tenant:reset"),
        ("large", "tenant:acme"),
    ]
    subjects += [("api", user) for user in Member.objects.order_by("id")]
    for name, subject in subjects:
        decision = api.peek(name, subject)
        found[f"{name} for {subject}"] = [decision.allowed, decision.remaining]
    found["waits"] = [api.peek(name, "tenant:a", 5).retry_after for name in ("log", "counter", "penalty")]
    found["slot"] = Client().get("/api/stream/").status_code
    found["entries"] = [Client().get("/free/", REMOTE_ADDR=f"192.0.2.{n}").status_code for n in (1, 7)]
    found["remaining"] = remaining_by_kind_of_key()
    if sells_tokens():
        found["tokens"] = tokens_sold()
    print(json.dumps(found, indent=1))
