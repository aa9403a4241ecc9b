"""What workers and tasks leave for the admin to show."""

from django.db.models import F

from ..models import Notice
from . import calendar

DROPPED = "dropped"
STORE_FAILED = "store_failed"
AGGREGATED = "aggregated"
PRUNED = "pruned"


def post(kind: str, count: int = 1) -> None:
    """Inside a transaction, this also locks the kind's row until it ends."""
    while not Notice.objects.filter(kind=kind).update(time=calendar.now(), count=F("count") + count):
        Notice.objects.bulk_create([Notice(kind=kind)], ignore_conflicts=True)
