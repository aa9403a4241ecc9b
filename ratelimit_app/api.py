"""Policies from Python code: tasks, consumers, scripts."""

import math
from calendar import monthrange
from collections.abc import Mapping, Sequence
from datetime import date
from types import TracebackType
from typing import Self

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.http import HttpRequest

from . import models
from .callers.accounts import Account
from .callers.dates import GivenDate, as_day, as_end
from .callers.identity import Visitor
from .callers.keys import DEFAULT_KEY, can_count, check_keys, compile_key
from .conf import config
from .core.costs import REQUESTS, as_whole, checked_cost, unit_named
from .core.decision import UNLIMITED, Decision, Refused
from .core.error_log import log_doubt, log_error
from .core.limits import Limit
from .core.permit import Permit
from .core.policy import Policy
from .core.rates import MAX_AMOUNT
from .core.rules import Claim
from .core.waiting import aacquire_within, acquire_within
from .http.request_permit import permit_of
from .lookup import billing, given, quotas
from .lookup.resets import counters_of, reset_counters
from .policies import declared
from .policies.catalog import Catalog
from .policies.customers import unexpired
from .policies.discovery import all_rules, rules_named
from .policies.request_rules import RequestRule, report_unnamed_units
from .policies.rows import policy_database, rows
from .runtime.limiter import limiter
from .stores.base import StoreError
from .usage.statements import Statement

__all__ = [
    "Account",
    "Decision",
    "Refused",
    "Statement",
    "StoreError",
    "UnknownPolicy",
    "acquire",
    "ahit",
    "assign_tier",
    "grant",
    "hit",
    "peek",
    "record",
    "reset",
    "set_cost",
    "subject_for",
    "usage",
]

Subject = object  # A user, an Account, or text such as "tenant:acme".
GivenCost = int | Mapping[str, int]  # A number of requests, or a table of units.
_MAX_TIMEOUT = 86_400


class _Unchanged:
    """The default of an argument for which None has a meaning."""


_UNCHANGED = _Unchanged()


class UnknownPolicy(LookupError):
    """No saved policy and no decorator has that name."""


def hit(policy: str, subject: Subject, cost: GivenCost = 1, tier: str | None = None) -> Decision:
    """Charge the subject. A shaper does not wait here: sleep for the decision's `delay`."""
    if not config().ENABLED:
        return UNLIMITED
    process = limiter()
    permit = Permit(process.engine, process.journal, "api.hit")
    decision = permit.reserve(_claims(process.catalog(), policy, subject, cost, tier))
    permit.release()
    return decision


async def ahit(policy: str, subject: Subject, cost: GivenCost = 1, tier: str | None = None) -> Decision:
    if not config().ENABLED:
        return UNLIMITED
    process = limiter()
    permit = Permit(process.engine, process.journal, "api.hit")
    decision = await permit.areserve(await _aclaims(policy, subject, cost, tier))
    await permit.arelease()
    return decision


def peek(policy: str, subject: Subject, cost: GivenCost = 1, tier: str | None = None) -> Decision:
    """Whether `hit` would pass, and what remains now. Spends nothing."""
    if not config().ENABLED:
        return UNLIMITED
    decision = Permit(limiter().engine).peek(_claims(limiter().catalog(), policy, subject, cost, tier))
    limiter().journal.check(decision.readings)
    return decision


def acquire(
    policy: str, subject: Subject, cost: GivenCost = 1, tier: str | None = None, timeout: float = 0
) -> "HeldPermit":
    """For `with` or `async with`. It applies every limit of the policy, and holds its slots to the end."""
    if not isinstance(timeout, int | float) or math.isnan(timeout) or not 0 <= timeout <= _MAX_TIMEOUT:
        raise ValueError(f"A timeout is a number of seconds from 0 to a day, not {timeout!r}.")
    return HeldPermit(policy, subject, cost, tier, timeout)


