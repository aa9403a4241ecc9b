"""All that this process knows of the configuration, and what it means for one subject."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from ..callers.accounts import Details
from ..callers.identity import Caller
from ..callers.subjects import ADDRESSES, USER
from ..conf import config
from ..core import clock
from ..core.addresses import parse_address
from ..core.costs import REQUESTS, Cost
from ..core.counters import Counter
from ..core.error_log import log_error
from ..core.errors import gettext_noop
from ..core.limits import Limit
from ..core.policy import ANONYMOUS
from ..core.rules import Claim, Rule, longest_quotas
from ..core.terms import NO_TERMS, Terms
from .access import ALLOW, DENY
from .customers import Customers, unexpired
from .document import Document
from .memberships import Memberships
from .snapshot import Saved, Snapshot

POLICIES = ""
EVERYTHING = "*"
GROUPS = "**"  # Any user's memberships.
_SUBJECTS_IN_A_STEP = 500


Unsaved = dict[str, tuple[Details, int]]  # What requests have just said of accounts, each with its time.


class Tier(NamedTuple):
    """A subject's tier, and why it has it."""

    name: str
    reason: str


_ASSIGNED = gettext_noop("assigned to this subject")
_RESOLVED = gettext_noop("what the project's own code last gave")
_FROM_GROUP = gettext_noop("the highest-ranked among the user's groups")
_BY_DEFAULT = gettext_noop("the default tier")
_SIGNED_OUT = Tier(ANONYMOUS, gettext_noop("an address is not signed in"))
_NOT_NEEDED = Tier("", "")


