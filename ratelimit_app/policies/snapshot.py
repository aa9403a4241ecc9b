"""An immutable picture of the tiers and policies, from which requests are decided."""

from collections.abc import Sequence
from datetime import datetime

from .. import models
from ..core.error_log import log_error
from ..core.policy import ANONYMOUS
from .document import Document
from .request_rules import RequestRule
from .routing import Router
from .storage import load, rows

GroupTier = tuple[str, str, datetime | None]  # A group's name, its tier and the expiry.


class Snapshot:
    """The saved policies as rules, and the ids by which other tables refer to them and to tiers."""

    def __init__(
        self,
        document: Document,
        tier_names: dict[int, str] | None = None,
        policy_ids: dict[str, int] | None = None,
        group_tiers: Sequence[GroupTier] = (),
    ) -> None:
        self.document = document
        self.tier_names = tier_names or {}
        self.policy_ids = policy_ids or {}
        self.group_tiers = group_tiers  # Highest rank first.
        self.tiers = frozenset({ANONYMOUS, *document.tiers})
        self.default_tier = next((name for name, tier in document.tiers.items() if tier.default), "")
        self.rules = {name: RequestRule(policy) for name, policy in document.policies.items()}
        self.router = Router(self.rules)

    def reloaded(self) -> "Snapshot":
        """What the database holds now; this same object if nothing differs, so that caches stay warm."""
        document, faults = load()
        for name, fault in faults.items():
            log_error("Policy %r is invalid, so its last valid form, if any, applies: %s", name, fault)
            if name in self.document.policies:
                document.policies[name] = self.document.policies[name]
        groups = (
            rows(models.TierAssignment)
            .filter(group__isnull=False)
            .order_by("-tier__rank", "tier__name", "id")
        )
        parts = (
            document,
            dict(rows(models.Tier).values_list("id", "name")),
            dict(rows(models.Policy).values_list("name", "id")),
            list(groups.values_list("group__name", "tier__name", "until")),
        )
        same = parts == (self.document, self.tier_names, self.policy_ids, self.group_tiers)
        return self if same else Snapshot(*parts)
