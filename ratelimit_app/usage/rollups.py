"""Folds the request log into hourly and daily reports, inside the database.

Reports are only ever summed, so a run appends rows; pieces of one day are merged now and then.
"""

from collections.abc import Callable, Iterator

from django.db import connections
from django.db.models import Expression, F, Max, Min, QuerySet, Sum, Value
from django.db.models.expressions import CombinedExpression

from ..models import DailyUsage, HourlyUsage, PendingBatch, ReportDay, RequestLog
from ..models.usage import Usage, usage_database
from . import calendar, notices
from .transactions import roomy_transaction

MEASURES = ("requests", "cost", "wait_ms")
_DIMENSIONS = ("policy", "tier", "route", "outcome", "lead", "store_failed", "unit")
_ROWS_PER_STEP = 1_000_000
_BATCHES_PER_STEP = 10_000
_MOST_PIECES = 24


def pending_rows() -> int:
    return PendingBatch.objects.aggregate(rows=Sum("size"))["rows"] or 0


def pending_log() -> QuerySet[RequestLog]:
    return RequestLog.objects.filter(batch__in=PendingBatch.objects.values("id"))


def daily_usage(subject: str = "") -> QuerySet[DailyUsage]:
    rows = DailyUsage.objects.all()
    return rows.filter(time__in=ReportDay.objects.values("start"), subject=subject) if subject else rows


def hour_of_row(midnight: int) -> CombinedExpression:
    """Hours start where the day's do, which in some zones is half past in UTC."""
    return F("time") - (F("time") - midnight % calendar.HOUR) % calendar.HOUR


def aggregate(progress: Callable[[int], object] = lambda rows: None) -> int:
    """Fold what is pending, a transaction at a time. Returns the number of log rows."""
    notices.post(notices.AGGREGATED, 0)
    folded, wanted = 0, pending_rows()  # Rows keep arriving, and the run must end.
    while folded < wanted and (size := _in_turn(_fold_some)):
        folded += size
        progress(size)
    while _in_turn(_merge_a_day):
        pass
    return folded


def _in_turn(step: Callable[[], int]) -> int:
    with roomy_transaction(connections[usage_database()]):
        notices.post(notices.AGGREGATED, 0)  # Its row lock makes overlapping runs take turns.
        return step()


def _fold_some() -> int:
    ids, size = [], 0
    for batch, rows in PendingBatch.objects.order_by("first").values_list("id", "size")[:_BATCHES_PER_STEP]:
        if size < _ROWS_PER_STEP:
            ids.append(batch)
            size += rows
    batches = PendingBatch.objects.filter(id__in=ids)
    for start, end in _days(batches):
        that_day = list(batches.filter(first__lt=end, last__gte=start).values_list("id", flat=True))
        logs = RequestLog.objects.filter(batch__in=that_day, time__gte=start, time__lt=end)
        _append(HourlyUsage, logs, hour_of_row(start))
        _append(DailyUsage, logs, Value(start))
        ReportDay.objects.get_or_create(start=start, defaults={"end": end})
        ReportDay.objects.filter(start=start).update(pieces=F("pieces") + 1)
    batches.delete()
    return size


def _days(batches: QuerySet[PendingBatch]) -> Iterator[tuple[int, int]]:
    after = 0
    while (first := batches.filter(last__gte=after).aggregate(at=Min("first"))["at"]) is not None:
        start, after = calendar.day_of(max(first, after))
        yield start, after


def _merge_a_day() -> int:
    over = ReportDay.objects.filter(end__lt=calendar.now() - calendar.HOUR, pieces__gt=2)
    day = (over | ReportDay.objects.filter(pieces__gt=_MOST_PIECES)).first()
    if day is None:
        return 0
    for model in (HourlyUsage, DailyUsage):
        pieces = model.objects.filter(time__gte=day.start, time__lt=day.end)
        pieces = pieces.filter(id__lte=model.objects.aggregate(last=Max("id"))["last"] or 0)
        _append(model, pieces, F("time"))
        pieces.delete()
    return ReportDay.objects.filter(start=day.start).update(pieces=1)


def _append(report: type[Usage], source: QuerySet[Usage], time: Expression | F) -> None:
    dimensions = ("subject", *_DIMENSIONS) if report is DailyUsage else _DIMENSIONS
    sums = {f"total_{name}": Sum(name) for name in MEASURES}
    grouped = source.annotate(bucket=time).values("bucket", *dimensions).annotate(**sums)
    grouped = grouped.order_by("bucket", dimensions[0])  # The order of the index.
    database = connections[usage_database()]
    select, parameters = grouped.query.get_compiler(database.alias).as_sql()
    quote = database.ops.quote_name
    columns = ", ".join(map(quote, ("time", *dimensions, *MEASURES)))
    with database.cursor() as cursor:
        cursor.execute(f"INSERT INTO {quote(report._meta.db_table)} ({columns}) {select}", parameters)
