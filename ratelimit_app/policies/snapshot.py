"""An immutable picture of the tiers and policies, from which requests are decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from .. import models
from ..core.error_log import log_error
from ..core.policy import ANONYMOUS, Trial
from .document import Document
from .names import Names
from .request_rules import RequestRule, SavedRules
from .routing import Router
from .rows import rows
from .states import tier_names
from .storage import load
from .trials import load_trials

GroupTier = tuple[str, str, datetime | None]  # A group's name, its tier and the expiry.


@dataclass(frozen=True)
class Saved:
    """What the database holds: the document, and what no policy file says."""

    document: Document
    policy_records: Names = field(default_factory=Names)
    tier_records: Names = field(default_factory=Names)
    tier_names: Mapping[int, str] = field(default_factory=dict)
    policy_ids: Mapping[str, int] = field(default_factory=dict)
    group_tiers: Sequence[GroupTier] = ()  # Highest rank first.
    trials: Mapping[str, Trial] = field(default_factory=dict)


class Snapshot:
    """The saved policies as rules, and the ids by which other tables refer to them and to tiers."""

    def __init__(self, saved: Saved) -> None:
        self.saved = saved
        self.document = document = saved.document
        self.tier_names = saved.tier_names
        self.policy_ids = saved.policy_ids
        self.group_tiers = saved.group_tiers
        self.tiers = frozenset({ANONYMOUS, *document.tiers})
        self.default_tier = next((name for name, tier in document.tiers.items() if tier.default), "")
        self.rules = SavedRules(saved.trials)
        for name, policy in document.policies.items():
            if name in saved.policy_records.recorded:
                policy = replace(policy, recorded_as=saved.policy_records.to_recorded(name))
            self.rules[name] = RequestRule(self.rules.with_trial(policy))
        self.router = Router(self.rules)

    def reloaded(self) -> "Snapshot":
        """What the database holds now; this same object if nothing differs, so that caches stay warm."""
        document, faults = load()
        for name, fault in faults.items():
            log_error("Policy %r is invalid, so what is valid in it applies, strictly: %s", name, fault)
        groups = (
            rows(models.TierAssignment)
            .filter(group__isnull=False)
            .order_by("-tier__rank", "tier__name", "id")
        )
        tiers = tier_names()
        records = {
            name: policy.recorded_as for name, policy in document.policies.items() if policy.recorded_as
        }
        saved = Saved(
            document=document,
            policy_records=Names(records),
            tier_records=Names.of(models.Tier),
            tier_names=tiers,
            policy_ids=dict(rows(models.Policy).values_list("name", "id")),
            group_tiers=list(groups.values_list("group__name", "tier__name", "until")),
            trials=load_trials(tiers),
        )
        return self if saved == self.saved else Snapshot(saved)
