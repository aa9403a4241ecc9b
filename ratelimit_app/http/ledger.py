"""One request's account across its stages: what it was charged, and what it finally owes."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..core import clock
from ..core.counters import Charge, refunds
from ..core.decision import Decision
from ..core.policy import Policy
from ..core.rules import Rule, charges_for
from ..models.usage import Outcome
from ..policies.catalog import Catalog
from ..usage.rows import Verdict
from .bindings import Binding

CLIENT_LEFT = 499
_REFUSED, _DELAYED, _ALLOWED, _SHADOWED, _STOPPED = Outcome.values
_UNDECIDED = 0

# authenticate() need not be given the request, so failed logins are traced through the context.
_failed_logins: ContextVar[list[bool]] = ContextVar("ratelimit_failed_logins")


def note_failed_login(**kwargs: Any) -> None:
    _failed_logins.get([]).append(True)


@dataclass(slots=True, eq=False)
class Entry:
    """One policy's part in the request."""

    rule: Rule
    subject: str
    tier: str
    asked: int
    access: str  # "allow", "deny" or nothing.
    flags: Any = None  # For block=False: the request to mark as limited.
    charges: Sequence[Charge] = ()
    outcome: int = _UNDECIDED
    cost: int = 0


class Ledger:
    def __init__(self, request: Any, catalog: Catalog) -> None:
        self.request = request
        self.catalog = catalog
        self.started = clock.now()
        self.entries: list[Entry] = []
        self.later: tuple[Binding, ...] = ()
        self.refusal: Decision | None = None
        self.denied = False
        self.exempt = False
        self.wait = 0.0
        self.slots: tuple[Charge, ...] = ()
        self.true_costs: dict[str | None, int] = {}  # By policy; None stands for all of them.
        self._failed_logins: list[bool] = []
        if request is not None:  # A view that calls api.hit must not lose its own list.
            _failed_logins.set(self._failed_logins)

    def add(self, entries: list[Entry]) -> list[Charge]:
        """Returns the charges that are to be decided."""
        pending = []
        for entry in entries:
            if entry.access == "deny":
                self.denied = True
            counters = (
                ()
                if entry.access or self.exempt
                else self.catalog.counters(entry.rule, entry.subject, entry.tier)
            )
            charges = entry.charges = charges_for(counters, entry.subject, entry.asked)
            for earlier in self.entries:
                if earlier.rule.name == entry.rule.name and earlier.subject == entry.subject:
                    charges = [charge for charge in charges if _adds_to(earlier.charges, charge)]
                    earlier.asked, earlier.charges = (
                        max(earlier.asked, entry.asked),
                        [*earlier.charges, *charges],
                    )
                    earlier.flags = earlier.flags or entry.flags
                    break
            else:
                self.entries.append(entry)
            pending += charges
        return [] if self.denied else pending

    def accept(self, decision: Decision) -> Decision:
        if self.denied:
            decision = Decision(False, None, None, 0, tuple(entry.rule.name for entry in self.entries))
        self.slots += decision.slots
        self.wait += decision.delay
        if not decision.allowed:
            self.refusal = decision
        for entry in self.entries:
            if not decision.allowed:
                entry.outcome = _REFUSED if entry.rule.name in decision.violated else _STOPPED
            elif entry.outcome == _SHADOWED or entry.rule.name in decision.shadowed:
                entry.outcome = _SHADOWED
                if entry.flags is not None:
                    entry.flags.limited = True
            else:
                entry.outcome, entry.cost = _DELAYED if self.wait else _ALLOWED, entry.asked
        return decision

    def settle(self, status: int) -> list[Charge]:
        """The adjustments that bring each counter to what the request owes, and return its slots."""
        adjustments = refunds(self.slots) if self.slots else []
        for entry in self.entries:
            policy = entry.rule.policy
            if entry.outcome == _UNDECIDED:
                continue
            if self.refusal or (policy.count and not self._keeps_charge(policy, status)):
                owed = 0
            elif self.true_costs and entry.outcome != _SHADOWED:
                owed = self.true_costs.get(policy.name, self.true_costs.get(None, entry.cost))
                for charge in entry.charges:
                    charge.counter.steady &= owed >= charge.cost
            else:
                continue
            entry.cost = owed
            adjustments += _settled(entry.charges, owed)
        return adjustments

    def charges(self) -> Iterator[Charge]:
        return (charge for entry in self.entries for charge in entry.charges)

    def verdicts(self, unknown_tier: str) -> tuple[Verdict, ...]:
        found = []
        for entry in self.entries:
            if entry.outcome != _UNDECIDED:
                tier, failed = (
                    entry.tier or unknown_tier,
                    bool(entry.charges) and entry.charges[0].store_failed,
                )
                found.append(
                    (entry.outcome, entry.cost, entry.asked, entry.rule.name, entry.subject, tier, failed)
                )
        return tuple(found)

    def _keeps_charge(self, policy: Policy, status: int) -> bool:
        # Hanging up must not make an attempt free.
        return status == CLIENT_LEFT or policy.keeps_charge(status, bool(self._failed_logins))


def _is_rate(charge: Charge) -> bool:
    return charge.counter.kind not in ("concurrency", "penalty")


def _adds_to(earlier: Sequence[Charge], charge: Charge) -> bool:
    """A counter that is met twice is charged once, at the higher cost and against the lower limit."""
    twins = [other for other in earlier if other.counter.name == charge.counter.name]
    if not twins:
        return True
    last = twins[-1]
    if not last.now:  # In this same stage.
        last.cost = max(last.cost, charge.cost)
        if charge.room < last.room:
            last.counter, last.room = charge.counter, charge.room
        return False
    charge.cost = max(0, charge.cost - sum(twin.cost for twin in twins))
    repeatable = last.taken and _is_rate(charge) and charge.counter.kind != "leaky_bucket"
    return repeatable and (charge.cost > 0 or charge.room < last.room)


def _settled(charges: Sequence[Charge], owed: int) -> Iterator[Charge]:
    seen = set()
    for charge in charges:
        if charge.taken and _is_rate(charge):
            change = (0 if charge.counter.name in seen else owed) - charge.cost
            seen.add(charge.counter.name)
            if change > 0 or (change and charge.counter.kind != "leaky_bucket"):
                charge.cost += change
                yield charge.adjustment(change)
