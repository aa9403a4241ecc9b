"""Limits in tokens and other units."""

import tomllib

import pytest

from ratelimit_app import api, models
from ratelimit_app.core.errors import InvalidPolicy
from ratelimit_app.decorators import ratelimit
from ratelimit_app.policies.document import BadPolicyFile
from tests.harness.calls import command, policy, report
from tests.site.views import plain

PLAN = """
[policies.api]
paths = ["/api/*"]
cost = { tokens = 1000 }
limits = [
  { rate = "5/m" },
  { rate = "2500/m", unit = "tokens" },
  { rate = "9000/month", unit = "tokens", overage = 500 },
]
"""


def left(subject="job"):
    return api.peek("api", subject, 0).remaining_by_unit


def test_an_estimate_is_held_and_the_true_cost_settled(each_store, limits):
    limits.policies(PLAN)
    with api.acquire("api", "job", {"tokens": 1000}) as first, api.acquire("api", "job", {"Tokens": 1000}):
        refused = api.hit("api", "job", {"tokens": 1000})
        assert (refused.allowed, refused.exhausted_units, left()) == (
            False,
            ("tokens",),
            {"requests": 3, "tokens": 500},
        )
        first.set_cost({"tokens": 200})
        first.set_cost(2)
    assert left() == {"requests": 2, "tokens": 1300}
    assert (report(), report("subject", "--unit", "TOKENS")) == ({"api": (2, 1, 3)}, {"job": (2, 1, 1200)})
    command("ratelimit_aggregate")
    assert (report(), report("policy", "--unit", "tokens")) == ({"api": (2, 1, 3)}, {"api": (2, 1, 1200)})


def test_a_unit_that_costs_nothing_is_refused_once_none_remains(each_store, limits):
    limits.policies(PLAN)
    assert api.hit("api", "job", {"tokens": 2499}).allowed and api.hit("api", "job").allowed
    limits.advance(10)
    api.hit("api", "job", {"tokens": 1})
    assert api.hit("api", "job").retry_after == 50
    limits.advance(50)
    assert api.hit("api", "job").allowed


def test_headers_show_each_unit_and_a_refusal_says_which_ran_out(limits, caller):
    limits.policies(PLAN)
    first, _, third = (caller.get("/api/plain/", headers={"Origin": "https://shop.test"}) for _ in range(3))
    assert (first["X-RateLimit-Remaining"], first["X-RateLimit-Remaining-Tokens"]) == ("4", "1500")
    assert '"api-1m-tokens";r=1500' in first["RateLimit"]
    assert '"api-1mo-tokens";q=9500;w=2592000;qu="tokens"' in first["RateLimit-Policy"]
    assert "X-RateLimit-Limit-Tokens" in first["Access-Control-Expose-Headers"]
    assert (third.json()["exhausted-units"], third.json()["detail"][:14]) == (["tokens"], "Out of tokens.")


def test_a_unit_that_no_limit_names_is_reported(limits, caplog, tmp_path, capsys):
    limits.policies(PLAN)
    with api.acquire("api", "job", {"tokns": 5}) as permit:
        permit.set_cost({"images": 5})
    assert ("in tokns of api" in caplog.text, "in images of api" in caplog.text) == (True, True)
    (tmp_path / "p.toml").write_text(PLAN.replace("{ tokens", "{ token"))
    command("ratelimit_import", tmp_path / "p.toml")
    assert "No limit counts “token”" in capsys.readouterr().err


@pytest.mark.parametrize("cost", [{"tokens": -1}, {"tokens": 1.5}, {"two words": 1}, {"a": 1, "A": 2}, [1]])
def test_a_bad_cost_is_an_error(limits, cost):
    limits.policies(PLAN)
    with pytest.raises(ValueError, match=r"cost|unit"):
        api.hit("api", "job", cost)


def test_the_file_keeps_units_and_costs_by_view_take_the_highest_of_each(limits, client):
    text = PLAN + 'costs = { "pla*" = { tokens = 7 }, plain = 2, "*ain" = { tokens = 9 } }\n'
    limits.policies(text)
    exported, given = (tomllib.loads(one)["policies"]["api"] for one in (command("ratelimit_export"), text))
    assert exported.items() >= given.items()
    client.get("/api/plain/")
    assert left("ip:127.0.0.1") == {"requests": 3, "tokens": 2491}


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ('{ rate = "5/m", overage = 1 }', "Only a quota"),
        ('{ rate = "5/d", overage = "lots" }', "not a whole number"),
        ('{ rate = "5/d", overage = -1 }', "not a whole number"),
        ('{ in_flight = 1, unit = "tokens" }', "takes no unit"),
        ('{ rate = "5/m", unit = "a b" }', "not a unit"),
        ('{ rate = "5/m", unit = "x" }, { rate = "6/m", unit = "X" }', "contradict"),
    ],
)
def test_what_makes_no_sense_is_refused(limits, limit, said):
    with pytest.raises(BadPolicyFile, match=said):
        limits.policies(policy(limits=limit))


def test_an_override_changes_only_its_unit_and_keeps_the_overage(limits):
    limits.policies(PLAN)
    saved = {"subject": "job", "policy": models.Policy.objects.get()}
    models.Override.objects.create(**saved, rate="100/month", unit="tokens")
    models.Override.objects.create(**saved, rate="unlimited")
    assert left() == {"tokens": 600}


def test_decorators_take_units_and_refuse_what_could_never_pass(limits, rf, own_declarations):
    tokens = ratelimit("chat", rate="250/m", unit="tokens", cost={"tokens": 100})
    view = ratelimit("chat", rate="60/m")(tokens(plain))
    assert [view(rf.get("/")).status_code for _ in range(3)] == [200, 200, 429]
    with pytest.raises(InvalidPolicy, match="never fits 60/m"):
        ratelimit("old", rate="60/m")(ratelimit("old", rate="40000/m", cost=1000)(plain))
    with pytest.raises(InvalidPolicy, match="A number is requests"):
        ratelimit(rate="40000/m", unit="tokens", cost=1000)
