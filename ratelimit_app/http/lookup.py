"""Answers to "why was I limited?", for the subject page and ratelimit_status."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.utils import translation

from ..conf import config
from ..core.digests import digest
from ..core.errors import gettext_noop
from ..core.matching import applies
from ..core.policy import covers_method
from ..core.rules import Rule
from ..models import RequestLog
from ..models.usage import Outcome
from ..policies.people import find_subject, names_of
from ..policies.source import catalog
from ..policies.subjects import USER, keyed_digest, readable, value_subject
from ..usage import recorder
from .decorated import all_rules, specs_of_view
from .frameworks import endpoint_for
from .keys import USER_KEYS
from .routing import path_spellings, resolved
from .standing import Standing, standings

RECORDED = gettext_noop("the last one recorded, as it depends on the request")
_RECENT = 200


@dataclass(frozen=True)
class Profile:
    subject: str
    name: str
    tier: str
    tier_reason: str
    access: str
    standings: list[Standing]
    refusals: list[RequestLog]


def subjects_for(text: str) -> list[str]:
    """The subject that the text names, then those that it would be as the value of a key."""
    named = find_subject(text)
    if named:
        return list(dict.fromkeys([named, *known_subjects(text)]))
    return (known_subjects(text) or _as_sent_value(text)) if text.strip() else []


def known_subjects(value: str) -> list[str]:
    """The subjects in use that came from this value of a key."""
    value = value.strip()
    others = [
        f"key:{keyed_digest(value)}",
        f"auth:{digest(value)}",
        *(readable(name, value) for name in config().KEYS),
    ]
    if value.isprintable() and ":" not in value:
        others.append(value)  # api.hit takes any text.
    recorder.flush()
    return [
        subject
        for subject in (*_as_sent_value(value), *others)
        if RequestLog.objects.filter(subject=subject).exists() or catalog().assigned_tier(subject)
    ]


def _as_sent_value(value: str) -> list[str]:
    keys = {key for rule in all_rules(catalog().snapshot).values() for key in rule.policy.key}
    return [value_subject(key, value) for key in sorted(keys) if ":" in key]


def tier_and_reason(subject: str) -> tuple[str, str]:
    known = catalog()
    tier, reason = known.tier_outside_request(subject)
    last = next(filter(None, _log(subject).values_list("tier", flat=True)[:_RECENT]), None)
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
    used = set(log.values_list("policy", flat=True)[:_RECENT])
    rules = [
        rule
        for name, rule in sorted(all_rules(known.snapshot).items())
        if rule.policy.mode != "off"
        and (name in used or _can_count(rule, subject) or known.overrides(rule, subject))
    ]
    return Profile(
        subject,
        names_of([subject]).get(subject, subject),
        tier,
        reason,
        known.access_of(subject),
        standings(known, [(rule, subject, tier) for rule in rules]),
        list(log.filter(outcome=Outcome.REFUSED)[:20]),
    )


def _can_count(rule: Rule, subject: str) -> bool:
    keys, parts = rule.policy.key or ("user_or_ip",), subject.split("|")
    return len(keys) == len(parts) and all(
        part.startswith((USER, "ip:", "auth:")) if key in USER_KEYS else f"{part}:".startswith(f"{key}:")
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
