"""The last few minutes of the log: by the minute, by subject and by network."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

from django.db.models import F, Q, QuerySet, Sum

from ..callers.subjects import ADDRESSES, neighbourhood
from ..models import RequestLog
from ..models.usage import Lead
from . import calendar
from .reports import REFUSALS

MINUTES = 15
MOST_SUBJECTS = 20_000


@dataclass
class Traffic:
    """The requests of a minute, a subject or a network."""

    allowed: int = 0
    refused: int = 0
    addresses: set[str] = field(default_factory=set)

    @property
    def requests(self) -> int:
        return self.allowed + self.refused


def first_minute() -> int:
    return calendar.now() // 60 * 60 - (MINUTES - 1) * 60


def by_minute(since: int) -> dict[int, Traffic]:
    rows = RequestLog.objects.filter(time__gte=since, lead=Lead.REQUEST)
    sums = _sums(rows.annotate(minute=F("time") - F("time") % 60), "minute")
    return {int(minute): Traffic(int(total - refused), int(refused)) for minute, total, refused in sums}


def by_subject(since: int, among: Q | None = None) -> dict[str, Traffic]:
    """The busiest first, and at most MOST_SUBJECTS."""
    rows = RequestLog.objects.filter(among or Q(), time__gte=since, lead__gte=Lead.SUBJECT)
    sums = _sums(rows, "subject")
    return {subject: Traffic(int(total - refused), int(refused)) for subject, total, refused in sums}


def by_network(subjects: dict[str, Traffic]) -> dict[str, Traffic]:
    """By IPv4 /24 and IPv6 /48. An address that is counted alone and in a pair is taken once."""
    alone: dict[str, Traffic] = {}
    in_pairs: dict[str, Traffic] = defaultdict(Traffic)
    for subject, traffic in subjects.items():
        if address := address_in(subject):
            if address == subject:
                alone[address] = traffic
            else:
                in_pairs[address].allowed += traffic.allowed
                in_pairs[address].refused += traffic.refused
    networks: dict[str, Traffic] = defaultdict(Traffic)
    for address in {**alone, **in_pairs}:
        traffic = max(alone.get(address, Traffic()), in_pairs[address], key=attrgetter("requests"))
        network = networks[neighbourhood(address)]
        network.allowed += traffic.allowed
        network.refused += traffic.refused
        network.addresses.add(address)
    return {name: traffic for name, traffic in networks.items() if name.startswith("network:")}


def address_in(subject: str) -> str | None:
    return next((part for part in subject.split("|") if part.startswith(ADDRESSES)), None)


def _sums(rows: QuerySet[RequestLog], by: str) -> list[tuple[str, int, int]]:
    refused = Sum("requests", filter=Q(outcome__in=REFUSALS), default=0)
    sums = rows.values_list(by).annotate(total=Sum("requests"), turned_away=refused)
    return list(sums.order_by("-total", by)[:MOST_SUBJECTS])