class Catalog:
    """The policies, and each customer's assignments, overrides and entries."""

    def __init__(self, unsaved: Unsaved | None = None) -> None:
        self._unsaved = {} if unsaved is None else unsaved
        self.snapshot = Snapshot(Saved(Document()))
        self.customers = Customers()
        self.memberships = Memberships()

    def claim(
        self, rule: Rule, subject: str, cost: Cost, caller: Caller | None, network: str = "", tier: str = ""
    ) -> Claim:
        """`caller` is None if the rule has no need to know. `network` is the entry for the address."""
        customers = self.customers
        if not tier and (caller or not customers.assignments.is_empty):
            tier = self.tier_of(subject, caller).name
        access = self.access_of(subject, caller, network) if network or customers.access.entries else ""
        if access:
            until = customers.access.denied_until(_named(subject, caller)) if network != DENY else 0
            return Claim(rule, subject, tier, cost, (), access == DENY, True, rule.units, until)
        if customers.overrides.is_empty and customers.grants.is_empty and not rule.months:
            return Claim(rule, subject, tier, cost, rule.counters(tier), False, False, rule.units)
        terms, units = self.terms(rule, subject, tier), rule.units
        if terms.overrides:
            units = tuple(sorted({*units, *(limit.unit for limit in terms.overrides)} - {REQUESTS}))
        return Claim(rule, subject, tier, cost, rule.counters(tier, terms), False, False, units)

    def trial_claim(self, real: Claim, trial: Rule) -> Claim:
        """The same use, subject, tier and terms, under the limits on trial."""
        terms = self.terms(real.rule, real.subject, real.tier, bool(trial.months))
        counters = () if real.has_entry else trial.counters(real.tier, terms)
        return Claim(trial, real.subject, real.tier, real.cost, counters, units=trial.units)

    def counters(self, rule: Rule, subject: str, tier: str) -> tuple[Counter, ...]:
        """Whether or not an entry takes their place."""
        return rule.counters(tier, self.terms(rule, subject, tier))

    def terms(self, rule: Rule, subject: str, tier: str, needs_date: bool = False) -> Terms:
        overrides = () if self.customers.overrides.is_empty else self.overrides(rule, subject)
        renews = self.renewal_of(subject) if rule.months or overrides or needs_date else None
        if renews and rule.months == {1} and not overrides and not needs_date:
            renews = date(2000, 1, renews.day)  # Only the day matters, so all subjects share 31 plans.
        grants = self.customers.grants.get(subject)
        if not overrides and not renews and not grants:
            return NO_TERMS
        terms, granted = Terms(overrides, renews), []
        for unit, counter in longest_quotas(rule.counters(tier, terms)).items() if grants else ():
            granted.append((unit, sum(one.amount for one in grants if one.adds_to(counter, clock.now()))))
        return terms.replace(granted=tuple(granted)) if granted else terms

    def renewal_of(self, subject: str) -> date | None:
        """An assignment's date wins over an account's."""
        for holder in _holders(subject):
            assigned = self.customers.assignments.get(holder)
            if renews := (assigned[0].renews if assigned else None) or self.details_of(holder).renews:
                return renews
        return None

    def details_of(self, subject: str) -> Details:
        unsaved = self._unsaved.get(subject)
        return unsaved[0] if unsaved else self.customers.details_of(subject)

    def tier_of(self, subject: str, caller: Caller | None) -> Tier:
        """The first of: an assignment to what is counted, the account's tier, and the caller's own."""
        signed_in_as = caller.subject if caller else None
        for holder in _holders(subject):
            if holder != signed_in_as and (tier := self.assigned_tier(holder)):
                return Tier(tier, _ASSIGNED)
        if caller is None:
            return _NOT_NEEDED
        if given := caller.account_tier or caller.resolved_tier:
            if given in self.snapshot.tiers:
                return Tier(given, _RESOLVED)
            source = "A KEYS function" if caller.account else str(config().TIER_RESOLVER)
            log_error("%s returned a tier that does not exist, and is ignored: %.50r", source, given)
        if signed_in_as is None:
            return Tier(self.snapshot.default_tier, _BY_DEFAULT) if caller.account else _SIGNED_OUT
        if tier := self.assigned_tier(signed_in_as):
            return Tier(tier, _ASSIGNED)
        if self.snapshot.group_tiers and signed_in_as.startswith(USER):
            groups = self.memberships.of(signed_in_as)
            for group, tier, until in self.snapshot.group_tiers:
                if group in groups and unexpired(until):
                    return Tier(tier, _FROM_GROUP)
        return Tier(self.snapshot.default_tier, _BY_DEFAULT)

    def assigned_tier(self, subject: str) -> str | None:
        tier_id = None if self.customers.assignments.is_empty else self.customers.tier_id_of(subject)
        return None if tier_id is None else self.snapshot.tier_names.get(tier_id)

    def access_of(self, subject: str, caller: Caller | None, network: str) -> str:
        """From the entries for the subject, its parts, the caller and the address. A deny beats an allow."""
        named = _named(subject, caller)
        access = self.customers.access
        actions = {network, *(access.action_for(one) for one in named if one in access.entries)}
        return DENY if DENY in actions else ALLOW if ALLOW in actions else ""

    def network_of(self, subject: str) -> str:
        """The entry for the address that a subject is, if it is one."""
        if not self.customers.access.networks.sizes or not subject.startswith("ip:") or "|" in subject:
            return ""
        return self.customers.access.action_for_address(parse_address(subject[3:].removesuffix("/64")))

    def overrides(self, rule: Rule, subject: str) -> tuple[Limit, ...]:
        """Those of the subject's parts, and then its own, which replace them."""
        found: tuple[Limit, ...] = ()
        for holder in reversed(_holders(subject)):
            found += self.customers.overrides_for(holder, self.snapshot.policy_ids.get(rule.name))
        return found

    def apply(self, changes: Collection[str]) -> Iterator[None]:
        """Read again what the changes name, yielding after each step."""
        if POLICIES in changes or GROUPS in changes:
            self.snapshot = self.snapshot.reloaded()
        if GROUPS in changes:
            self.memberships = Memberships()
        subjects = [subject for subject in changes if subject not in (POLICIES, GROUPS)]
        for start in range(0, len(subjects), _SUBJECTS_IN_A_STEP):
            self.customers.reload(step := subjects[start : start + _SUBJECTS_IN_A_STEP])
            self.memberships.forget(step)
            yield

    def read_anew(self) -> Iterator[None]:
        """Every answer is right once this returns. The steps that it gives back read the rest into memory."""
        snapshot = self.snapshot.reloaded()
        rest = self.customers.read_anew()
        self.snapshot, self.memberships = snapshot, Memberships()
        return rest

    def read_all(self) -> Iterator[None]:
        """Read everything again, yielding after each page so that the caller can pause."""
        self.snapshot = self.snapshot.reloaded()
        yield from self.customers.read_all()
        yield from self.memberships.read_all()


def _named(subject: str, caller: Caller | None) -> tuple[str, ...]:
    """Whose entries apply."""
    return subject, *subject.split("|"), (caller and caller.subject) or ""


def _holders(subject: str) -> Sequence[str]:
    """Whose assignments and overrides apply: the subject, then its parts that are not addresses."""
    if "|" not in subject:
        return (subject,)
    return [subject, *(part for part in subject.split("|") if not part.startswith(ADDRESSES))]
