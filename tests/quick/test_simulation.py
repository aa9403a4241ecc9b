import gzip
import json

import pytest
from django.core.management import CommandError

from tests.harness.calls import command, policy
from tests.harness.live import ROOT

PUBLIC_LOG = ROOT.parent / "shared/traffic/access.log.gz"
PUBLIC_COUNTS = {5: 3083, 10: 1729, 30: 456, 60: 87}


def simulate(*options):
    return {
        run["algorithm"]: run for run in json.loads(command("ratelimit_simulate", "--format=json", *options))
    }


def line(
    address="192.0.2.1", time="10:00:00 +0000", request="GET /api/plain/", user="-", status=200, tail=""
):
    return f'{address} - {user} [17/May/2030:{time}] "{request} HTTP/1.1" {status} 5{tail}\n'


def per_address(amount):
    return policy(
        where='paths = ["/*"]', key="ip", limits=f'{{ rate = "{amount}/m", algorithm = "fixed_window" }}'
    )


@pytest.fixture
def replay(tmp_path):
    def run(toml, *logs):
        (tmp_path / "p.toml").write_text(toml)
        for number, log in enumerate(logs):
            (tmp_path / f"{number}.log").write_bytes(log if isinstance(log, bytes) else log.encode())
        files = sorted(tmp_path.glob("*.log"))
        return json.loads(
            command("ratelimit_replay", *files, "--policies", tmp_path / "p.toml", "--format=json")
        )

    return run


def test_bursts_at_a_boundary():
    runs = simulate("--rate", "10/s", "--traffic", "boundary")
    assert (runs["fixed_window"]["share_through"], runs["fixed_window"]["busiest_second"]) == (1, 20)
    assert runs["sliding_log"]["busiest_second"] == runs["leaky_bucket"]["busiest_second"] == 10
    assert runs["leaky_bucket"]["average_wait"] > 0
    assert "2.0 times the limit" in command("ratelimit_simulate")


@pytest.mark.parametrize("traffic", ["steady", "spike", "boundary", "burst", "random"])
def test_every_request_is_on_the_timeline(traffic):
    runs = simulate("--traffic", traffic, "--rate", "30/m")
    for run in runs.values():
        drawn = sum(column[kind] for column in run["timeline"] for kind in ("passed", "delayed", "refused"))
        assert drawn == run["requests"] > 0
    assert runs["sliding_log"]["busiest_period"] <= 30
    assert runs == simulate("--traffic", traffic, "--rate", "30/m")


def test_a_cap_limits_work_in_flight():
    slow = ("--rate", "100/s", "--traffic", "steady", "--duration", "10")
    assert simulate(*slow)["sliding_log"]["most_in_flight"] == 1000
    assert simulate(*slow, "--in-flight", "50")["sliding_log"]["most_in_flight"] == 50


def test_impatient_retries_multiply_the_load_most():
    loads = [
        simulate("--traffic=burst", "--clients", kind)["token_bucket"]["load_multiplier"]
        for kind in ("give_up", "backoff", "retry")
    ]
    assert 1 == loads[0] < loads[1] < loads[2] / 5


@pytest.mark.parametrize(
    "options",
    [
        "--rate=1000000/s",
        "--seconds=99999",
        "--clients=retry --deadline=9999",
        "--rate=0/s",
        "--duration=nan",
    ],
)
def test_an_oversized_or_senseless_run_is_refused(options):
    with pytest.raises(CommandError, match=r"^--(rate|deadline|duration): "):
        simulate(*options.split())


def test_logs_merge_in_time_order_whatever_their_form(replay):
    late = line(time="12:00:30 +0200", tail=' "-" "curl" 0.003 extra') + line("2001:db8::2") * 2
    early = "\ufeff" + (line() + "\n" + line("2001:db8::1", request="GET http://x/api/pl%61in/?a=1")).replace(
        "\n", "\r\n"
    )
    result = replay(policy("1/m"), gzip.compress(late.encode()), early + line(request="GET /free/"))
    assert [result[name] for name in ("requests", "skipped", "allowed", "refused", "uncovered")] == [
        6,
        0,
        3,
        3,
        1,
    ]
    assert result["refused_by_subject"] == {"ip:2001:db8::/64": 2, "ip:192.0.2.1": 1}
    assert result["refused_by_endpoint"] == {"/api/plain/": 3}


def test_a_replay_uses_statuses_users_and_views_and_names_its_blind_spots(replay):
    toml = policy("1/m", where='views = ["user"]', count=["2xx"]) + policy("9/m", "keys", key="header:X-Key")
    log = line(request="GET /api/users/1", status=500) * 3 + line(request="GET /api/users/2") * 2
    result = replay(
        toml, log + line(request="GET /api/users/3", user="sam lee") + line("", request="GET /api/users/4")
    )
    assert (result["requests"], result["refused_by_endpoint"]) == (7, {"/api/users/<str:key>": 1})
    assert "keys: the log does not show header:x-key" in result["notes"][-1]


def test_unreadable_lines_are_counted_and_shown(replay):
    junk = [
        "x" * 200_000 + "\n",
        line(time="25:00:00 +0000"),
        "2026-05-17 [info] " + line(request="GET /?key=hush"),
    ]
    result = replay(policy(), "".join(junk * 3) + line())
    assert (result["requests"], result["skipped"], len(result["skipped_examples"])) == (1, 9, 5)
    assert result["skipped_examples"][1].startswith("0.log:2: ")
    assert "hush" not in str(result)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("", "Common or Combined"),
        ('{"json": 1}\n', "Common or Combined"),
        (gzip.compress(line().encode() * 9)[:-9], "ended before"),
    ],
    ids=["empty", "json", "truncated"],
)
def test_a_file_that_cannot_be_read_is_an_error(replay, log, message):
    with pytest.raises(CommandError, match=message):
        replay(policy(), log)


if PUBLIC_LOG.exists():  # Elastic's example log, which is not ours to ship.

    @pytest.mark.parametrize("amount", PUBLIC_COUNTS)
    def test_real_traffic_in_a_replay(replay, amount):
        result = replay(per_address(amount), PUBLIC_LOG.read_bytes())
        assert (result["requests"], result["skipped"], result["refused"]) == (
            10_000,
            0,
            PUBLIC_COUNTS[amount],
        )
