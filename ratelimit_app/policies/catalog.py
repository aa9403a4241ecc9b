"""All that this process knows of the configuration, and what it means for one subject."""

from collections.abc import Collection, Iterator

from ..core.addresses import parse_address
from ..core.counters import Counter
from ..core.errors import gettext_noop
from ..core.limits import Limit
from ..core.policy import ANONYMOUS
from ..core.rules import Rule
from .customers import Customers, unexpired
from .document import Document
from .memberships import Memberships
from .snapshot import Snapshot
from .subjects import USER

POLICIES = ""
EVERYTHING = "*"

ASSIGNED = gettext_noop("assigned to this subject")
FROM_GROUP = gettext_noop("the highest-ranked among the user's groups")
SIGNED_OUT = gettext_noop("an address is not signed in")
BY_DEFAULT = gettext_noop("the default tier")


class Catalog:
    def __init__(self) -> None:
        self.snapshot = Snapshot(Document())
        self.customers = Customers()
        self.memberships = Memberships()

    def assigned_tier(self, subject: str) -> str | None:
        for until, tier_id in self.customers.assignments.rows.get(subject, ()):
            if until is None or unexpired(until):
                return self.snapshot.tier_names.get(tier_id)
        return None

    def tier_of(self, subject: str) -> tuple[str, str]:
        """The tier of a subject that is signed in, and why."""
        if tier := self.assigned_tier(subject):
            return tier, ASSIGNED
        if self.snapshot.group_tiers and subject.startswith(USER):
            groups = self.memberships.of(subject)
            for group, tier, until in self.snapshot.group_tiers:
                if group in groups and unexpired(until):
                    return tier, FROM_GROUP
        return self.snapshot.default_tier, BY_DEFAULT

    def tier_outside_request(self, subject: str) -> tuple[str, str]:
        if subject.startswith("ip:") and not self.assigned_tier(subject):
            return ANONYMOUS, SIGNED_OUT
        return self.tier_of(subject)

    def access_of(self, subject: str) -> str:
        """For a subject outside a request: "allow", "deny" or nothing."""
        if not self.customers.access.rows:
            return ""
        if subject.startswith("ip:") and "|" not in subject:
            return self.customers.access_for_address(parse_address(subject[3:].removesuffix("/64")))
        return self.customers.access_for_any(subject)

    def overrides(self, rule: Rule, subject: str) -> tuple[Limit, ...]:
        return self.customers.overrides_for(subject, self.snapshot.policy_ids.get(rule.name))

    def counters(self, rule: Rule, subject: str, tier: str) -> tuple[Counter, ...]:
        if subject in self.customers.overrides.rows:
            return rule.counters(tier, self.overrides(rule, subject))
        return rule.counters(tier)

    def apply(self, changes: Collection[str]) -> None:
        """Read again what the changes name."""
        if EVERYTHING in changes:
            self.memberships = Memberships()
            for _ in self.read_all():
                pass
            return
        if POLICIES in changes:
            self.snapshot = self.snapshot.reloaded()
        if subjects := [subject for subject in changes if subject != POLICIES]:
            self.customers.reload(subjects)
            self.memberships.forget(subjects)

    def read_all(self) -> Iterator[None]:
        """In small steps."""
        self.snapshot = self.snapshot.reloaded()
        yield from self.customers.read_all()
        yield from self.memberships.read_all()
