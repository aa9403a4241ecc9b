"""Counters and usage stay under the name that a policy or a tier first had, so a rename moves no data."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from .. import models
from . import declared
from .rows import rows

Named = type[models.Policy] | type[models.Tier]


@dataclass(frozen=True)
class Names:
    """For policies or for tiers: from each name to the one that it is recorded under, where they differ."""

    recorded: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Named) -> "Names":
        return cls(dict(rows(model).exclude(recorded_as="").values_list("name", "recorded_as")))

    def to_recorded(self, name: str) -> str:
        return self.recorded.get(name, name)

    def to_shown(self, recorded: str) -> str:
        for name, its_record in self.recorded.items():
            if its_record == recorded and declared.shared_name(name) == name:
                return name
        return recorded


def records_in_use(model: Named) -> set[str]:
    return {recorded or name for name, recorded in rows(model).values_list("name", "recorded_as")}


def record_for_new(name: str, earlier: str, taken: Collection[str]) -> str:
    """The `recorded_as` of a new policy. `earlier` is what it had, if it is being restored."""
    if (shared := declared.shared_name(name)) != name:
        return shared
    if (earlier or name) not in taken:
        return earlier
    if not earlier and declared.is_declared(name):  # It takes over the decorator's counters.
        return ""
    return fresh_record(name)


def fresh_record(name: str) -> str:
    return f"{name[:40]}~{secrets.token_hex(3)}"
