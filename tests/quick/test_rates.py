from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from ratelimit_app.core.errors import InvalidPolicy
from ratelimit_app.core.rates import parse_rate


@pytest.mark.parametrize(
    ("text", "amount", "code"),
    [
        ("10/s", 10, "1s"),
        ("100/5m", 100, "5m"),
        ("100/300", 100, "5m"),
        ("60/min", 60, "1m"),
        ("100/M", 100, "1m"),
        ("100/H", 100, "1h"),
        ("  1000 /  Hour ", 1000, "1h"),
        ("1,000 per day", 1000, "1d"),
        ("5\N{NO-BREAK SPACE}PER 24 hours", 5, "1d"),
        ("100/week", 100, "1w"),
        ("100/month", 100, "1mo"),
        ("9/3 months", 9, "3mo"),
        ("0/s", 0, "1s"),
    ],
)
def test_a_rate_means_what_it_says(text, amount, code):
    rate = parse_rate(text)
    assert (rate.amount, rate.period.code) == (amount, code)


def test_unlimited_is_no_rate():
    assert parse_rate(" Unlimited ") is None


@pytest.mark.parametrize(
    "text",
    [
        "100/fortnight",
        "10/0s",
        "-1/m",
        "1,00/s",
        "1.000/d",
        "10",
        "10/",
        "/s",
        "",
        "5/ms",
        "1/400d",
        "9" * 5000 + "/s",
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_shows_the_accepted_forms(text):
    with pytest.raises(InvalidPolicy, match="1,000 per day"):
        parse_rate(text)


@pytest.mark.parametrize(
    ("rate", "now", "start", "end"),
    [
        ("1/day", "2030-03-31T12:00", "2030-03-31", "2030-04-01"),  # 23 hours long.
        ("1/week", "2030-01-13T23:59", "2030-01-07", "2030-01-14"),
        ("1/month", "2028-02-29T00:00", "2028-02-01", "2028-03-01"),
        ("1/3 months", "2030-12-31T23:30", "2030-10-01", "2031-01-01"),
    ],
)
def test_long_windows_follow_the_local_calendar(rate, now, start, end):
    zone = ZoneInfo("Europe/Berlin")
    now, start, end = (
        int(datetime.fromisoformat(t).replace(tzinfo=zone).timestamp()) * 10**6 for t in (now, start, end)
    )
    assert parse_rate(rate).period.window(now, zone) == (start, end)
