"""Deletes old logs and reports, a batch at a time."""

from collections.abc import Callable

from django.db.models import Model, QuerySet

from ..conf import config
from ..core.clock import SECOND
from ..core.rates import DAY, MAX_PERIOD
from ..models import (
    DailyUsage,
    HourlyUsage,
    PendingBatch,
    QuotaReset,
    QuotaUse,
    Receipt,
    ReportDay,
    RequestLog,
)
from ..policies.catalog import Catalog
from . import calendar, erasure, notices, released_logs

_BATCH = 10_000
STATEMENT_DAYS = 730  # People bill on them, so they are kept this long even if reports are not.


def prune(catalog: Catalog, progress: Callable[[int], object] = lambda rows: None) -> tuple[int, int]:
    """Returns how many log rows and report rows it deleted."""
    now = calendar.now()
    released_logs.copy_late_rows(catalog)
    logs = RequestLog.objects.filter(time__lt=now - config().LOG_RETENTION_DAYS * DAY)
    pruned_logs = _delete(logs.exclude(batch__in=PendingBatch.objects.values("id")), progress)
    oldest = calendar.day_of(max(0, now - config().REPORT_RETENTION_DAYS * DAY)).start
    reports = sum(
        _delete(model.objects.filter(time__lt=oldest), progress) for model in (HourlyUsage, DailyUsage)
    )
    ReportDay.objects.filter(start__lt=oldest).delete()
    closed = now - max(config().REPORT_RETENTION_DAYS, STATEMENT_DAYS) * DAY
    _delete(QuotaUse.objects.filter(end__lt=closed * SECOND), progress)
    for model in (QuotaReset, Receipt):
        model.objects.filter(time__lt=closed - MAX_PERIOD - DAY).delete()
    if (days := config().ADDRESS_RETENTION_DAYS) is not None:
        erasure.merge_addresses(before=calendar.day_of(max(0, now - days * DAY)).start)
    notices.post(notices.PRUNED, 0)
    return pruned_logs, reports


def _delete(old: QuerySet[Model], progress: Callable[[int], object]) -> int:
    deleted = last = 0
    while ids := list(old.filter(id__gt=last).order_by("id").values_list("id", flat=True)[:_BATCH]):
        last = ids[-1]
        count, _ = old.filter(id__gte=ids[0], id__lte=last).delete()
        deleted += count
        progress(count)
    return deleted