class HeldPermit:
    """What `acquire` gives. Entering it waits for room, or raises Refused."""

    decision = UNLIMITED

    def __init__(
        self, policy: str, subject: Subject, cost: GivenCost, tier: str | None, timeout: float
    ) -> None:
        self._policy = policy
        self._wanted = (policy, subject, cost, tier)
        self._timeout = timeout
        self._permit: Permit | None = None

    def set_cost(self, cost: GivenCost) -> None:
        """Say what the work really cost. It is settled when the block ends."""
        checked = checked_cost(cost)
        if self._permit:
            self._permit.set_true_cost(checked)
            report_unnamed_units(checked, self._permit.claims, self._policy)
            given.doubt_plain_number(checked, self._permit.claims)
        elif config().ENABLED:
            raise RuntimeError("set_cost belongs inside the permit's `with` block.")

    def __enter__(self) -> Self:
        if config().ENABLED:
            permit = self._open()
            try:
                acquire_within(self._timeout, permit, self._claims)
                self._admit(permit)
            except BaseException:
                self.__exit__(None, None, None)
                raise
        return self

    async def __aenter__(self) -> Self:
        if config().ENABLED:
            permit = self._open()
            try:
                await aacquire_within(self._timeout, permit, self._aclaims)
                self._admit(permit)
            except BaseException:
                await self.__aexit__(None, None, None)
                raise
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        permit, self._permit = self._permit, None
        if permit:
            permit.release()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        permit, self._permit = self._permit, None
        if permit:
            await permit.arelease()

    def _claims(self) -> list[Claim]:
        return _claims(limiter().catalog(), *self._wanted, holds_slots=True)

    async def _aclaims(self) -> list[Claim]:
        return await _aclaims(*self._wanted, holds_slots=True)

    def _open(self) -> Permit:
        if self._permit:
            raise RuntimeError("This permit is in use. Call api.acquire once for each block.")
        self._permit = Permit(limiter().engine, limiter().journal, "api.acquire")
        return self._permit

    def _admit(self, permit: Permit) -> None:
        self.decision = permit.decision
        if not permit.decision.allowed:
            raise Refused(permit.decision)


def reset(policy: str, subject: Subject) -> None:
    """Give the subject a fresh quota and lift any penalty. Raises StoreError if the store is down."""
    catalog = limiter().catalog()
    subject = given.subject_of(subject, policy)
    rules = all_rules(catalog.snapshot)
    named = [rules[name] for name in dict.fromkeys([policy, *declared.names_in(policy)]) if name in rules]
    for rule in named or _rules(catalog, policy, subject):
        reset_counters(counters_of(rule, subject), subject)


def assign_tier(
    subject: Subject,
    tier: str | None,
    until: GivenDate = None,
    renews: GivenDate | _Unchanged = _UNCHANGED,
) -> None:
    """Replace the subject's assignment; a tier of None removes it. Without `renews`, its date stays."""
    subject, until = given.subject_of(subject), as_end(until, "until")
    given.doubt_unknown_kind(subject)
    if tier and not unexpired(until):
        log_doubt("The tier %r was assigned to %s until %s, which has passed.", tier, subject, until)
    assignments = rows(models.TierAssignment).filter(subject=subject)
    old_date = assignments.values_list("renews", flat=True).first()
    new_date = old_date if isinstance(renews, _Unchanged) else as_day(renews, "renews")
    if old_date and new_date and _is_shortened_month(old_date, new_date):
        new_date = old_date
    if tier is None:
        new_date = None
        assignments.delete()
    elif found := rows(models.Tier).filter(name=str(tier)).first():
        _assign(models.TierAssignment(subject=subject, tier=found, until=until, renews=new_date))
    else:
        raise ValueError(f"There is no tier {tier!r}.")
    if new_date != old_date:
        quotas.follow_renewal(subject)


def _is_shortened_month(old: date, new: date) -> bool:
    """Whether `new` is only where `old` falls in a short month, as 28 February is for 31 January."""
    _weekday, last_day = monthrange(new.year, new.month)
    return old < new and new.day == last_day < old.day


def grant(
    policy: str, subject: Subject, amount: int, unit: str = REQUESTS, idempotency_key: object = None
) -> bool:
    """Add to the subject's longest quota of that unit, for the current period. False for a repeated key."""
    amount = as_whole(amount)
    if type(amount) is not int or not 0 < amount <= MAX_AMOUNT:
        raise ValueError(f"A grant is a whole number from 1 to a trillion, not {amount!r:.50}.")
    subject = given.subject_of(subject, policy)
    rule = _rule_with_quota(policy, subject)
    given.require_counted(rule, subject)
    return quotas.grant(rule, subject, amount, unit_named(unit), idempotency_key)


def record(
    policy: str, subject: Subject, cost: GivenCost, idempotency_key: object = None, tier: str | None = None
) -> bool:
    """Charge usage that has already happened. It never refuses. False for a repeated key."""
    if not config().ENABLED:
        return True
    catalog = limiter().catalog()
    claims = []
    for claim in _claims(catalog, policy, subject, cost, tier):
        if claim.denied:  # What has happened is owed, even by a subject that is blocked by now.
            claim = claim.replace(counters=catalog.counters(claim.rule, claim.subject, claim.tier))
        if not claim.rule.trial_of:
            claims.append(claim)
    for claim in claims:
        given.require_counted(claim.rule, claim.subject)
    given.require_recordable(checked_cost(cost), claims, policy)
    return quotas.record(claims, idempotency_key)


