"""The allow and deny entries, for subjects and for networks."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from .. import models
from ..callers.subjects import NETWORK
from ..core import clock
from ..core.addresses import Networks
from .rows import rows
from .tables import ROWS_IN_A_STEP

ALLOW, DENY = "allow", "deny"

Entry = tuple[str, int]  # Its action, and its end in microseconds or 0 for none.


class AccessList:
    """Every allow and deny entry, in memory.

    It is always whole, because an address cannot be looked up among networks that have not been read.
    """

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.networks: Networks[str] = Networks()  # The values are subjects in `entries`.
        self.revision = 0

    def action_for(self, subject: str) -> str:
        action, until = self.entries.get(subject, ("", 0))
        return action if not until or until > clock.now() else ""

    def action_for_address(self, address: bytes | None) -> str:
        return self.action_for(self.network_of(address))

    def network_of(self, address: bytes | None) -> str:
        """The narrowest network with an entry that holds the address decides."""
        for network in self.networks.find(address) if address else ():
            if self.action_for(network):
                return network
        return ""

    def denied_until(self, subjects: Iterable[str]) -> int:
        """When the last of their deny entries ends; 0 if one never does, or there is none."""
        ends = []
        for subject in subjects:
            if self.action_for(subject) == DENY:
                _action, until = self.entries.get(subject, ("", 0))
                ends.append(until)
        return max(ends) if ends and all(ends) else 0

    def reload(self, subjects: Collection[str]) -> None:
        self.update(dict.fromkeys(subjects) | _query(subject__in=subjects))

    def read_all(self) -> Iterator[None]:
        unseen, after = set(self.entries), ""
        while page := _query(subject__gt=after):
            self.update(page)
            unseen.difference_update(page)
            after = max(page)
            if len(page) < ROWS_IN_A_STEP:
                break
            yield
        gone = list(unseen)  # Asked for again, because an edit may have brought one back meanwhile.
        step = ROWS_IN_A_STEP // 4
        for start in range(0, len(gone), step):
            self.reload(gone[start : start + step])

    def update(self, entries: Mapping[str, Entry | None]) -> None:
        """None removes a subject's entry."""
        for subject, entry in entries.items():
            if entry == self.entries.get(subject):
                continue
            self.revision += 1
            if entry:
                self.entries[subject] = entry
            else:
                del self.entries[subject]
            if subject.startswith(NETWORK):
                with suppress(ValueError):
                    if entry:
                        self.networks.add(subject.removeprefix(NETWORK), subject)
                    else:
                        self.networks.discard(subject.removeprefix(NETWORK))


def _query(**filters: object) -> dict[str, Entry]:
    entries = rows(models.AccessRule).filter(**filters).order_by("subject")
    return {
        subject: (action, round(until.timestamp() * clock.SECOND) if until else 0)
        for subject, action, until in entries.values_list("subject", "action", "until")[:ROWS_IN_A_STEP]
    }
