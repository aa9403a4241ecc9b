"""Undoing one revision, and leaving what has been changed since."""

from dataclasses import dataclass

from django.contrib.auth.models import Group
from django.utils.translation import gettext as _

from .. import models
from ..core.errors import InvalidPolicy
from ..models.history import Kind
from .rows import rows
from .states import State, policy_of, policy_states, tier_names, tier_states
from .storage import tier_entry
from .writes import put_policies, put_policy, put_tier


class CannotRevert(Exception):
    """A revision that cannot be undone. Its message says why, in the operator's language."""


@dataclass(frozen=True)
class Revert:
    """What reverting would store, and in place of what."""

    kind: str
    key: int
    current: State | None  # None if it has been deleted.
    wanted: State

    def apply(self) -> None:
        wanted = self.wanted
        if self.kind == Kind.POLICY and self.current is None:
            put_policies({}, [policy_of(wanted, tier_names())], {wanted["name"]: self.key})
        elif self.kind == Kind.POLICY:
            put_policy(policy_of(wanted, tier_names()), self.key)
        else:
            put_tier(wanted["name"], tier_entry(wanted), self.key, wanted["recorded_as"])


def revert_of(revision: models.Revision) -> Revert:
    is_policy = revision.kind == Kind.POLICY
    states = policy_states(id=revision.object_id) if is_policy else tier_states(id=revision.object_id)
    current = states.get(revision.object_id)
    wanted = _wanted(revision.before, revision.after, current)
    others = rows(models.Policy if is_policy else models.Tier).exclude(id=revision.object_id)
    if others.filter(name=wanted["name"]).exists():
        raise CannotRevert(_("The name “%s” is in use.") % wanted["name"])
    if is_policy:
        _check(wanted)
    elif gone := set(wanted["groups"]) - set(rows(Group).values_list("name", flat=True)):
        raise CannotRevert(_("These groups have been renamed or deleted: %s.") % ", ".join(sorted(gone)))
    return Revert(revision.kind, revision.object_id, current, wanted)


def _wanted(before: State | None, after: State | None, current: State | None) -> State:
    if before is None:
        raise CannotRevert(_("This change created it. To undo that, delete it."))
    if after is None and current is not None:
        raise CannotRevert(_("This has been undone already."))
    if after is None:
        return before
    if current is None:
        raise CannotRevert(_("It has been deleted since. Revert that first."))
    changed = [name for name in before if before[name] != after.get(name) and name != "recorded_as"]
    if all(current.get(name) == before[name] for name in changed):
        raise CannotRevert(_("This has been undone already."))
    if since := [name for name in changed if current.get(name) not in (before[name], after.get(name))]:
        raise CannotRevert(
            _("These have been changed again since; revert that first: %s.") % ", ".join(since)
        )
    return current | {name: before[name] for name in changed}


def _check(state: State) -> None:
    tiers = tier_names()
    if any(row["tier"] and row["tier"] not in tiers for row in state["limits"]):
        raise CannotRevert(
            _("It had a limit for a tier that has been deleted. Type its limits again instead.")
        )
    try:
        policy_of(state, tiers)
    except InvalidPolicy as fault:
        raise CannotRevert(fault.message(_)) from None
