"""Subjects and costs as a project's code gives them, and the slips in them that would lose money unseen."""

from collections.abc import Sequence

from .. import models
from ..callers.accounts import Account, Details
from ..callers.keys import can_count, gives
from ..callers.subjects import as_subject, readable
from ..conf import config
from ..core.costs import REQUESTS, Cost, as_table
from ..core.error_log import log_doubt
from ..core.rules import Claim, Rule
from ..policies.catalog import Catalog
from ..policies.discovery import rules_named
from ..runtime.limiter import limiter


def subject_of(who: object, catalog: Catalog, policy: str = "") -> str:
    """What an Account says of its tier, date and name is remembered, as if a request had said it."""
    if not isinstance(who, Account):
        return as_subject(who)
    rules = rules_named(catalog.snapshot, policy) if policy else []
    keys = {key for rule in rules for key in rule.named_keys} or set(config().KEYS)
    if len(keys) != 1:
        raise ValueError('It is not clear which KEYS entry this Account is for. Pass text such as "org:17".')
    subject = readable(keys.pop(), who.id)
    known = catalog.details_of(subject)
    details = Details.of(who.tier or known.tier, who.renews or known.renews, who.name or known.name)
    limiter().accounts.note(catalog, {subject: details})
    return subject


def require_counted(rule: Rule, subject: str) -> None:
    """A top-up for "17" would never reach the customer whom requests count as "org:17"."""
    policy = rule.policy
    own_keys = [key for key in policy.key if key in config().KEYS]
    counts_requests_by_key = policy.key and (policy.paths or policy.views or own_keys)
    if not counts_requests_by_key or can_count(policy.key, subject) or subject.startswith("ip:"):
        return
    if any(gives(key, subject) for key in policy.key):
        return  # The user or account in a list of keys.
    if not models.QuotaUse.objects.filter(subject=subject, counter__startswith=f"{policy.record}:").exists():
        keys = " + ".join(policy.key)
        example = f', which gives subjects such as "{own_keys[0]}:17"' if own_keys else ""
        raise ValueError(f"{rule.name!r} counts by {keys}{example}. It has never counted {subject!r}.")


def doubt_bare_identifier(subject: str) -> None:
    if config().KEYS and subject.isdigit():
        template = 'A tier was assigned to the subject %r. For a customer, pass text such as "%s:%s".'
        log_doubt(template, subject, next(iter(config().KEYS)), subject)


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
