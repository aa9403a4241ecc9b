"""Right now, blocking, the look-up, billing by eye and erasure. These run on PostgreSQL and MariaDB too."""

import pytest
from django.contrib.admin.models import LogEntry
from rest_framework.authtoken.models import Token

from ratelimit_app import api, models
from tests.harness.calls import command, passes, policy, report
from tests.harness.forms import ADMIN, Tab

DAY = 86_400


def test_an_attack_over_a_network_stands_out_and_is_blocked_for_a_time(limits, operator):
    limits.policies(policy("5/m", key="ip") + policy("9/m", "pair", key=["ip", "view"]))
    passes(operator, count=99, REMOTE_ADDR="192.0.2.200")
    limits.advance(16 * 60)
    for number in range(12):
        passes(operator, count=3, REMOTE_ADDR=f"203.0.113.{number}")
    passes(operator, count=8, REMOTE_ADDR="198.51.100.1")
    models.AccessRule.objects.create(subject="net:203.0.113.77/32", action="allow")
    page = Tab(operator, "recentusage/")
    networks, busiest, refused = (ranking.lines[0] for ranking in page.context["rankings"])
    assert (page.context["allowed"], page.context["refused"]) == (41, 3)
    assert busiest["label"] == refused["label"] == "ip:198.51.100.1"
    assert (networks["label"], networks["traffic"].allowed, len(networks["traffic"].addresses)) == (
        "203.0.113.0/24",
        36,
        12,
    )

    asked = Tab(operator, f"subject/block/?now=1&subject={networks['subject']}")
    assert ("ip:203.0.113.11" in asked.text, "198.51" in asked.text, "stay exempt" in asked.text) == (
        True,
        False,
        True,
    )
    assert passes(operator, count=1, REMOTE_ADDR="203.0.113.99") == 1
    assert all(">blocked<" in asked.press("Block", seconds=900, note="flood").text for _ in range(2))
    assert operator.get("/free/", REMOTE_ADDR="203.0.113.99").status_code == 403
    limits.advance(901)
    assert operator.get("/free/", REMOTE_ADDR="203.0.113.99").status_code == 200


def test_a_block_never_hits_its_author_or_an_exemption_unseen(limits, operator):
    for subject in ("ip:127.0.0.1", f"user:{operator.session['_auth_user_id']}"):
        assert (
            "subject/block"
            not in Tab(operator, f"subject/block/?subject={subject}").page.request["PATH_INFO"]
        )
    stale = Tab(operator, "subject/block/?subject=org:7")
    models.AccessRule.objects.create(subject="org:7", action="allow")
    again = stale.press("Block")
    assert ("exempt by an allow entry" in again.text, models.AccessRule.objects.get().action) == (
        True,
        "allow",
    )
    again.press("Block")
    assert models.AccessRule.objects.get().action == "deny"
    models.AccessRule.objects.update(until=None, note="for good")
    assert "blocked already" in stale.press("Block").text
    assert models.AccessRule.objects.get().until is None


def test_the_look_up_finds_a_token_and_resets_one_limit(limits, operator, member):
    limits.policies(
        policy(limits='{ rate = "5/m" }, { rate = "50/month" }') + policy("99/m", "edge", key="ip")
    )
    user = member()
    models.Override.objects.create(
        subject=f"user:{user.pk}", policy=models.Policy.objects.get(name="api"), rate="7/m"
    )
    api.hit("api", user, 7)
    page = Tab(operator, "subject/").press("Look up", who=Token.objects.create(user=user).key)
    assert (page.text.count(">override<"), "<b>edge</b>" in page.text) == (1, True)
    both = page.press("Look it up too", who="192.0.2.1")
    assert [profile["name"] for profile in both.context["profiles"]] == ["sam", "ip:192.0.2.1"]
    assert "Reset api (1m) for sam" in page.press("Reset", number=1).text
    assert [reading.used for reading in api.peek("api", user).readings] == [7, 0]
    limits.policies(policy("5/h"))
    assert "Nothing was reset" in page.press("Reset").text


def test_a_raise_lowers_no_burst(limits):
    limits.policies(policy(limits='{ rate = "50/s", algorithm = "token_bucket", burst = 100 }'))
    for subject, rate in (("raised", "60/s"), ("lowered", "10/s")):
        models.Override.objects.create(subject=subject, policy=models.Policy.objects.get(), rate=rate)
    assert [api.peek("api", subject).remaining for subject in ("raised", "lowered")] == [100, 10]


