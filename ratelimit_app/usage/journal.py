"""Where released permits are reported: to the recorder, and by signals."""

from collections.abc import Callable, Sequence
from typing import cast

from asgiref.sync import sync_to_async
from django.http import HttpRequest

from .. import signals
from ..callers.identity import looks_anonymous
from ..callers.url_table import route_to
from ..core import clock
from ..core.counters import Reading
from ..core.permit import Permit
from ..core.verdicts import REFUSED
from ..policies.catalog import Catalog
from . import ledger
from .alerts import QuotaAlerts
from .recorder import Recorder
from .records import Record


class UsageJournal:
    """A permit's origin is its request, or else the name of the function that made it."""

    def __init__(self, recorder: Recorder, alerts: QuotaAlerts, catalog: Callable[[], Catalog]) -> None:
        self._recorder, self._alerts, self._catalog = recorder, alerts, catalog

    def record(self, permit: Permit) -> bool:
        recorder = self._recorder
        if recorder.wants_every_use or _met_a_quota(permit):
            recorder.add(self._record_of(permit))
        if permit.decision.allowed:
            is_wanted = signals.quota_nearly_used.receivers or signals.quota_used_up.receivers
        else:
            is_wanted = signals.request_refused.receivers
        return True if is_wanted else recorder.stopping

    def check(self, readings: Sequence[Reading]) -> None:
        """For quotas that were only looked at: if the store has lost them, they are restored."""
        self._recorder.post(ledger.checks(readings, clock.now()))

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

    def _record_of(self, permit: Permit) -> Record:
        use, tier_names = permit.as_use(), self._catalog().snapshot.saved.tier_records
        if isinstance(permit.origin, str):
            return Record(use, clock.now(), tier_names, permit.origin)
        request = cast(HttpRequest, permit.origin)
        view, pattern = "", None
        if match := request.resolver_match:
            view, pattern = match.view_name, match.route
        elif route := route_to(request.path_info, getattr(request, "urlconf", None)):
            view, pattern = route.name, route.pattern[1:]  # It was refused before Django looked.
        return Record(use, clock.now(), tier_names, view, pattern, request.method, looks_anonymous(request))

    def _announce_refusal(self, permit: Permit) -> None:
        names = {claim.rule.logged_as: claim.rule.name for claim in (*permit.claims, *permit.refused_claims)}
        for verdict in permit.as_use().verdicts():
            if verdict.outcome == REFUSED:
                signals.request_refused.send_robust(
                    Permit,
                    request=None if isinstance(permit.origin, str) else permit.origin,
                    policy=names[verdict.policy],
                    subject=verdict.subject,
                    retry_after=permit.decision.retry_after,
                )


def _met_a_quota(permit: Permit) -> bool:
    readings, decision = permit.readings, permit.decision
    if not decision.allowed and not decision.is_recalled:
        readings = [*readings, *decision.readings]
    for reading in readings:  # noqa: SIM110 (a generator would cost every request more than the loop does)
        if reading.charge.counter.is_quota:
            return True
    return False
