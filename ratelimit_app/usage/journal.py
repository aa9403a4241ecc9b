"""Where released permits are reported: to the log, to the ledger, and by signals."""

from collections.abc import Callable, Sequence
from typing import cast

from asgiref.sync import sync_to_async
from django.http import HttpRequest

from .. import signals
from ..callers.identity import looks_anonymous
from ..callers.routes import URLconf, resolved, route_of
from ..core import clock
from ..core.counters import Reading
from ..core.permit import Permit
from ..core.policy import ANONYMOUS, METHODS
from ..core.verdicts import REFUSED, Verdict
from ..policies.catalog import Catalog
from ..policies.routing import MAX_CACHED, MAX_CACHED_PATH
from . import calendar, ledger
from .alerts import QuotaAlerts
from .recorder import Recorder
from .rows import Event


class UsageJournal:
    """A permit's origin is its request, or else the name of the function that made it."""

    def __init__(self, recorder: Recorder, alerts: QuotaAlerts, catalog: Callable[[], Catalog]) -> None:
        self._catalog = catalog
        self._recorder, self._alerts = recorder, alerts
        self._places: dict[tuple[str, URLconf], tuple[str, str]] = {}

    def record(self, permit: Permit) -> bool:
        if self._recorder.wanted:
            self._log(permit)
        decision = permit.decision
        for reading in permit.readings:
            if reading.charge.counter.is_quota:
                self._recorder.post(ledger.postings(permit))
                break
        if decision.allowed:
            is_wanted = signals.quota_nearly_used.receivers or signals.quota_used_up.receivers
        else:
            is_wanted = signals.request_refused.receivers
            if not decision.is_recalled:
                self.check(decision.readings)
        return bool(is_wanted) or self._recorder.stopping

    def check(self, readings: Sequence[Reading]) -> None:
        """For quotas that were only looked at: if the store has lost them, they are restored."""
        self._recorder.post(ledger.checks(readings))

    def alert(self, readings: Sequence[Reading]) -> None:
        for signal, reading in self._alerts.due(readings):
            self._alerts.send_once(signal, reading)

    def announce(self, permit: Permit) -> None:
        if permit.decision.allowed:
            self.alert(permit.decision.readings)
        else:
            self._announce_refusal(permit)
        if self._recorder.stopping:
            self._recorder.flush()

    async def aannounce(self, permit: Permit) -> None:
        decision = permit.decision
        if not decision.allowed or self._recorder.stopping or self._alerts.due(decision.readings):
            await sync_to_async(self.announce)(permit)

    def _log(self, permit: Permit) -> None:
        origin = permit.origin
        if isinstance(origin, str):
            route, view, method, tier = "", origin, "", ""
        else:
            request = cast(HttpRequest, origin)
            route, view = self._place_of(request)
            method = str(request.method) if request.method in METHODS else "OTHER"
            tier = ANONYMOUS if looks_anonymous(request) else ""
        if not (verdicts := permit.verdicts(tier)):
            return
        if (tiers := self._catalog().snapshot.saved.tier_records).recorded:
            verdicts = tuple(one._replace(tier=tiers.to_recorded(one.tier)) for one in verdicts)
        # By the store's clock where it can be, so that the log and the counters agree on the day.
        began = (permit.readings[0].now if permit.readings else 0) or clock.now()
        event = Event(began // clock.SECOND, route, view, method, permit.ending.status, verdicts)
        for verdict in verdicts:
            if verdict.cost > verdict.asked or verdict.units:
                event = self._log_what_is_owed_today(event)
                break
        self._recorder.record(event, permit.waited)

    def _log_what_is_owed_today(self, event: Event) -> Event:
        """A cost that is settled after midnight counts against the new day's quota. Returns the rest."""
        now = calendar.now()
        if now < calendar.day_of(event.second)[1]:
            return event
        self._recorder.record(
            event._replace(second=now, verdicts=tuple(map(_extra, event.verdicts)), is_request=False)
        )
        return event._replace(verdicts=tuple(map(_up_front, event.verdicts)))

    def _place_of(self, request: HttpRequest) -> tuple[str, str]:
        """The route and view name, which unlike the path hold no secrets."""
        if match := request.resolver_match:
            return route_of(match), match.view_name
        question = (request.path_info, getattr(request, "urlconf", None))
        if place := self._places.get(question):
            return place
        if not (match := resolved(*question)):
            return "", ""
        place = route_of(match), match.view_name
        if len(request.path_info) <= MAX_CACHED_PATH:
            if len(self._places) >= MAX_CACHED:
                self._places = {}
            self._places[question] = place
        return place

    def _announce_refusal(self, permit: Permit) -> None:
        names = {claim.rule.logged_as: claim.rule.name for claim in (*permit.claims, *permit.refused_claims)}
        for verdict in permit.verdicts():
            if verdict.outcome == REFUSED:
                signals.request_refused.send_robust(
                    Permit,
                    request=None if isinstance(permit.origin, str) else permit.origin,
                    policy=names[verdict.policy],
                    subject=verdict.subject,
                    retry_after=permit.decision.retry_after,
                )


def _extra(verdict: Verdict) -> Verdict:
    units = tuple((unit, max(0, cost - asked), asked) for unit, cost, asked in verdict.units)
    return verdict._replace(cost=max(0, verdict.cost - verdict.asked), units=units)


def _up_front(verdict: Verdict) -> Verdict:
    units = tuple((unit, min(cost, asked), asked) for unit, cost, asked in verdict.units)
    return verdict._replace(cost=min(verdict.cost, verdict.asked), units=units)
