"""The policies that decorators declare or name."""

from dataclasses import dataclass, replace

from ..core.costs import overlaid
from ..core.digests import digest
from ..core.limits import Limit
from ..core.policy import MAX_NAME, Policy


@dataclass(frozen=True)
class Declaration:
    """One use of the decorator on one view."""

    group: str
    variant: str  # Its key, methods and so on. Variants of one group count separately.
    policy: Policy  # What its arguments say.
    has_limit: bool  # If not, the limits come from the admin, or from a function.
    needs_saved_policy: bool

    @property
    def name(self) -> str:
        return self.group if self.needs_saved_policy else policy_name(self.group, self.variant)

    @property
    def name_apart(self) -> str:
        """Decorators that share counters can differ in rate. Each is then overridden by its own name."""
        name = self.name
        if not self.has_limit:
            return name
        limit = self.policy.limits[0]
        for other in _by_group.get(self.group, ()):
            if other.has_limit and other.name == name:
                its_limit = other.policy.limits[0]
                if _count_alike(limit, its_limit) and limit != its_limit:
                    amount = limit.rate.text if limit.rate else limit.in_flight
                    return fitted(f"{name}[{amount or 'unlimited'}]")
        return name

    @property
    def names(self) -> tuple[str, str, str]:
        """Those under which a saved policy replaces it."""
        return self.group, self.name, self.name_apart


_by_group: dict[str, list[Declaration]] = {}
revision = 0


def policy_name(group: str, variant: str) -> str:
    """The group's name, unless the group has several variants."""
    variants = {other.variant for other in _by_group.get(group, ()) if not other.needs_saved_policy}
    return fitted(f"{group}[{variant}]") if len(variants) > 1 and variant in variants else group


def names_in(group: str) -> list[str]:
    """The names of the policies that the group's decorators declare."""
    return sorted({declaration.name for declaration in _by_group.get(group, ())})


def is_declared(name: str) -> bool:
    """Whether a decorator has counters of that name when no policy is saved."""
    return any(
        not declaration.needs_saved_policy and declaration.name == name for declaration in _starting(name)
    )


def shared_name(name: str) -> str:
    """From a name apart to that of the counters; any other name is its own."""
    for declaration in _starting(name):
        if declaration.name_apart == name:
            return declaration.name
    return name


def _starting(name: str) -> list[Declaration]:
    """The declarations of the group that the name starts with."""
    group, _, _variant = name.partition("[")
    return _by_group.get(group) or _by_group.get(name, [])


def starting_point(name: str) -> Policy | None:
    """What a policy that overrides this name would be, to change nothing."""
    for declaration in _starting(name):
        if declaration.name_apart == name and declaration.name != name:
            return replace(declaration.policy, name=name)
    if default := declared_policies().get(name):
        return default
    for declaration in _starting(name):  # What is left takes its rate from a function.
        if declaration.name == name and not declaration.needs_saved_policy:
            return replace(declaration.policy, name=name)
    return None


def fitted(name: str) -> str:
    name = name.replace("{", "(").replace("}", ")")
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 9]}#{digest(name)[:8]}"


def declare(declaration: Declaration) -> None:
    global revision
    in_group = _by_group.setdefault(declaration.group, [])
    if declaration not in in_group:
        in_group.append(declaration)
        revision += 1


def declarations() -> list[Declaration]:
    return [declaration for in_group in list(_by_group.values()) for declaration in in_group]


def declared_policies() -> dict[str, Policy]:
    """Each name's default, with the limits of all the decorators that share it."""
    policies: dict[str, Policy] = {}
    for declaration in declarations():
        if declaration.has_limit:
            name = declaration.name
            policies[name] = _merged(name, policies.get(name), declaration.policy)
    return policies


def _merged(name: str, earlier: Policy | None, later: Policy) -> Policy:
    """The earlier one's settings, with the periods and units that only the later one limits."""
    earlier_limits = earlier.limits if earlier else ()
    limits = list(earlier_limits)
    for limit in later.limits:
        if not any(_count_alike(limit, other) for other in earlier_limits):
            limits.append(limit)
    limiting = [limit for limit in limits if not limit.unlimited]
    first = earlier or later
    cost = first.cost
    costs = [policy.cost for policy in (earlier, later) if policy and policy.cost is not None]
    if any(isinstance(given, tuple) for given in costs):  # A table of units.
        cost = overlaid(costs[0], costs)
    return replace(first, name=name, limits=tuple(limiting or limits), cost=cost)


def _count_alike(limit: Limit, other: Limit) -> bool:
    return limit.period == other.period and limit.unit == other.unit
