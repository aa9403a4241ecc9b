"""The policies that decorators declare or name."""

from dataclasses import dataclass, replace

from ..core.costs import overlaid
from ..core.digests import digest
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
        own, name = self.policy.limits[0], self.name
        others = (one for one in _by_group.get(self.group, ()) if one.has_limit and one.name == name)
        if self.has_limit and any(
            (one.policy.limits[0].period, one.policy.limits[0].unit) == (own.period, own.unit)
            and one.policy.limits[0] != own
            for one in others
        ):
            return fitted(f"{name}[{own.rate.text if own.rate else own.in_flight or 'unlimited'}]")
        return name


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
    return any(not one.needs_saved_policy and one.name == name for one in _starting(name))


def shared_name(name: str) -> str:
    """From a name apart to that of the counters; any other name is its own."""
    return next((one.name for one in _starting(name) if one.name_apart == name), name)


def _starting(name: str) -> list[Declaration]:
    return _by_group.get(name.partition("[")[0]) or _by_group.get(name, [])


def starting_point(name: str) -> Policy | None:
    """What a policy that overrides this name would be, to change nothing."""
    for one in _starting(name):
        if one.name_apart == name != one.name:
            return replace(one.policy, name=name)
    by_function = (one for one in _starting(name) if one.name == name and not one.needs_saved_policy)
    return declared_policies().get(name) or next(
        (replace(one.policy, name=name) for one in by_function), None
    )


def fitted(name: str) -> str:
    name = name.replace("{", "(").replace("}", ")")
    return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 9]}#{digest(name)[:8]}"


def declare(declaration: Declaration) -> None:
    global revision
    known = _by_group.setdefault(declaration.group, [])
    if declaration not in known:
        known.append(declaration)
        revision += 1


def declarations() -> list[Declaration]:
    return [declaration for known in list(_by_group.values()) for declaration in known]


def declared_policies() -> dict[str, Policy]:
    """Each name's default, with the limits of all the decorators that share it."""
    policies: dict[str, Policy] = {}
    for declaration in declarations():
        if declaration.has_limit:
            default = declaration.policy
            earlier = policies.get(declaration.name)
            limits = earlier.limits if earlier else ()
            limits += tuple(
                new
                for new in default.limits
                if all((new.period, new.unit) != (old.period, old.unit) for old in limits)
            )
            rated = tuple(limit for limit in limits if not limit.unlimited) or limits
            costs = [one.cost for one in (earlier, default) if one and one.cost is not None]
            cost = (
                overlaid(costs[0], costs)
                if any(isinstance(one, tuple) for one in costs)
                else (earlier or default).cost
            )
            policies[declaration.name] = replace(
                earlier or default, name=declaration.name, limits=rated, cost=cost
            )
    return policies
