"""Reading tiers and policies from their models, and importing a document into them."""

from django.db import transaction

from .. import models
from ..core.errors import InvalidPolicy
from ..core.policy import ANONYMOUS
from ..models.history import Source
from . import history
from .document import BadPolicyFile, Document, TierEntry, check_tiers
from .rows import policy_database, rows
from .salvage import salvaged
from .states import (
    State,
    differences,
    in_text,
    policy_of,
    policy_states,
    standing_groups,
    tier_names,
    tier_states,
)
from .writes import put_policies, put_tier


def load(**filters: object) -> tuple[Document, dict[str, InvalidPolicy]]:
    """What is saved, and the fault in each policy that is invalid. Of those, it has what is enforced."""
    document, faults = Document(), {}
    states, tiers = policy_states(**filters), tier_names()
    for state in tier_states().values():
        document.tiers[state["name"]] = tier_entry(state)
    for key, state in states.items():
        try:
            policy = policy_of(state, tiers)
        except InvalidPolicy as fault:
            faults[state["name"]] = fault
            policy = salvaged(key, state, tiers)
        document.policies[state["name"]] = policy
    return document, faults


def tier_entry(state: State) -> TierEntry:
    return TierEntry(state["default"], state["rank"], tuple(state["groups"]))


def load_valid() -> Document:
    document, faults = load()
    if faults:
        listed = "; ".join(f"{name}.{fault.field}: {fault}" for name, fault in faults.items())
        raise BadPolicyFile(f"Correct these saved policies in the admin first. {listed}")
    return document


def save(document: Document, *, prune: bool = False, dry_run: bool = False, who: str = "") -> list[str]:
    """Create or update by name, in one transaction. Returns lines that say what changed."""
    with transaction.atomic(policy_database()):
        with history.editing(Source.IMPORT, who) as revisions:
            saved, faults = load()
            check_tiers(document, () if prune else saved.tiers)
            groups = _save_tiers(document, saved)
            _save_policies(document, saved, set(faults))
            if prune:
                _prune(document)
        tiers = history.known_tier_names()
        transaction.set_rollback(dry_run, policy_database())
    lines = [line for revision in revisions for line in _describe(revision, tiers)]
    return lines + [f"created group {name}" for name in groups]


def not_in(document: Document) -> list[str]:
    """A line for each saved policy and tier that the document lacks."""
    saved, _ = load()
    tiers = [f"tier {name}" for name in saved.tiers if name not in document.tiers]
    policies = [f"policy {name}" for name in saved.policies if name not in document.policies]
    return [f"only in the database: {item}" for item in tiers + policies]


def _describe(revision: models.Revision, tiers: dict[int, str]) -> list[str]:
    if not revision.before or not revision.after:
        return [f"{'created' if revision.after else 'deleted'} {revision.kind} {revision.name}"]
    changed = differences(in_text(revision.before, tiers), in_text(revision.after, tiers))
    heading = f"updated {revision.kind} {revision.name}: {', '.join(name for name, _, _ in changed)}"
    return [heading, *(f"  {name}: {old or '(empty)'} -> {new or '(empty)'}" for name, old, new in changed)]


def _save_tiers(document: Document, saved: Document) -> list[str]:
    ids, groups = {name: key for key, name in tier_names().items()}, []
    for name, entry in document.tiers.items():
        if name != ANONYMOUS and saved.tiers.get(name) != entry:
            groups += put_tier(name, entry, ids.get(name))
    return groups


def _save_policies(document: Document, saved: Document, invalid: set[str]) -> None:
    ids = dict(rows(models.Policy).values_list("name", "id"))
    changed = [
        wanted
        for wanted in document.policies.values()
        if saved.policies.get(wanted.name) != wanted or wanted.name in invalid
    ]
    put_policies(
        {ids[policy.name]: policy for policy in changed if policy.name in ids},
        [policy for policy in changed if policy.name not in ids],
    )


def _prune(document: Document) -> None:
    for policy in rows(models.Policy).all():
        if policy.name not in document.policies:
            if policy.overrides.exists():
                raise BadPolicyFile(f"Cannot prune policy {policy.name}: it has overrides.")
            policy.delete()
    for tier in rows(models.Tier).exclude(name=ANONYMOUS):
        if tier.name not in document.tiers:
            standing_groups().filter(tier=tier).delete()
            if tier.assignments.exists():
                raise BadPolicyFile(f"Cannot prune tier {tier.name}: it has assignments.")
            tier.delete()
