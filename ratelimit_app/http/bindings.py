"""A rule joined to the functions that read its subject and cost from a request."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..conf import config
from ..core.rates import MAX_AMOUNT
from ..core.rules import Rule
from ..runtime.complaints import complain, complain_of_host_code
from .keys import USER_KEYS, Key, compile_key, is_host_key


@dataclass(slots=True, eq=False)
class Binding:
    rule: Rule
    subject_of: Key
    cost: int
    cost_of: Callable[[Any], object] | None
    reads_user: bool
    needs_identity: bool  # It must wait for DRF or Ninja to authenticate.
    runs_host_code: bool
    only_flags: bool  # block=False: being over the limit only sets request.limited.

    def computed_cost(self, request: Any) -> int:
        name = f"The cost of {self.rule.name}"
        try:
            return checked_cost(self.cost_of(request)) if self.cost_of else self.cost
        except BadCost as error:
            complain("%s is invalid, so %d is charged: %s", name, self.cost, error)
        except Exception as error:
            complain_of_host_code(name, error, f"{self.cost} is charged")
        return self.cost


class BadCost(ValueError):
    pass


def checked_cost(cost: object) -> int:
    if not isinstance(cost, int) or isinstance(cost, bool) or cost < 0:
        what = repr(cost) if isinstance(cost, int | float) else f"a {type(cost).__name__}"
        raise BadCost(f"A cost must be a whole number, 0 or more, not {what}.")
    return min(cost, MAX_AMOUNT + 1)  # Above every limit, and still exact in the store.


def bind(
    rule: Rule,
    key: tuple[str, ...] | Key = ("user_or_ip",),
    cost: int | Callable[[Any], object] = 1,
    only_flags: bool = False,
) -> Binding:
    """`key` and `cost` stand where the policy has none; a cost function always does."""
    policy = rule.policy
    key = policy.key or key
    parts = () if callable(key) else key
    reads_user = bool(rule.tiers) or any(part in USER_KEYS for part in parts)
    host_key = callable(key) or any(map(is_host_key, parts))
    return Binding(
        rule=rule,
        subject_of=key if callable(key) else compile_key(key),
        cost=policy.cost if policy.cost is not None else 1 if callable(cost) else cost,
        cost_of=cost if callable(cost) else None,
        reads_user=reads_user,
        needs_identity=reads_user or host_key,
        runs_host_code=host_key or callable(cost) or (reads_user and bool(config().TIER_RESOLVER)),
        only_flags=only_flags,
    )


bind_saved = lru_cache(maxsize=4096)(bind)


# Left for a throttle: a binding, or a function that chooses one for the authenticated request.
Later = Binding | Callable[[Any], Binding | None]


@dataclass(slots=True)
class Stage:
    now: tuple[Binding, ...] = ()
    later: tuple[Later, ...] = ()

    @classmethod
    def before_throttle(cls, bindings: Iterable[Later]) -> "Stage":
        bindings = tuple(bindings)
        now = tuple(one for one in bindings if isinstance(one, Binding) and not one.needs_identity)
        return cls(now, tuple(one for one in bindings if one not in now))


def report_missing(name: str) -> None:
    complain(
        "Code names the policy %r, which does not exist, so it limits nothing. Add it in the admin.", name
    )
