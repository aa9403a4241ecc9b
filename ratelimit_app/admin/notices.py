"""What an operator should know before trusting the policies or the numbers."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from django.db import DatabaseError
from django.utils.formats import date_format
from django.utils.translation import gettext as _

from ..callers import set_up
from ..callers.routes import middleware_position
from ..conf import config
from ..core.rates import DAY
from ..models import Notice, PendingBatch, RequestLog
from ..policies.discovery import all_rules
from ..runtime.limiter import limiter
from ..runtime.store import NoSharedStore
from ..stores.base import StoreError
from ..usage import calendar, notices

_LATE_SECONDS = 15 * 60


def when(moment: int) -> str:
    local: datetime = calendar.local(moment)
    return f"{date_format(local, 'SHORT_DATE_FORMAT')} {local:%H:%M:%S}"


def set_up_notices() -> Iterator[str]:
    if not config().ENABLED:
        yield _('RATELIMIT["ENABLED"] is False, so nothing is limited.')
        return
    if middleware_position() is None:
        yield _("RateLimitMiddleware is not in MIDDLEWARE, so paths and URL names match nothing.")
    posted = _posted()
    if posted is None:
        posted = {}
        yield log_is_down()
    if not _store_is_up():
        yield _("The counter store is down. Each policy is following its rule for that.")
    elif (outage := posted.get(notices.STORE_FAILED)) and outage.time > calendar.now() - DAY:
        yield _("The counter store failed at %s, and is up now.") % when(outage.time)
    yield from _about_callers(posted)


def log_is_down() -> str:
    return _("The request log's database cannot be read, so usage and recent refusals are missing here.")


def _posted() -> dict[str, Notice] | None:
    try:
        return Notice.objects.in_bulk() if limiter().log_probe.answers() else None
    except DatabaseError:
        return None


def _about_callers(posted: Mapping[str, Notice]) -> Iterator[str]:
    """Set-ups under which clients share a counter."""
    if set_up.UNTRUSTED_PROXY in posted and config().TRUSTED_PROXIES is None:
        yield _(
            'Requests arrive through a proxy, but RATELIMIT["TRUSTED_PROXIES"] is unset, '
            "so all its clients share one address and one limit."
        )
    if (seen := posted.get(set_up.NO_ADDRESS)) and seen.time > calendar.now() - DAY:
        template = _(
            "A request at %(time)s had no client address, and all such requests share one limit. A proxy "
            'must be in RATELIMIT["TRUSTED_PROXIES"] and send %(header)s, or the header that '
            'RATELIMIT["CLIENT_IP_HEADER"] names.'
        )
        yield template % {"time": when(seen.time), "header": config().CLIENT_IP_HEADER}
    rules = all_rules(limiter().catalog().snapshot).values() if posted else ()
    watched_keys: list[tuple[str, str]] = []
    for rule in rules:
        watched_keys += [(rule.name, key) for key in rule.policy.key if ":" in key]
    for name, key in sorted(watched_keys):
        if set_up.key_missing(key) in posted and set_up.key_found(key) not in posted:
            template = _("No request has had %(key)s, so “%(policy)s” counts by address. Is it misspelt?")
            yield template % {"key": key, "policy": name}


def partial_log_notices() -> Iterator[str]:
    if config().LOG != "all":
        yield _('RATELIMIT["LOG"] is "%s", so these numbers are not complete.') % config().LOG


def usage_notices() -> Iterator[str]:
    posted, now = Notice.objects.in_bulk(), calendar.now()
    yield from partial_log_notices()
    if dropped := posted.get(notices.DROPPED):
        template = _(
            "%(count)s requests were left out of the log because they could not be written, last at %(time)s."
        )
        yield template % {"count": f"{dropped.count:,}", "time": when(dropped.time)}

    def has_stopped(kind: str, seconds: int) -> bool:
        return kind not in posted or posted[kind].time < now - seconds

    late_batches = PendingBatch.objects.filter(last__lt=now - _LATE_SECONDS)
    if has_stopped(notices.AGGREGATED, _LATE_SECONDS) and late_batches.exists():
        yield _(
            "Aggregation has stopped running. The numbers are right, but this page will get slower and the "
            "log cannot be pruned. Start Celery beat and a worker, or schedule ratelimit_aggregate."
        )
    overdue = RequestLog.objects.filter(time__lt=now - (config().LOG_RETENTION_DAYS + 2) * DAY)
    if has_stopped(notices.PRUNED, 2 * DAY) and overdue.exists():
        yield _("Pruning has stopped running. Start Celery beat and a worker, or schedule ratelimit_prune.")


def _store_is_up() -> bool:
    try:
        for name in limiter().store.shared.note_on_each_shard("ping"):
            _write_empty_note(name)
    except (StoreError, NoSharedStore):
        return False
    return True


def _write_empty_note(name: str) -> None:
    limiter().store.attempt(name, lambda store: store.set_note(name, b"", 1))
