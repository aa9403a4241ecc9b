"""Answers to "why was I limited?", for the subject page and ratelimit_status."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from ..callers.keys import can_count
from ..callers.subjects import ADDRESSES, neighbourhood
from ..callers.users import names_of
from ..core.errors import gettext_noop
from ..core.rates import DAY
from ..core.rules import Rule
from ..models import RequestLog
from ..models.usage import Lead, Outcome
from ..policies.catalog import Tier
from ..policies.discovery import all_rules
from ..runtime.limiter import limiter, log_is_readable
from ..usage import calendar
from ..usage.erasure import holding
from ..usage.reports import REFUSALS
from . import typed
from .standing import Standing, standings
from .typed import from_log

RECORDED = gettext_noop("the last one recorded, as it depends on the request")
MOST_PAIRS = 60
_RECENT = 200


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
    by_address: Sequence[Rule]  # They count its requests too, but under an address that is not known here.
    refusals: list[RequestLog]

    @property
    def is_refused(self) -> bool:
        return any(standing.is_refusing for standing in self.standings)


def subjects_for(text: str) -> list[str]:
    """All that the text could stand for, the likeliest first, and no key as typed. Raises UnknownSubject."""
    if not text.strip():
        raise typed.unknown(text)
    subjects, as_value = typed.subjects_named(text), typed.as_sent_value(text)
    if "network" in typed.keys_in_use():
        subjects += [
            neighbourhood(subject) for subject in subjects if subject.startswith("ip:") and "|" not in subject
        ]
    # A login policy knows a user by what they posted, which may not be what was typed here.
    posted = [value for name in names_of(subjects).values() for value in typed.as_sent_value(name)]
    subjects += _pairs_with(subjects + as_value + posted + typed.with_any_scheme(text))
    if subjects:
        return list(dict.fromkeys(subjects))
    unused_keys = [subject for subject in as_value if not subject.startswith("post:")]
    if unused_keys and not typed.near_matches(text):
        return unused_keys
    return [typed.one_subject(text)]


def _pairs_with(parts: list[str]) -> list[str]:
    """Those of the last day."""
    rules = all_rules(limiter().catalog().snapshot).values()
    policies = [rule.logged_as for rule in rules if len(rule.policy.key) > 1]
    rows = RequestLog.objects.filter(holding(*parts), policy__in=policies, time__gte=calendar.now() - DAY)
    subjects = from_log(rows.order_by("-time").values_list("subject", flat=True)[: _RECENT * 10])
    return list(dict.fromkeys(subjects))[:MOST_PAIRS]


def tier_and_reason(subject: str) -> Tier:
    catalog = limiter().catalog()
    caller = limiter().accounts.caller_behind(catalog, subject)
    tier = catalog.tier_of(subject, caller)
    if caller.subject or caller.account_tier or catalog.tier_of(subject, None).name:
        return tier
    # A key or an address takes the tier of whoever used it.
    recent_tiers = from_log(_log(subject).values_list("tier", flat=True)[:_RECENT])
    recorded = next(filter(None, recent_tiers), "")
    last = catalog.snapshot.saved.tier_records.to_shown(recorded) or tier.name
    return tier if last == tier.name else Tier(last, RECORDED)


def _log(subject: str) -> QuerySet[RequestLog]:
    return RequestLog.objects.filter(subject=subject).order_by("-time")


def profiles(subjects: Sequence[str]) -> list[Profile]:
    """Those that are being refused come first, and with them any refused address that a pair holds."""
    found = [profile(subject) for subject in subjects] + refused_addresses(subjects)
    return sorted(found, key=lambda one: not one.is_refused)


def refused_addresses(subjects: Sequence[str]) -> list[Profile]:
    """A login lock-out is often a penalty on the address, when all that support was told is a username."""
    parts = dict.fromkeys(part for subject in subjects for part in subject.split("|"))
    addresses = [part for part in parts if part.startswith(ADDRESSES) and part not in subjects]
    return [found for found in map(profile, addresses) if found.is_refused]


def profile(subject: str) -> Profile:
    log_is_readable()
    catalog, log = limiter().catalog(), _log(subject)
    tier, reason = tier_and_reason(subject)
    used = set(from_log(log.values_list("policy", flat=True)[:_RECENT]))
    active = [rule for _, rule in sorted(all_rules(catalog.snapshot).items()) if rule.policy.mode != "off"]
    rules = [
        rule
        for rule in active
        if rule.logged_as in used or can_count(rule.policy.key, subject) or catalog.overrides(rule, subject)
    ]
    has_address = any(part.startswith(ADDRESSES) for part in subject.split("|"))
    by_address = [rule for rule in active if not rule.is_shadow and {"ip", "network"} & set(rule.policy.key)]
    refused = Q(outcome=Outcome.REFUSED) | Q(outcome__in=REFUSALS, lead__gte=Lead.SUBJECT)
    refusals = from_log(log.filter(refused)[:20])
    for row in refusals:
        row.policy = catalog.snapshot.saved.policy_records.to_shown(row.policy)
    claims = [catalog.claim(rule, subject, 0, None, tier=tier) for rule in rules]
    return Profile(
        subject=subject,
        name=names_of([subject]).get(subject, subject),
        tier=tier,
        tier_reason=reason,
        access=catalog.access_of(subject, None, catalog.network_of(subject)),
        is_unused_key=not used and subject.startswith(("header:", "get:")),
        standings=sorted(standings(catalog, claims), key=lambda standing: not standing.is_refusing),
        by_address=[] if has_address or subject == "global" else by_address,
        refusals=refusals,
    )
