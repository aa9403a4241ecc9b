"""Reading tiers and policies from their models, and importing a document into them."""

from collections import defaultdict
from typing import Any

from django.contrib.auth.models import Group
from django.db import router, transaction
from django.db.models import Model, QuerySet
from django.dispatch import Signal

from .. import models
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import ANONYMOUS, SETTINGS, Policy
from ..models.policies import LIMIT_FIELDS
from .document import BadPolicyFile, Document, TierEntry, check_tiers

imported = Signal()


def policy_database() -> str:
    return router.db_for_write(models.Policy)


def rows(model: type[Model]) -> QuerySet[Any]:
    """From the primary: a replica may not have the edit yet."""
    return model._default_manager.using(policy_database())


def load(**filters: Any) -> tuple[Document, dict[str, InvalidPolicy]]:
    """What is saved, and the fault in each policy that was written around the validation."""
    groups = defaultdict(list)
    for tier, group in _standing_groups().values_list("tier__name", "group__name"):
        groups[tier].append(group)
    document, faults = Document(), {}
    for name, default, rank in (
        rows(models.Tier).exclude(name=ANONYMOUS).values_list("name", "is_default", "rank")
    ):
        document.tiers[name] = TierEntry(default, rank, tuple(sorted(groups[name])))

    # One query, so that a policy and its limits come from the same commit.
    limit_columns = [f"limits__{name}" for name in (*LIMIT_FIELDS, "tier__name")]
    found = rows(models.Policy).filter(**filters).order_by("name", "limits__id")
    by_name = defaultdict(list)
    for name, *columns in found.values_list("name", *SETTINGS, *limit_columns):
        by_name[name].append(columns)
    for name, joined in by_name.items():
        try:
            typed = (columns[len(SETTINGS) :] for columns in joined)
            limits = [Limit.parse(*fields, tier or "") for *fields, tier in typed if fields[0] is not None]  # type: ignore[call-arg]
            document.policies[name] = Policy.parse(
                name, limits, **dict(zip(SETTINGS, joined[0], strict=False))
            )
        except InvalidPolicy as fault:
            faults[name] = fault
    return document, faults


def load_valid() -> Document:
    document, faults = load()
    if faults:
        listed = "; ".join(f"{name}.{fault.field}: {fault}" for name, fault in faults.items())
        raise BadPolicyFile(f"Correct these saved policies in the admin first. {listed}")
    return document


def save(document: Document, *, prune: bool = False, dry_run: bool = False) -> list[str]:
    """Create or update by name, in one transaction. Returns a line for each change."""
    with transaction.atomic(policy_database()):
        saved, faults = load()
        check_tiers(document, () if prune else saved.tiers)
        changes = _save_tiers(document, saved) + _save_policies(document, saved, set(faults))
        if prune:
            changes += _prune(document)
        if dry_run:
            transaction.set_rollback(True, policy_database())
        elif changes:
            imported.send(Document)  # Bulk writes send no model signals.
    return changes


def _standing_groups() -> QuerySet[Any]:
    """The group assignments that a file describes. Those with an expiry are the admin's."""
    return rows(models.TierAssignment).filter(group__isnull=False, until=None)


def _save_tiers(document: Document, saved: Document) -> list[str]:
    changes = []
    for name, entry in document.tiers.items():
        if name == ANONYMOUS or saved.tiers.get(name) == entry:
            continue
        fields = {"is_default": entry.default, "rank": entry.rank}
        tier, created = rows(models.Tier).update_or_create(name=name, defaults=fields)
        changes.append(f"{'created' if created else 'updated'} tier {name}")
        if entry.default:
            rows(models.Tier).exclude(name=name).update(is_default=False)
        _standing_groups().filter(tier=tier).exclude(group__name__in=entry.groups).delete()
        for group_name in entry.groups:
            group, created = rows(Group).get_or_create(name=group_name)
            rows(models.TierAssignment).update_or_create(group=group, tier=tier, defaults={"until": None})
            changes += [f"created group {group_name}"] * created
    return changes


def _save_policies(document: Document, saved: Document, broken: set[str]) -> list[str]:
    changed = [policy for policy in document.policies.values() if saved.policies.get(policy.name) != policy]
    if any(limit.tier == ANONYMOUS for policy in changed for limit in policy.limits):
        rows(models.Tier).get_or_create(name=ANONYMOUS)
    changes, new = [], []
    for policy in changed:
        old = saved.policies.get(policy.name)
        if old or policy.name in broken:
            rows(models.Policy).filter(name=policy.name).update(**policy.settings())
            rows(models.Limit).filter(policy__name=policy.name).delete()
            differing = [
                name for name in (*SETTINGS, "limits") if getattr(old, name, None) != getattr(policy, name)
            ]
            changes.append(f"updated policy {policy.name}: {', '.join(differing)}")
        else:
            new.append(models.Policy(name=policy.name, **policy.settings()))
            changes.append(f"created policy {policy.name}")
    rows(models.Policy).bulk_create(new, batch_size=500)
    policy_ids = dict(rows(models.Policy).values_list("name", "id"))
    tier_ids = dict(rows(models.Tier).values_list("name", "id"))
    limits = [
        models.Limit(
            policy_id=policy_ids[policy.name],
            tier_id=tier_ids.get(limit.tier),
            **{name: value for name, value in limit.fields().items() if name != "tier"},
        )
        for policy in changed
        for limit in policy.limits
    ]
    rows(models.Limit).bulk_create(limits, batch_size=500)
    return changes


def _prune(document: Document) -> list[str]:
    changes = []
    for policy in rows(models.Policy).all():
        if policy.name not in document.policies:
            if policy.overrides.exists():
                raise BadPolicyFile(f"Cannot prune policy {policy.name}: it has overrides.")
            changes.append(f"deleted policy {policy.name}")
            policy.delete()
    for tier in rows(models.Tier).exclude(name=ANONYMOUS):
        if tier.name not in document.tiers:
            _standing_groups().filter(tier=tier).delete()
            if tier.assignments.exists():
                raise BadPolicyFile(f"Cannot prune tier {tier.name}: it has assignments.")
            changes.append(f"deleted tier {tier.name}")
            tier.delete()
    return changes
