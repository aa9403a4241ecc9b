import tomllib
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError

from ratelimit_app import api, models
from tests.harness.calls import command, passes, policy
from tests.harness.desk import START

FILE = """
[tiers.free]
default = true

[tiers.pro]
groups = ["Customers"]
rank = 10

[policies.api]
paths = ["/api/*"]
views = ["shop:*"]
exclude = ["/api/health"]
methods = ["GET", "POST"]
key = ["user_or_ip", "header:x-team"]
cost = 0
mode = "shadow"
on_store_failure = "closed"
count = ["2xx", "login_failed"]
penalty = "15m"
limits = [
  { rate = "60/m" },
  { tier = "anonymous", rate = "unlimited" },
  { tier = "pro", rate = "50/s", algorithm = "token_bucket", burst = 100 },
  { tier = "pro", rate = "1,000,000 per month" },
  { tier = "pro", algorithm = "concurrency", in_flight = 10 },
]
"""


@pytest.fixture
def load(limits, tmp_path):
    def run(content, *options):
        (tmp_path / "file.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return command("ratelimit_import", tmp_path / "file.toml", *options)

    return run


def test_a_file_round_trips(load):
    assert "created policy api" in load(FILE)
    assert tomllib.loads(exported := command("ratelimit_export")) == tomllib.loads(FILE)
    assert load(exported, "--prune") == "No changes.\n"
    assert load(FILE.replace("60/m", "61/m").replace("shadow", "off")).startswith(
        "updated policy api: mode, limits\n  mode: shadow -> off\n"
    )


def test_a_file_as_people_save_and_type_it(load):
    load(FILE)
    typed = (
        FILE.replace('"GET"', '" get"').replace("shadow", "Shadow").replace("token_bucket", "Token Bucket")
    )
    typed = typed.replace("header:x-team", "Header: X-Team").replace("60/m", "60 / MIN")
    assert load(b"\xef\xbb\xbf" + typed.replace("\n", " \r\n").encode()) == "No changes.\n"


def test_a_dry_run_saves_nothing(load, client):
    assert "created policy api" in load(policy(), "--dry-run")
    assert not models.Policy.objects.exists()
    assert passes(client) == 10


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (policy(name="b", pathz=["/"]), r"policies.b.pathz: unknown key. Did you mean paths"),
        ("[policy.b]", r"policy: unknown key. Did you mean policies"),
        (policy("9/fortnight", "b"), r"policies.b.limits\[1\].rate: '9/fortnight' is not a rate"),
        (
            policy(name="b", limits='{ rate = "1/s" }, { tier = "gold", rate = "2/s" }'),
            r"limits\[2\].tier: unknown tier 'gold'",
        ),
        (policy(name="b", limits='{ rate = "1/m" }, { rate = "2/60" }'), "policies.b.limits: .* contradict"),
        (policy(name="b", limits='{ rate = "1/m" }, { rate = "unlimited" }'), "contradict"),
        (policy(name="b", limits='{ tier = "anonymous", rate = "1/m" }'), "Add a limit with no tier"),
        (
            policy(name="b", limits='{ rate = "0/h", algorithm = "token_bucket", burst = 1 }'),
            "takes no burst",
        ),
        (policy(name="b", limits='{ rate = "1/s", algorithm = "leaky_bucket" }'), "needs a burst"),
        (policy(name="b", limits='{ rate = "1/s", algorithm = "leaky_bucket", burst = 32 }'), "at most 31"),
        (policy(name="b", limits='{ rate = "1/s", in_flight = 2 }'), "Only a concurrency limit"),
        (policy(name="b", limits="{ rate = 60 }"), "rate: must be text in quotes"),
        (policy(name="b", key="tenant"), "policies.b.key: Unknown key 'tenant'"),
        (policy(name="b", cost=True), "cost: must be a whole number"),
        (policy(name="b", cost=-1), "cost must be a whole number from 0"),
        (policy(name="b", where='paths = ["api/*"]'), "start with /"),
        (policy(name="b", count=["4x"]), "not a status"),
        (policy(name="b", penalty="forever"), "not a period"),
        ("[tiers.a]\ndefault = true\n[tiers.b]\ndefault = true", "only one can be the default"),
        ("[policies.b\n", "not valid TOML.*line 4"),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("a." * 100_000 + "a = 1", "nested too deeply"),
        ("#" * 5_000_000, "over 5 MB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_names_the_place_and_changes_nothing(load, bad, message):
    with pytest.raises(CommandError, match=message):
        load(policy() + bad)
    assert command("ratelimit_export") == ""


def test_a_file_that_is_missing_or_not_utf_8_is_named(load):
    with pytest.raises(CommandError, match="Line 2 is not UTF-8"):
        load("\n# é".encode("latin-1"))
    with pytest.raises(CommandError, match=r"nowhere\.toml: No such file"):
        command("ratelimit_import", "nowhere.toml")


def test_an_import_keeps_what_operators_added_and_prune_will_not_take_it(load):
    load(FILE + policy(name="spare"))
    api.assign_tier("tenant:acme", "pro")
    trial = Group.objects.create(name="Trial")
    models.TierAssignment.objects.create(
        group=trial, tier=models.Tier.objects.get(name="free"), until=START + timedelta(1)
    )
    models.Override.objects.create(subject="user:1", policy=models.Policy.objects.get(name="api"), rate="1/s")
    assert "deleted policy spare" in load(
        FILE.replace("60/m", "9/m").replace("true", "true\nrank = 1"), "--prune"
    )
    assert (models.TierAssignment.objects.count(), models.Override.objects.count()) == (3, 1)
    with pytest.raises(CommandError, match="policy api: it has overrides"):
        load("[policies]", "--prune")
    with pytest.raises(CommandError, match="The file is empty"):
        load("", "--prune")
    with pytest.raises(CommandError, match="tier free: it has assignments"):
        load(policy(), "--prune")
    assert "9/m" in command("ratelimit_export")


def test_an_import_warns_of_patterns_that_match_nothing(load, capsys):
    load(
        policy(
            where='views = ["login", "lgoin", "tests.site.views.named"]\npaths = ["/api/users/7", "/apy/*"]'
        )
    )
    assert (
        capsys.readouterr().err == "policies.api: “lgoin” matches no route. Did you mean “login”?\n"
        "policies.api: “/apy/*” matches no route.\n"
    )
