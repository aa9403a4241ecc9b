"""A use that has ended: what it owes, and what each policy made of it."""

from collections.abc import Mapping, Sequence

from .costs import REQUESTS, amount_of
from .counters import Reading
from .decision import Decision
from .policy import NO_STATUS, Policy
from .rules import Claim, Rule
from .values import Value
from .verdicts import ALLOWED, DELAYED, DENIED, REFUSED, SHADOWED, STOPPED, Verdict

TrueCosts = Mapping[tuple[str | None, str], int]  # By policy, or None for all, and unit.


class Ending(Value, frozen=True):
    """How a use ended."""

    status: int = NO_STATUS  # What its client was answered.
    failed_logins: int = 0
    own_status: int | None = None  # What the work itself answered, if a refusal then took its place.


class Use(Value, frozen=True):
    """What remains of a released permit. It holds no request, so it can wait to be recorded."""

    decision: Decision
    claims: Sequence[Claim]  # Of the stages that were admitted.
    readings: Sequence[Reading]  # Of those stages too.
    refused_claims: Sequence[Claim]
    blocked_subject: str
    ending: Ending
    waited: float
    true_costs: TrueCosts | None
    objecting_trials: frozenset[str]  # Beyond those that the readings show.

    def price(self, policy: Policy, paid: int, unit: str = REQUESTS) -> int:
        """What is owed to a policy that was paid so much up front."""
        ending, decision = self.ending, self.decision
        # Work that has run is paid for even if its answer is replaced, or password guesses would be free.
        if decision.blocked or (not decision.allowed and ending.own_status is None):
            return 0
        if policy.mode == "shadow" and self._is_shadowed(policy):
            return 0
        times = policy.times_charged(ending.own_status or ending.status, ending.failed_logins)
        if times and self.true_costs:
            return self.true_costs.get((policy.name, unit), self.true_costs.get((None, unit), paid * times))
        return paid * times

    def verdicts(self, unknown_tier: str = "") -> tuple[Verdict, ...]:
        """One for each policy and subject, however many stages met them."""
        if self.blocked_subject:
            return (Verdict(DENIED, 0, 0, "", self.blocked_subject, unknown_tier, False),)
        claims = [*self.claims, *self.refused_claims]
        for claim in claims:
            unknown_tier = claim.tier or unknown_tier  # A policy that did not look it up takes another's.
        found: dict[tuple[str, str], Verdict] = {}
        for index, claim in enumerate(claims):
            verdict = self._verdict(claim, index < len(self.claims), claim.tier or unknown_tier)
            about = verdict.policy, verdict.subject
            found[about] = verdict.merged_with(found[about]) if about in found else verdict
        return tuple(found.values())

    def _verdict(self, claim: Claim, was_admitted: bool, tier: str) -> Verdict:
        rule, subject = claim.rule, claim.subject
        asked = amount_of(claim.cost, REQUESTS)
        cost = self.price(rule.policy, asked) if was_admitted else 0
        units: tuple[tuple[str, int, int], ...] = ()
        for unit in claim.units:
            estimate = amount_of(claim.cost, unit)
            units += ((unit, self.price(rule.policy, estimate, unit) if was_admitted else 0, estimate),)
        store_failed = False
        for reading in self.decision.readings:
            if reading.store_failed and reading.charge.subject == subject:
                store_failed = True
        return Verdict(self._outcome(rule), cost, asked, rule.logged_as, subject, tier, store_failed, units)

    def _outcome(self, rule: Rule) -> int:
        if rule.trial_of and rule.name in self.objecting_trials:
            return SHADOWED
        if not self.decision.allowed:
            return REFUSED if not rule.is_shadow and rule.name in self.decision.violated else STOPPED
        if rule.is_shadow and self._is_shadowed(rule.policy):
            return SHADOWED
        return DELAYED if self.waited else ALLOWED

    def _is_shadowed(self, policy: Policy) -> bool:
        return any(one.objects and one.charge.counter.policy.name == policy.name for one in self.readings)
