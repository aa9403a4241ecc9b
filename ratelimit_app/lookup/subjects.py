"""Answers to "why was I limited?", for the subject page and ratelimit_status."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from django.db import DatabaseError
from django.db.models import Q, QuerySet

from ..callers.credentials import schemes
from ..callers.keys import KINDS, can_count, kind_of, sent_subject
from ..callers.subjects import as_subject, is_caller, keyed_digest, neighbourhood, readable
from ..callers.users import accounts_named, find_subject, names_of
from ..conf import config
from ..core.digests import digest
from ..core.errors import gettext_noop
from ..core.rates import DAY
from ..models import RequestLog
from ..models.usage import Lead, Outcome
from ..policies.catalog import Tier
from ..policies.discovery import all_rules
from ..runtime.limiter import limiter, log_is_readable
from ..usage import calendar
from ..usage.reports import REFUSALS
from ..usage.rollups import daily_usage
from .standing import Standing, standings

T = TypeVar("T")

RECORDED = gettext_noop("the last one recorded, as it depends on the request")
MOST_PAIRS = 60
_RECENT = 200
_KINDS = (*KINDS, "key", "auth", "sub", "client")  # The words that subjects start with.


@dataclass(frozen=True)
class Profile:
    """All that the subject page shows of one subject."""

    subject: str
    name: str
    tier: str
    tier_reason: str
    access: str
    is_unused_key: bool
    standings: list[Standing]
    refusals: list[RequestLog]


def subjects_for(text: str) -> list[str]:
    """The subjects that the text could stand for, the likeliest first. A key is never among them as typed."""
    if not text.strip():
        return []
    found, as_value = subjects_in_use(text), _as_sent_value(text)
    if "network" in _keys_in_use():
        found += [
            neighbourhood(subject) for subject in found if subject.startswith("ip:") and "|" not in subject
        ]
    found += _pairs_with(found + as_value + _with_any_scheme(text))
    unused_keys = [subject for subject in as_value if not subject.startswith("post:")]
    return list(dict.fromkeys(found)) or unused_keys or list(filter(None, [find_subject(text)]))


def _pairs_with(parts: list[str]) -> list[str]:
    """The last day's subjects of several parts, such as an address and a username, that hold one of these."""
    policies = [
        name for name, rule in all_rules(limiter().catalog().snapshot).items() if len(rule.policy.key) > 1
    ]
    holds = Q()
    for part in parts:
        holds |= (
            Q(subject__startswith=f"{part}|")
            | Q(subject__contains=f"|{part}|")
            | Q(subject__endswith=f"|{part}")
        )
    rows = RequestLog.objects.filter(holds, policy__in=policies, time__gte=calendar.now() - DAY).order_by(
        "-time"
    )
    return (
        list(dict.fromkeys(_recent(rows.values_list("subject", flat=True)[: _RECENT * 10])))[:MOST_PAIRS]
        if parts
        else []
    )


def subjects_in_use(text: str) -> list[str]:
    """A user, an address or a subject of a known kind, and recorded subjects made from this value."""
    log_is_readable()
    text, named = text.strip(), find_subject(text)
    certain = [named] if named and re.split("[:|]", named)[0] in (*_KINDS, *config().KEYS) else []
    certain += [named] if named and is_caller(named) else accounts_named(text)
    hashed = [
        *_as_sent_value(text),
        *_with_any_scheme(text),
        f"key:{keyed_digest(text)}",
        f"auth:{digest(text)}",
    ]
    readable_forms = [as_subject(text), *(readable(name, text) for name in config().KEYS)]
    used = [
        one
        for one in (*hashed, *readable_forms)
        if _recent(_log(one)[:1]) or limiter().catalog().assigned_tier(one)
    ]
    return list(dict.fromkeys(certain + used))


def reported_subject(text: str) -> str:
    """For a filter: the text itself if usage is recorded under it, else whom it names."""
    exact = as_subject(text.strip())
    is_recorded = _log(exact).exists() or daily_usage(exact).exists()
    return exact if is_recorded else find_subject(text) or exact


def _recent(rows: Iterable[T]) -> list[T]:
    try:
        return list(rows) if limiter().log_probe.answers() else []
    except DatabaseError:  # Counters can be read and reset without the log's database.
        return []


def _keys_in_use() -> list[str]:
    return sorted(
        {key for rule in all_rules(limiter().catalog().snapshot).values() for key in rule.policy.key}
    )


def _as_sent_value(value: str) -> list[str]:
    return [
        subject for key in _keys_in_use() if kind_of(key).is_sent and (subject := sent_subject(key, value))
    ]


def _with_any_scheme(token: str) -> list[str]:
    """People have the bare token, and the Authorization header has a word before it."""
    key = "header:authorization"
    headers = (f"{scheme} {token}" for scheme in schemes().values()) if key in _keys_in_use() else ()
    return [subject for header in headers if (subject := sent_subject(key, header))]


def tier_and_reason(subject: str) -> Tier:
    known = limiter().catalog()
    caller = limiter().accounts.caller_behind(known, subject)
    tier = known.tier_of(subject, caller)
    if caller.subject or caller.account_tier or known.tier_of(subject, None).name:
        return tier
    # A key or an address takes the tier of whoever used it.
    last = next(filter(None, _recent(_log(subject).values_list("tier", flat=True)[:_RECENT])), tier.name)
    return tier if last == tier.name else Tier(last, RECORDED)


def _log(subject: str) -> QuerySet[RequestLog]:
    return RequestLog.objects.filter(subject=subject).order_by("-time")


def profile(subject: str) -> Profile:
    log_is_readable()
    known, log = limiter().catalog(), _log(subject)
    tier, reason = tier_and_reason(subject)
    used = set(_recent(log.values_list("policy", flat=True)[:_RECENT]))
    rules = [
        rule
        for name, rule in sorted(all_rules(known.snapshot).items())
        if rule.policy.mode != "off"
        and (name in used or can_count(rule.policy.key, subject) or known.overrides(rule, subject))
    ]
    return Profile(
        subject,
        names_of([subject]).get(subject, subject),
        tier,
        reason,
        known.access_of(subject, None, known.network_of(subject)),
        not used and subject.startswith(("header:", "get:")),
        standings(known, [known.claim(rule, subject, 0, None, tier=tier) for rule in rules]),
        _recent(
            log.filter(Q(outcome=Outcome.REFUSED) | Q(outcome__in=REFUSALS, lead__gte=Lead.SUBJECT))[:20]
        ),
    )
