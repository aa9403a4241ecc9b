"""A rule joined to the functions that read its subject and its cost from a request."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from django.http import HttpRequest
from django.utils import timezone

from ..callers.keys import DEFAULT_KEY, Key, compile_key
from ..callers.url_table import Route
from ..conf import config
from ..core.costs import REQUESTS, BadCost, Cost, as_table, checked_cost, in_text, overlaid
from ..core.error_log import log_error, log_host_error
from ..core.patterns import glob
from ..core.policy import Policy, Trial
from ..core.rules import Claim, Rule
from ..core.values import Value

CostFunction = Callable[[HttpRequest], object]


class RequestRule(Rule):
    """`key` and `cost` are a decorator's. They apply if the policy has none; a cost function always does."""

    def __init__(
        self,
        policy: Policy,
        key: Key | tuple[str, ...] = (),
        cost: Cost | CostFunction = 1,
        only_flags: bool = False,
    ) -> None:
        super().__init__(policy, timezone.get_default_timezone())
        if policy.key:
            key = policy.key
        if not isinstance(key, Key):
            key = compile_key(policy, key or DEFAULT_KEY)
        self.subject_of, self.named_keys = key.subject_of, key.named
        self.cost_function = cost if callable(cost) else None
        self.cost: Cost = 1 if callable(cost) else cost
        if policy.cost is not None:
            self.cost = policy.cost
        self.only_flags = only_flags  # block=False: being over the limit only sets request.limited.
        key_runs_host_code = any(kind.runs_host_code for kind in key.kinds)
        self.reads_user = bool(self.tiers or (self.trial and self.trial.tiers)) or any(
            kind.reads_user for kind in key.kinds
        )
        self.reads_view = bool(policy.costs) or any(kind.reads_view for kind in key.kinds)
        self.reads_body = any(kind.reads_body for kind in key.kinds)
        self.needs_identity = self.reads_user or key_runs_host_code  # DRF or Ninja must authenticate first.
        asks_resolver = self.reads_user and bool(config().TIER_RESOLVER)
        self.runs_host_code = key_runs_host_code or callable(cost) or asks_resolver
        self.cost_varies = callable(cost) or bool(policy.costs)
        self._costs_by_view: dict[str, Cost] = {}

    def cost_of_view(self, view_name: str) -> Cost:
        """For each unit, the highest cost whose pattern matches, or else the policy's own."""
        if view_name not in self._costs_by_view:
            matching = (cost for pattern, cost in self.policy.costs if view_name and glob(pattern)(view_name))
            self._costs_by_view[view_name] = overlaid(self.cost, matching)
        return self._costs_by_view[view_name]

    def cost_of(self, request: HttpRequest) -> Cost:
        match = request.resolver_match
        listed = self.cost_of_view(match.view_name if match else "")
        if self.cost_function is None:
            return listed
        name = f"The cost of {self.name}"
        try:
            return checked_cost(self.cost_function(request))
        except BadCost as error:
            log_error("%s is invalid, so %s is charged: %s", name, in_text(listed), error)
        except Exception as error:
            log_host_error(name, error, f"{in_text(listed)} is charged")
        return listed


class SavedRules(dict[str, RequestRule]):
    """The saved policies' rules by name, and the trials, which are for limits in code too."""

    def __init__(self, trials: Mapping[str, Trial]) -> None:
        self.trials = trials

    def with_trial(self, policy: Policy, name: str = "") -> Policy:
        trial = self.trials.get(name) or self.trials.get(policy.name)
        return replace(policy, trial=trial) if trial else policy


def report_unnamed_units(cost: Cost, claims: Iterable[Claim], about: str) -> None:
    unnamed = as_table(cost).keys() - {REQUESTS}
    for claim in claims:
        unnamed.difference_update(claim.units)
    for unit in unnamed:
        log_error("%s is not counted, because no limit names that unit.", f"The cost in {unit} of {about}")


# Left for a throttle: a rule, or a function that chooses one for the authenticated request.
Deferred = RequestRule | Callable[[HttpRequest], RequestRule | None]


class Stage(Value, frozen=True):
    """The rules that one entry point has for a request."""

    now: tuple[RequestRule, ...] = ()
    deferred: tuple[Deferred, ...] = ()
    route: Route | None = None  # Where the request leads, if a rule needs to know before Django does.

    @classmethod
    def before_throttle(cls, rules: Iterable[Deferred]) -> "Stage":
        rules = tuple(rules)
        now = tuple(rule for rule in rules if isinstance(rule, RequestRule) and not rule.needs_identity)
        return cls(now, tuple(rule for rule in rules if rule not in now))

    def rules(self) -> list[RequestRule]:
        """All that can be known without a request, by name."""
        if not self.deferred:
            return list(self.now)
        known = [rule for rule in (*self.now, *self.deferred) if isinstance(rule, RequestRule)]
        return sorted(known, key=lambda rule: rule.name)


NOTHING = Stage()


def report_missing(name: str) -> None:
    log_error(
        "Code names the policy %r, which does not exist, so it limits nothing. Add it in the admin.", name
    )
