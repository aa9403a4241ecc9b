"""Answers to "why was I limited?", for the subject page and ratelimit_status."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.db import DatabaseError
from django.db.models import Q
from django.utils import translation

from ..conf import config
from ..core.digests import digest
from ..core.errors import gettext_noop
from ..core.matching import applies
from ..core.policy import covers_method
from ..core.rates import DAY
from ..core.rules import Rule
from ..http.decorated import all_rules, specs_of_view
from ..http.frameworks import endpoint_for
from ..http.keys import USER_KEYS
from ..http.routing import path_spellings, resolved
from ..models import RequestLog
from ..models.usage import Lead, Outcome
from ..policies.people import find_subject, names_of
from ..policies.source import catalog
from ..policies.subjects import USER, as_subject, keyed_digest, readable, value_subject
from ..usage import calendar, recorder
from ..usage.rollups import daily_usage
from .standing import Standing, standings

RECORDED = gettext_noop("the last one recorded, as it depends on the request")
MOST_PAIRS = 20
_RECENT = 200
_CALLER = re.compile(r"(user|ip|auth|sub|\w+\.\w+):")
_KINDS = ("user", "ip", "global", "header", "get", "post", "key", "auth", "sub")


@dataclass(frozen=True)
class Profile:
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
    found += _pairs_with(found + as_value)
    unused_keys = [subject for subject in as_value if not subject.startswith("post:")]
    return list(dict.fromkeys(found)) or unused_keys or list(filter(None, [find_subject(text)]))


def _pairs_with(parts: list[str]) -> list[str]:
    """The last day's subjects of several parts, such as an address and a username, that hold one of these."""
    policies = [name for name, rule in all_rules(catalog().snapshot).items() if len(rule.policy.key) > 1]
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
        list(dict.fromkeys(_recent(rows.values_list("subject", flat=True)[:_RECENT])))[:MOST_PAIRS]
        if parts
        else []
    )


def subjects_in_use(text: str) -> list[str]:
    """A user, an address or a subject of a known kind, and recorded subjects made from this value."""
    text, named = text.strip(), find_subject(text)
    certain = [named] if named and re.split("[:|]", named)[0] in (*_KINDS, *config().KEYS) else []
    hashed = [*_as_sent_value(text), f"key:{keyed_digest(text)}", f"auth:{digest(text)}"]
    readable_forms = [as_subject(text), *(readable(name, text) for name in config().KEYS)]
    recorder.flush()
    used = [
        one for one in (*hashed, *readable_forms) if _recent(_log(one)[:1]) or catalog().assigned_tier(one)
    ]
    return list(dict.fromkeys(certain + used))


def reported_subject(text: str) -> str:
    """For a filter: the text itself if usage is recorded under it, else whom it names."""
    exact = as_subject(text.strip())
    is_recorded = _log(exact).exists() or daily_usage(exact).exists()
    return exact if is_recorded else find_subject(text) or exact


def _recent(rows: Any) -> list[Any]:
    try:
        return list(rows)
    except DatabaseError:  # Counters can be read and reset without the log's database.
        return []


def _as_sent_value(value: str) -> list[str]:
    keys = {key for rule in all_rules(catalog().snapshot).values() for key in rule.policy.key}
    return [value_subject(key, value) for key in sorted(keys) if ":" in key]


def tier_and_reason(subject: str) -> tuple[str, str]:
    known = catalog()
    tier, reason = known.tier_outside_request(subject)
    last = next(filter(None, _recent(_log(subject).values_list("tier", flat=True)[:_RECENT])), None)
    if subject.startswith(USER):
        depends_on_request = bool(config().TIER_RESOLVER)
    else:  # A key or an address takes the tier of whoever used it.
        depends_on_request = last != tier and not known.assigned_tier(subject)
    return (last, RECORDED) if last and depends_on_request else (tier, reason)


def _log(subject: str) -> Any:
    return RequestLog.objects.filter(subject=subject).order_by("-time")


def profile(subject: str) -> Profile:
    recorder.flush()
    known, log = catalog(), _log(subject)
    tier, reason = tier_and_reason(subject)
    used = set(_recent(log.values_list("policy", flat=True)[:_RECENT]))
    rules = [
        rule
        for name, rule in sorted(all_rules(known.snapshot).items())
        if rule.policy.mode != "off"
        and (name in used or can_count(rule, subject) or known.overrides(rule, subject))
    ]
    return Profile(
        subject,
        names_of([subject]).get(subject, subject),
        tier,
        reason,
        known.access_of(subject),
        not used and subject.startswith(("header:", "get:")),
        standings(known, [(rule, subject, tier) for rule in rules]),
        _recent(
            log.filter(Q(outcome=Outcome.REFUSED) | Q(outcome=Outcome.STOPPED, lead__gte=Lead.SUBJECT))[:20]
        ),
    )


def can_count(rule: Rule, subject: str) -> bool:
    keys, parts = rule.policy.key or ("user_or_ip",), subject.split("|")
    return len(keys) == len(parts) and all(
        _CALLER.match(part) if key in USER_KEYS else f"{part}:".startswith(f"{key}:")
        for key, part in zip(keys, parts, strict=True)
    )


def matching_rules(method: str, url: str) -> list[Rule]:
    """The policies that would cover a request, from the middleware, decorators and throttles."""
    snapshot, method = catalog().snapshot, method.strip().upper()
    path = "/" + unquote(urlsplit(url.strip()).path).lstrip("/")
    with translation.override(translation.get_language_from_path(path) or settings.LANGUAGE_CODE):
        match: Any = resolved(path)
    paths = path_spellings(path)
    rules = snapshot.matcher.find(method, paths, match.view_name if match else "")
    if match:
        endpoint, every = endpoint_for(match.func, method), all_rules(snapshot)
        names = list(endpoint.scopes) if endpoint else []
        for declaration, methods in specs_of_view(match.func, method):
            name = declaration.name if declaration.name in every else declaration.group
            if name in every and covers_method(every[name].policy.methods or methods, method):
                names.append(name)
        named = (every[name] for name in dict.fromkeys(names) if name in every)
        rules += [
            rule
            for rule in named
            if rule not in rules and rule.policy.mode != "off" and applies(rule, method, paths)
        ]
    return rules
