"""A policy or a tier as plain data, just as it is stored, valid or not. Limits name their tiers by id."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from django.db.models import QuerySet

from .. import models
from ..core.limits import Limit
from ..core.policy import ANONYMOUS, SETTINGS, Policy
from ..models.policies import LIMIT_FIELDS
from .rows import rows

State = dict[str, Any]  # It is JSON, and may have been written around the validation.
TierNames = Mapping[int, str]


def tier_names() -> dict[int, str]:
    return dict(rows(models.Tier).values_list("id", "name"))


def policy_states(**filters: object) -> dict[int, State]:
    """One query, so that a policy and its limits come from the same commit."""
    of_policy = ("name", "recorded_as", "unit_costs", *SETTINGS)
    of_limit = (*LIMIT_FIELDS, "tier")
    policies = rows(models.Policy).filter(**filters).order_by("name", "limits__id")
    states: dict[int, State] = {}
    for key, *columns in policies.values_list("id", *of_policy, *(f"limits__{name}" for name in of_limit)):
        state = states.setdefault(key, dict(zip(of_policy, columns, strict=False)) | {"limits": []})
        state["costs"] = state["costs"] or {}
        state["cost"] = state.pop("unit_costs", None) or state["cost"]
        limit = dict(zip(of_limit, columns[len(of_policy) :], strict=True))
        if limit["rate"] is not None:  # The join gives nulls for a policy with no limits.
            state["limits"].append(limit)
    return states


def tier_states(**filters: object) -> dict[int, State]:
    tiers = rows(models.Tier).filter(**filters).exclude(name=ANONYMOUS)
    columns = tiers.values_list("id", "name", "recorded_as", "is_default", "rank")
    states: dict[int, State] = {
        key: {"name": name, "recorded_as": recorded_as, "default": is_default, "rank": rank, "groups": []}
        for key, name, recorded_as, is_default, rank in columns
    }
    for key, group in sorted(standing_groups().values_list("tier_id", "group__name")):
        if key in states:
            states[key]["groups"].append(group)
    return states


def standing_groups() -> QuerySet[models.TierAssignment]:
    """The group assignments that are part of a tier. Those with an expiry are the admin's."""
    return rows(models.TierAssignment).filter(group__isnull=False, until=None)


def limit_rows(limits: Iterable[Limit], tiers: TierNames) -> list[State]:
    ids = {name: key for key, name in tiers.items()}
    empty = {"rate": "", "algorithm": "", "burst": None, "in_flight": None, "unit": ""}
    states: list[State] = []
    for limit in limits:
        fields = limit.fields()
        states.append(
            empty | fields | {"tier": ids.get(limit.tier), "overage": str(fields.get("overage", ""))}
        )
    return states


def limit_of(row: State, tiers: TierNames) -> Limit:
    """Raises InvalidPolicy."""
    return Limit.parse(**{name: row[name] for name in LIMIT_FIELDS}, tier=tiers.get(row["tier"], ""))


def columns_of(policy: Policy) -> State:
    """Its settings as its model holds them."""
    settings = policy.settings()
    if isinstance(settings["cost"], dict):
        return settings | {"cost": None, "unit_costs": settings["cost"]}
    return settings | {"unit_costs": None}


def state_of(policy: Policy, tiers: TierNames) -> State:
    named = {"name": policy.name, "recorded_as": policy.recorded_as}
    return named | policy.settings() | {"limits": limit_rows(policy.limits, tiers)}


def policy_of(state: State, tiers: TierNames) -> Policy:
    """Raises InvalidPolicy."""
    limits = [limit_of(row, tiers) for row in state["limits"]]
    settings = {name: state[name] for name in SETTINGS if name in state}
    return Policy.parse(state["name"], limits, recorded_as=state["recorded_as"], **settings)


def in_text(state: State | None, tiers: TierNames) -> dict[str, str]:
    """Each value as a line of text, for comparing and showing."""
    lines = {name: _text(value) for name, value in (state or {}).items() if name != "recorded_as"}
    if state and "limits" in state:
        lines["limits"] = "; ".join(_limit_text(row, tiers) for row in state["limits"])
    return lines


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """A name, an old value and a new one, for each value that differs."""
    pairs = ((name, before.get(name, ""), after.get(name, "")) for name in {**before, **after})
    return [(name, old, new) for name, old, new in pairs if old != new]


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} = {_text(cost)}" for name, cost in sorted(value.items()))
    if isinstance(value, Collection) and not isinstance(value, str):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


def _limit_text(row: State, tiers: TierNames) -> str:
    parts = [
        f"{tiers.get(row['tier'], '(a deleted tier)')}:" if row["tier"] else "",
        row["rate"],
        row["unit"],
        f"overage {row['overage']}" if row["overage"] else "",
        "" if row["algorithm"] == "concurrency" else row["algorithm"],
        f"burst {row['burst']}" if row["burst"] else "",
        f"{row['in_flight']} in flight" if row["in_flight"] else "",
    ]
    return " ".join(filter(None, parts))
