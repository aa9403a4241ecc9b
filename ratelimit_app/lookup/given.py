"""Subjects and costs as a project's code gives them, and the slips in them that would lose money unseen."""

from collections.abc import Sequence

from .. import models
from ..callers.accounts import Account, Details
from ..callers.keys import can_count, gives
from ..callers.subjects import as_subject, readable
from ..conf import config
from ..core.costs import REQUESTS, Cost, as_table
from ..core.error_log import log_doubt
from ..core.policy import Policy
from ..core.rules import Claim, Rule
from ..policies.discovery import rules_named
from ..runtime.limiter import limiter
from .typed import has_known_kind


def subject_of(who: object, policy: str = "") -> str:
    """What an Account says of its tier, date and name is remembered, as if a request had said it."""
    if not isinstance(who, Account):
        return as_subject(who)
    catalog = limiter().catalog()
    rules = rules_named(catalog.snapshot, policy) if policy else []
    keys = {key for rule in rules for key in rule.named_keys} or set(config().KEYS)
    if len(keys) != 1:
        raise ValueError('It is not clear which KEYS entry this Account is for. Pass text such as "org:17".')
    key = keys.pop()
    if str(who.id).startswith(f"{key}:"):
        raise ValueError(f'An Account takes only the identifier, without "{key}:".')
    if who.tier and str(who.tier) not in catalog.snapshot.tiers:
        raise ValueError(f"There is no tier {str(who.tier)!r}.")
    subject = readable(key, who.id)
    known = catalog.details_of(subject)
    details = Details.of(who.tier or known.tier, who.renews or known.renews, who.name or known.name)
    limiter().accounts.note(catalog, {subject: details})
    return subject


def require_counted(rule: Rule, subject: str) -> None:
    """A top-up for "17" would never reach the customer whom requests count as "org:17"."""
    policy = rule.policy
    own_keys = [key for key in policy.key if key in config().KEYS]
    if not (own_keys or policy.paths or policy.views) or _could_be_counted(policy, subject):
        return
    rows = models.QuotaUse.objects.filter(subject=subject, counter__startswith=f"{policy.record}:")
    if own_keys or not rows.exists():  # Under a built-in key, code may count subjects of its own too.
        example = f', which gives subjects such as "{own_keys[0]}:17"' if own_keys else ""
        raise ValueError(f"{rule.name!r} counts by {' + '.join(policy.key)}{example}, and never {subject!r}.")


def doubt_uncounted(rule: Rule, subject: str) -> None:
    if not _could_be_counted(rule.policy, subject):
        template = "%r counts requests by %s, so none shares the counters of the subject that code gave it."
        log_doubt(template, rule.name, " + ".join(rule.policy.key))


def _could_be_counted(policy: Policy, subject: str) -> bool:
    _kind, _colon, identifier = subject.partition(":")
    if policy.key and (identifier == "None" or identifier.startswith(" ")):
        return False
    is_a_part = any(gives(key, subject) for key in policy.key)  # The user or account in a list of keys.
    return not policy.key or is_a_part or can_count(policy.key, subject) or subject.startswith("ip:")


def doubt_unknown_kind(subject: str) -> None:
    if config().KEYS and not has_known_kind(subject):
        template = 'A tier was assigned to %r, which no request is counted as. Customers are like "%s:17".'
        log_doubt(template, subject, next(iter(config().KEYS)))


def require_recordable(cost: Cost, claims: Sequence[Claim], policy: str) -> None:
    """So that an idempotency key is not used up for nothing."""
    counters = [counter for claim in claims for counter in claim.counters]
    quota_units = sorted({counter.unit for counter in counters if counter.is_quota})
    if isinstance(cost, int) and quota_units and REQUESTS not in quota_units:
        raise ValueError(
            f"A number is requests, but the quota of {policy!r} is in {quota_units[0]}, so nothing was "
            f"recorded. Pass {{{quota_units[0]!r}: {cost}}}."
        )
    counted = {REQUESTS, *(unit for claim in claims for unit in claim.units)}
    if claims and counted.isdisjoint(as_table(cost)):
        raise ValueError(f"No limit of {policy!r} counts any of those units, so nothing was recorded.")


def doubt_plain_number(cost: Cost, claims: Sequence[Claim]) -> None:
    """For a true cost in requests, where the estimate was only in other units."""
    for claim in claims if isinstance(cost, int) else ():
        if not isinstance(claim.cost, int) and REQUESTS not in as_table(claim.cost):
            unit = next(iter(as_table(claim.cost)))
            template = "set_cost under %s got a number, which is requests. For %s, pass {%r: …}."
            log_doubt(template, claim.rule.name, unit, unit)
