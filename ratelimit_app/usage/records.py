"""A use that waits to be recorded, and the events of the log that it comes to."""

from ..callers.routes import without_language_prefix
from ..core.clock import SECOND
from ..core.policy import ANONYMOUS, METHODS
from ..core.uses import Use
from ..core.values import Value
from ..core.verdicts import Verdict
from ..policies.names import Names
from . import calendar
from .rows import Event


class Record(Value, frozen=True):
    """A use, and all else that could change or be gone by the time it is written."""

    use: Use
    ended_at: int
    tier_names: Names
    view: str = ""  # A URL name, or the name of the function of ours that was called.
    route: str | None = None  # Unlike the path, it holds no secrets.
    method: str | None = ""
    looks_anonymous: bool = False

    def events(self) -> tuple[Event, ...]:
        """One, unless part of its cost was settled on a later day. That part counts for the later day."""
        use, tiers = self.use, self.tier_names
        verdicts = use.verdicts(ANONYMOUS if self.looks_anonymous else "")
        if not verdicts:
            return ()
        if tiers.recorded:
            verdicts = tuple(one.replace(tier=tiers.to_recorded(one.tier)) for one in verdicts)
        route = "" if self.route is None else without_language_prefix(self.route)
        method = self.method if self.method in METHODS or self.method == "" else "OTHER"
        ended = self.ended_at // SECOND
        # By the store's clock where it can be, so that the log and the counters agree on the day.
        admitted_at = use.readings[0].now if use.readings else 0
        began = admitted_at // SECOND or ended
        event = Event(began, route, self.view, method, use.ending.status, verdicts)
        if began == ended or not any(map(_owes_more, verdicts)) or ended < calendar.day_of(began).end:
            return (event,)
        return (
            event.replace(verdicts=tuple(map(_up_front, verdicts))),
            event.replace(second=ended, verdicts=tuple(map(_extra, verdicts)), is_request=False),
        )


def _owes_more(verdict: Verdict) -> bool:
    return verdict.cost > verdict.asked or any(cost > asked for _unit, cost, asked in verdict.units)


def _extra(verdict: Verdict) -> Verdict:
    units = tuple((unit, max(0, cost - asked), asked) for unit, cost, asked in verdict.units)
    return verdict.replace(cost=max(0, verdict.cost - verdict.asked), units=units)


def _up_front(verdict: Verdict) -> Verdict:
    units = tuple((unit, min(cost, asked), asked) for unit, cost, asked in verdict.units)
    return verdict.replace(cost=min(verdict.cost, verdict.asked), units=units)
