"""The one way that a policy or a tier is stored: by the form, an import, a revert or an adopted trial.

Call these inside `history.editing`, which holds the lock. A Policy is valid, or it could not have been made.
"""

from collections.abc import Mapping

from django.contrib.auth.models import Group
from django.dispatch import Signal

from .. import models
from ..core.policy import ANONYMOUS, Policy
from . import declared
from .document import TierEntry
from .names import fresh_record, record_for_new, records_in_use
from .rows import rows
from .states import columns_of, limit_rows, standing_groups, tier_names

written = Signal()  # Bulk writes send no model signals.


def put_policies(
    replacing: Mapping[int, Policy], new: list[Policy], restored: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Returns the ids of all policies, by name. `restored` has the ids that deleted ones get back."""
    policies = [*replacing.values(), *new]
    if any(limit.tier == ANONYMOUS for policy in policies for limit in policy.limits):
        rows(models.Tier).get_or_create(name=ANONYMOUS)
    if replacing:
        for row in rows(models.Policy).filter(id__in=replacing):
            _replace(row, replacing[row.pk])
    taken = records_in_use(models.Policy)
    added = [
        models.Policy(
            id=restored.get(policy.name) if restored else None,
            name=policy.name,
            recorded_as=record_for_new(policy.name, policy.recorded_as, taken),
            **columns_of(policy),
        )
        for policy in new
    ]
    rows(models.Policy).bulk_create(added, batch_size=500)
    ids, tiers = dict(rows(models.Policy).values_list("name", "id")), tier_names()
    limits = []
    for policy in policies:
        for fields in limit_rows(policy.limits, tiers):
            tier_id = fields.pop("tier")
            limits.append(models.Limit(policy_id=ids[policy.name], tier_id=tier_id, **fields))
    rows(models.Limit).bulk_create(limits, batch_size=500)
    if policies:
        written.send(Policy)
    return ids


def put_policy(policy: Policy, key: int | None) -> int:
    """Returns its id."""
    ids = put_policies({key: policy}, []) if key else put_policies({}, [policy])
    return ids[policy.name]


def _replace(row: models.Policy, policy: Policy) -> None:
    recorded_as = row.recorded_as
    if row.name != policy.name:
        recorded_as = record_after_rename(row.recorded_as or row.name, policy.name)
        rows(models.Trial).filter(policy=policy.name).delete()
        rows(models.Trial).filter(policy=row.name).update(policy=policy.name)
    rows(models.Policy).filter(id=row.pk).update(
        name=policy.name, recorded_as=recorded_as, **columns_of(policy)
    )
    rows(models.Limit).filter(policy=row).delete()


def record_after_rename(recorded: str, name: str) -> str:
    """A decorator's default takes its counters back, so a policy that leaves its name cannot keep them."""
    if declared.is_declared(recorded) and recorded != declared.shared_name(name):
        return fresh_record(name)
    return "" if recorded == name else recorded


def put_tier(name: str, entry: TierEntry, key: int | None, recorded_as: str = "") -> list[str]:
    """Returns the names of the groups that had to be created."""
    if tier := rows(models.Tier).filter(id=key).first():
        recorded_as = tier.recorded_as or tier.name
    else:
        tier = models.Tier(id=key)  # One that is restored gets its id back, for the limits that name it.
        if (recorded_as or name) in records_in_use(models.Tier):
            recorded_as = fresh_record(name)
    tier.name = name
    tier.recorded_as = "" if recorded_as == name else recorded_as
    tier.is_default, tier.rank = entry.default, entry.rank
    tier.save(using=rows(models.Tier).db)
    if entry.default:
        rows(models.Tier).exclude(id=tier.pk).update(is_default=False)
    standing_groups().filter(tier=tier).exclude(group__name__in=entry.groups).delete()
    created_groups = []
    for group_name in entry.groups:
        group, is_new = rows(Group).get_or_create(name=group_name)
        rows(models.TierAssignment).update_or_create(group=group, tier=tier, defaults={"until": None})
        if is_new:
            created_groups.append(group_name)
    return created_groups
