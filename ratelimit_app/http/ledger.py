"""One request's account across its stages: what it was charged, and what it finally owes."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..core import clock
from ..core.counters import Charge, refunds
from ..core.decision import Decision
from ..core.policy import LOGIN_FAILED, Policy
from ..core.rules import Rule, charges_for
from ..models.usage import Outcome
from ..policies.catalog import Catalog
from ..policies.source import source
from ..runtime.complaints import complain
from ..runtime.process import existing
from ..usage.rows import Verdict
from .bindings import Binding, Later

CLIENT_LEFT = 499
STATUS_UNKNOWN = 0
# Plain numbers, which are quicker to reach and to hash than the members.
_REFUSED, _STOPPED, _SHADOWED = Outcome.REFUSED.value, Outcome.STOPPED.value, Outcome.SHADOWED.value
_ALLOWED, _DELAYED = Outcome.ALLOWED.value, Outcome.DELAYED.value
_UNDECIDED = 0

# authenticate() need not be given the request, so failed logins are traced through the context.
_failed_logins: ContextVar[list[bool]] = ContextVar("ratelimit_failed_logins")


def note_failed_login(request: Any = None, **kwargs: Any) -> None:
    _failed_logins.get([]).append(True)
    # Apps bring login views of their own, which an operator who protects logins would want to know of.
    if (known := existing(source)) and (match := getattr(request, "resolver_match", None)):
        ledger = getattr(request, "_ratelimit_ledger", None)
        protecting = any(LOGIN_FAILED in rule.policy.count for rule in known.catalog.snapshot.rules.values())
        if protecting and not (
            ledger and any(LOGIN_FAILED in one.rule.policy.count for one in ledger.entries)
        ):
            complain(
                "A login failed at %r, which no policy that counts login_failed covers.", match.view_name
            )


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

    def absorb(self, again: "Entry") -> list[Charge]:
        """Take in the same policy and subject from another decorator or stage. Returns what is new."""
        charges = [charge for charge in again.charges if _adds_to(self.charges, charge)]
        self.charges = [*self.charges, *charges]
        self.asked = max(self.asked, again.asked)
        self.flags = self.flags or again.flags
        return charges

    def verdict(self, unknown_tier: str) -> Verdict:
        failed = bool(self.charges) and self.charges[0].store_failed
        return Verdict(
            self.outcome,
            self.cost,
            self.asked,
            self.rule.name,
            self.subject,
            self.tier or unknown_tier,
            failed,
        )


class Ledger:
    def __init__(self, request: Any, catalog: Catalog) -> None:
        self.request = request
        self.catalog = catalog
        self.started = clock.now()
        self.entries: list[Entry] = []
        self.later: tuple[Later, ...] = ()
        self.view_status = 0  # Set when a charge is made after the view.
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
            if not entry.access and not self.exempt:
                counters = self.catalog.counters(entry.rule, entry.subject, entry.tier)
                entry.charges = charges_for(counters, entry.subject, entry.asked)
            for earlier in self.entries:
                if earlier.rule.name == entry.rule.name and earlier.subject == entry.subject:
                    pending += earlier.absorb(entry)
                    break
            else:
                self.entries.append(entry)
                pending += entry.charges
        return [] if self.denied else pending

    def take_later(self, request: Any) -> list[Binding]:
        """What was left until the caller was known."""
        later, self.later = self.later, ()
        return list(filter(None, (one(request) if callable(one) else one for one in later)))

    def accept(self, decision: Decision) -> Decision:
        if self.denied:
            names = tuple(entry.rule.name for entry in self.entries)
            decision = Decision(allowed=False, retry_after=None, violated=names)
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
        # A view that has run is paid for even if its answer is replaced, or password guesses would be free.
        turned_away, status = self.refusal and not self.view_status, self.view_status or status
        for entry in self.entries:
            policy = entry.rule.policy
            if entry.outcome == _UNDECIDED:
                continue
            if turned_away or (policy.count and not self._keeps_charge(policy, status)):
                owed = 0
            elif self.true_costs and entry.outcome in (_ALLOWED, _DELAYED):
                owed = self.true_costs.get(policy.name, self.true_costs.get(None, entry.cost))
                if (
                    owed < entry.cost
                ):  # Now known to return quota early, so its refusals must not be remembered.
                    for charge in entry.charges:
                        charge.counter.steady = False
            else:
                continue
            entry.cost = owed
            adjustments += _settled(entry.charges, owed)
        return adjustments

    def charges(self) -> Iterator[Charge]:
        return (charge for entry in self.entries for charge in entry.charges)

    def verdicts(self, unknown_tier: str) -> tuple[Verdict, ...]:
        """A policy that did not look the tier up takes it from one that did."""
        for entry in reversed(self.entries):
            unknown_tier = entry.tier or unknown_tier
        return tuple([entry.verdict(unknown_tier) for entry in self.entries if entry.outcome != _UNDECIDED])

    def _keeps_charge(self, policy: Policy, status: int) -> bool:
        # Hanging up must not make an attempt free.
        return status in (CLIENT_LEFT, STATUS_UNKNOWN) or policy.keeps_charge(
            status, bool(self._failed_logins)
        )


def _adds_to(earlier: Sequence[Charge], charge: Charge) -> bool:
    """A counter that is met twice is charged once, at the higher cost and against the stricter limit."""
    twins = [other for other in earlier if other.counter.name == charge.counter.name]
    if not twins:
        return True
    last = twins[-1]
    is_stricter = (charge.counter.shadow, charge.room) < (last.counter.shadow, last.room)
    if not last.now:  # In this same stage.
        last.cost = max(last.cost, charge.cost)
        if is_stricter:
            last.counter, last.room = charge.counter, charge.room
        return False
    if not last.taken:
        return is_stricter
    charge.cost = max(0, charge.cost - sum(twin.cost for twin in twins if twin.taken))
    return charge.counter.counts_cost and charge.counter.refundable and (charge.cost > 0 or is_stricter)


def _settled(charges: Sequence[Charge], owed: int) -> Iterator[Charge]:
    seen = set()
    for charge in charges:
        if charge.taken and charge.counter.counts_cost:
            change = (0 if charge.counter.name in seen else owed) - charge.cost
            seen.add(charge.counter.name)
            if change > 0 or (change and charge.counter.refundable):
                charge.cost += change
                yield charge.adjustment(change)
