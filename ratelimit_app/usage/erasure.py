"""Taking subjects out of the log and the reports. Their rows stay, under one subject, so totals do too."""

from django.db import connections, transaction
from django.db.models import Min, Q

from ..core.clock import SECOND
from ..core.rates import DAY, MAX_PERIOD
from ..models import DailyUsage, Notice, QuotaReset, QuotaUse, RequestLog
from ..models.usage import usage_database
from . import notices

ERASED = "erased"
ANY_ADDRESS = "ip:anonymous"
_ADDRESSES_MERGED = "addresses_merged"


def holding(*parts: str) -> Q:
    """The subjects of several parts, such as an address and a username, that hold one of these."""
    condition = Q(pk__in=[])
    for part in parts:
        condition |= (
            Q(subject__startswith=f"{part}|")
            | Q(subject__contains=f"|{part}|")
            | Q(subject__endswith=f"|{part}")
        )
    return condition


def erase(subject: str) -> tuple[set[str], int]:
    """Returns the subject and its pairs, and the number of rows that named them."""
    subjects, count = {subject}, 0
    most_parameters = connections[usage_database()].features.max_query_params or 10_000
    page_size = most_parameters - 1  # The new subject takes one.
    with transaction.atomic(usage_database()):
        notices.post(notices.AGGREGATED, 0)  # Its lock keeps a roll-up from copying a row meanwhile.
        for model in (RequestLog, DailyUsage, QuotaUse, QuotaReset):
            rows = model.objects.filter(Q(subject=subject) | holding(subject))
            # SQLite's LIKE ignores letter case, so Python has the last word.
            candidates = rows.values_list("subject", flat=True).distinct()
            named = sorted({candidate for candidate in candidates if holds(candidate, subject)})
            subjects.update(named)
            for start in range(0, len(named), page_size):
                page = named[start : start + page_size]
                if model in (RequestLog, DailyUsage):
                    count += model.objects.filter(subject__in=page).update(subject=ERASED)
                else:
                    model.objects.filter(subject__in=page).delete()
    return subjects, count


def holds(candidate: str, subject: str) -> bool:
    """Whether the candidate is the subject, or has it as a part."""
    return f"|{subject}|" in f"|{candidate}|"


def merge_addresses(before: int) -> None:
    """In rows older than that midnight, a day at a time. A pair that holds an address goes whole."""
    has_address = Q(pk__in=[])
    for kind in ("ip:", "network:"):
        has_address |= Q(subject__startswith=kind) | Q(subject__contains=f"|{kind}")
    has_address &= ~Q(subject=ANY_ADDRESS)
    done = Notice.objects.filter(kind=_ADDRESSES_MERGED).values_list("time", flat=True).first() or 0
    for model in (RequestLog, DailyUsage):
        # A week back from the last run, for rows that were written late.
        start = model.objects.filter(time__gte=done - 7 * DAY).aggregate(first=Min("time"))["first"]
        if start is None:
            continue
        for day in range(start, before, DAY):
            with transaction.atomic(usage_database()):
                Notice.objects.filter(kind=notices.AGGREGATED).update(count=0)  # For its lock.
                rows = model.objects.filter(has_address, time__gte=day, time__lt=min(day + DAY, before))
                rows.update(subject=ANY_ADDRESS)
    QuotaUse.objects.filter(has_address, end__lte=before * SECOND).delete()
    QuotaReset.objects.filter(has_address, time__lt=before - MAX_PERIOD).delete()
    Notice.objects.update_or_create(kind=_ADDRESSES_MERGED, defaults={"time": before})