def test_billing_by_eye(limits, operator, member):
    limits.policies(policy("99/m", key="header:X-Api-Key") + policy("2/m", "second", key="header:X-Api-Key"))
    passes(operator, count=9, HTTP_X_API_KEY="hush")
    api.hit("api", user := member("Sam Lee"), 40)
    limits.flush_log()
    user.delete()
    limits.advance(30 * DAY)
    url = dict(Tab(operator, "dailyusage/").context["ranges"])["Last month"]
    assert url.endswith("since=2030-01-01&last=2030-01-31")
    page = operator.get(url)
    top, refused = (panel["rows"] for panel in page.context["panels"][:2])
    assert (top[1]["label"], top[1]["values"]) == ("Sam Lee", ["1", "40"])
    log = operator.get(refused[0]["log"])
    assert sum(row.requests for row in log.context["cl"].result_list) == 7
    assert "From 01/01/2030" in log.text
    by_key = operator.get(f"{url}&subject=hush&policy=API")
    assert (by_key.context["tiles"][0].value, by_key.text.count("hush")) == ("2", 1)
    name = operator.get(url.replace("?", "csv/?subject=Sam Lee&"))["Content-Disposition"]
    assert name == 'attachment; filename="usage-sam-lee-by-subject-2030-01-01-to-2030-01-31.csv"'
    assert "No such customer" in operator.get(f"{url}&subject=user:99").text
    assert "Did you mean second?" in operator.get(f"{url}&policy=secnod").text


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ({"limits-0-in_flight": 2}, "cannot tell what a concurrency cap"),
        ({"limits-0-rate": "9/m", "limits-1-rate": "1/m"}, "lacks them"),
    ],
)
def test_a_preview_says_what_it_cannot_tell(limits, operator, rows, said):
    limits.policies("tiers.pro = {}\n" + policy("9/m", key="ip"))
    passes(operator, "/api/plain/?cost=0")
    url = f"{ADMIN}policy/preview/?id={models.Policy.objects.get().pk}"
    typed = {"name": "api", "mode": "enforce", "on_store_failure": "local", "key": "ip"}
    tier = {"limits-1-tier": models.Tier.objects.get(name="pro").pk} if len(rows) > 1 else {}
    assert said in operator.post(url, typed | rows | tier).text
    assert (
        operator.post(url, typed | {"limits-0-rate": "2/m"}).context["after"]["requests"] == 0
    )  # They were free.


@pytest.mark.parametrize("by", ["command", "page"])
def test_a_subject_is_erased_everywhere_and_totals_stay(limits, operator, client, member, by):
    limits.policies(
        "tiers.pro = {}\n" + policy("9/month") + policy("9/h", "pair", key=["user_or_ip", "view"])
    )
    user, customer = member(), client.__class__()
    subject = f"user:{user.pk}"
    customer.force_login(user)
    passes(customer, count=3), api.hit("api", f"{subject}0")
    command("ratelimit_aggregate")
    passes(customer, count=1)
    Tab(operator, "tierassignment/add/").press(subject="sam", tier=models.Tier.objects.get(name="pro").pk)
    Tab(operator, "accessrule/add/").press(subject="sam")
    models.AccessRule.objects.all().delete()
    totals = report()
    if by == "command":
        assert "Erased" in command("ratelimit_forget", "sam")
    else:
        asked = Tab(operator, f"subject/forget/?subject={subject}")
        assert all("Erased a subject" in asked.press("Erase").text for _ in range(2))
    assert (report(), set(report("subject"))) == (totals, {"erased", f"{subject}0"})
    assert (
        models.TierAssignment.objects.count(),
        LogEntry.objects.filter(object_repr__contains="sam").count(),
    ) == (0, 0)
    assert passes(customer) == 9


def test_old_addresses_are_merged(settings, limits, client):
    settings.RATELIMIT = {"ADDRESS_RETENTION_DAYS": 7}
    limits.policies(policy("9/m", key="ip") + policy("9/m", "pair", key=["view", "network"]))
    for address, days in (("192.0.2.1", 1), ("2001:db8::1", 7), ("198.51.100.1", 1)):
        passes(client, count=2, REMOTE_ADDR=address), api.hit("api", "org:7")
        command("ratelimit_aggregate")
        limits.advance(days * DAY)
    totals = report()
    command("ratelimit_prune")
    kept = {"ip:anonymous", "ip:198.51.100.1", "view:plain|network:198.51.100.0/24", "org:7"}
    assert set(report("subject")) == set(models.RequestLog.objects.values_list("subject", flat=True)) == kept
    assert report() == totals


@pytest.mark.parametrize(
    "query", ["60/m", "100/day", "5000/hour", "100/month", "10/s&clients=retry", "3/s&traffic=steady"]
)
def test_the_simulators_figures_and_sentences_agree(limits, operator, query):
    cards = Tab(operator, f"simulation/?rate={query}").context["cards"]
    for card in cards:
        figures, sentence = card["figures"], card["sentence"]
        assert ("never admitted more" in sentence) == (figures["busiest_period"] <= card["limit"])
        assert ("every request through." in sentence) == (figures["refused"] == 0)
        assert card["share"] == "100%" or f"Let {card['share']} through" in sentence
        assert all(float(tick.split()[0]) < 1000 for tick in card["chart"]["ticks"])
    if "steady" not in query:
        assert cards[0]["figures"]["busiest_period"] == 2 * cards[0]["limit"]
