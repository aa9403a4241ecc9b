"""What is enforced of a stored policy that is invalid: all that is valid in it, strictest first."""

from contextlib import suppress
from dataclasses import replace

from .. import models
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import SETTINGS, Policy
from ..models.history import Kind
from .declared import fitted
from .rows import rows
from .states import State, TierNames, limit_of

_LAST_RESORT = Limit.parse("60/m")
_MOST_REVISIONS = 20


def salvaged(key: int, state: State, tiers: TierNames) -> Policy:
    name = fitted("".join(filter(str.isprintable, state["name"])).strip() or "unnamed")
    settings = {field: value for field in SETTINGS if (value := _valid_part(field, state[field])) is not None}
    return Policy.parse(name, _limits(key, state, tiers), recorded_as=state["recorded_as"], **settings)


def _valid_part(field: str, value: object) -> object:
    if _is_valid(field, value):
        return value
    if isinstance(value, dict):
        return {name: item for name, item in value.items() if _is_valid(field, {name: item})} or None
    items = [item for item in value if _is_valid(field, [item])] if isinstance(value, list) else None
    return items if _is_valid(field, items) else None


def _is_valid(field: str, value: object) -> bool:
    try:
        Policy.parse("checked", [_LAST_RESORT], **{field: value})
    except InvalidPolicy:
        return False
    return True


def _valid_limits(state: State, tiers: TierNames) -> list[Limit]:
    valid = []
    for row in state["limits"]:
        with suppress(InvalidPolicy):
            valid.append(limit_of(row, tiers))
    return valid


def _last_valid_limits(key: int, tiers: TierNames) -> list[Limit]:
    revisions = rows(models.Revision).filter(kind=Kind.POLICY, object_id=key).order_by("-id")
    for state in revisions.values_list("after", flat=True)[:_MOST_REVISIONS]:
        if state and (valid := _valid_limits(state, tiers)) and len(valid) == len(state["limits"]):
            return valid
    return []


def _limits(key: int, state: State, tiers: TierNames) -> list[Limit]:
    valid = _valid_limits(state, tiers)
    if not valid or len(valid) < len(state["limits"]):  # What an unreadable limit last said stands in for it.
        covered = {(limit.tier, limit.unit, limit.period) for limit in valid}
        for earlier in _last_valid_limits(key, tiers):
            if (earlier.tier, earlier.unit, earlier.period) not in covered:
                valid.append(earlier)
    valid.sort(key=_looseness)
    for_everyone = [limit for limit in valid if not limit.tier]
    strictest = next((limit for limit in valid if not limit.unlimited), _LAST_RESORT)
    kept = [for_everyone[0] if for_everyone else replace(strictest, tier="")]
    for limit in valid:
        with suppress(InvalidPolicy):  # It contradicts a stricter one.
            kept = list(Policy(name="checked", limits=(*kept, limit)).limits)
    return kept


def _looseness(limit: Limit) -> float:
    if limit.rate:
        return limit.rate.amount / limit.rate.period.seconds
    return limit.in_flight or float("inf")