def usage(policy: str, subject: Subject, on: GivenDate = None) -> list[Statement]:
    """A statement for each quota, for the period that holds the date; by default today."""
    catalog, day = limiter().catalog(), as_day(on, "on")
    subject = given.subject_of(subject, policy)
    statements = []
    for rule in _rules(catalog, policy, subject):
        found = billing.usage(rule, subject, day)
        if found and not any(statement.used for statement in found):
            given.require_counted(rule, subject)
        statements += found
    return statements


def _rule_with_quota(policy: str, subject: str) -> RequestRule:
    rules = _rules(limiter().catalog(), policy, subject)
    return next((rule for rule in rules if quotas.quotas_of(rule, subject)), rules[0])


def _assign(assignment: models.TierAssignment) -> None:
    """In one statement, because reading first and then writing can deadlock on MySQL."""
    names_its_key = connections[policy_database()].features.supports_update_conflicts_with_target
    rows(models.TierAssignment).bulk_create(
        [assignment],
        update_conflicts=True,
        update_fields=["tier", "until", "renews"],
        unique_fields=["subject"] if names_its_key else None,
    )
    limiter().source.announce([str(assignment.subject)])


def subject_for(request: HttpRequest, key: str | Sequence[str] = "user_or_ip") -> str:
    """The subject that a policy with this key counts the request as, to pass to `hit` or `peek`."""
    policy = Policy.parse("subject_for", [Limit()], key=key)
    check_keys(policy.key)
    return compile_key(policy, policy.key or DEFAULT_KEY).subject_of(Visitor(request))


def set_cost(request: HttpRequest, cost: GivenCost, policy: str | None = None) -> None:
    """Say what the request really cost, to one policy or to all. It is settled when the response ends."""
    checked, permit = checked_cost(cost), permit_of(request)
    if permit:
        names = [policy, *declared.names_in(policy or "")]
        permit.set_true_cost(checked, names)
        if claims := [claim for claim in permit.claims if policy is None or claim.rule.name in names]:
            report_unnamed_units(checked, claims, f"set_cost under {claims[0].rule.name}")
            given.doubt_plain_number(checked, claims)
    if policy is None or not config().ENABLED or declared.names_in(policy):
        return
    is_claimed = permit and any(claim.rule.name == policy for claim in permit.claims)
    if not is_claimed and not rules_named(limiter().catalog().snapshot, policy):
        log_error("set_cost names the policy %r, which does not exist, so that cost is not charged.", policy)


def _rules(catalog: Catalog, name: str, subject: str) -> list[RequestRule]:
    """The policy of that name; or those of a group's decorators that count such subjects."""
    rules = rules_named(catalog.snapshot, name)
    if not rules:
        raise UnknownPolicy(f"There is no policy {name!r}.")
    if len(rules) == 1:
        return rules
    return [rule for rule in rules if can_count(rule.policy.key, subject)] or rules


def _claims(
    catalog: Catalog, policy: str, who: Subject, cost: GivenCost, tier: str | None, holds_slots: bool = False
) -> list[Claim]:
    subject, checked = given.subject_of(who, policy), checked_cost(cost)
    if tier is not None and tier not in catalog.snapshot.tiers:
        raise ValueError(f"There is no tier {tier!r}.")
    rules = _rules(catalog, policy, subject)
    if not holds_slots and all(rule.limits_only_concurrency for rule in rules):
        raise ValueError(f"Policy {policy!r} limits only concurrency, which needs an end. Use api.acquire.")
    claims, network = [], catalog.network_of(subject)
    caller = None if tier else limiter().accounts.caller_behind(catalog, subject)
    for rule in rules:
        if rule.named_keys:
            given.doubt_uncounted(rule, subject)
        if rule.policy.mode != "off":
            claim = catalog.claim(rule, subject, checked, caller, network, tier or "")
            claims += [claim, catalog.trial_claim(claim, rule.trial)] if rule.trial else [claim]
    if claims and type(checked) is not int:
        report_unnamed_units(checked, claims, policy)
    return claims if holds_slots else [claim.without_slots() for claim in claims]


async def _aclaims(
    policy: str, subject: Subject, cost: GivenCost, tier: str | None, holds_slots: bool = False
) -> list[Claim]:
    catalog = await limiter().acatalog()
    try:
        return _claims(catalog, policy, subject, cost, tier, holds_slots)
    except SynchronousOnlyOperation:  # A user whose groups are not known yet.
        return await sync_to_async(_claims)(catalog, policy, subject, cost, tier, holds_slots)
