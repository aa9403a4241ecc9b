from django.core.management import CommandError, CommandParser

from ...callers.users import with_names
from ...core.costs import REQUESTS
from ...lookup.filters import known_name
from ...lookup.typed import one_subject
from ...runtime.limiter import flush_log
from ...usage.reports import COLUMNS, GROUPINGS, Report
from ..base import RateLimitCommand
from ..output import FORMATS, as_command_error, midnight_of, write_rows


class Command(RateLimitCommand):
    help = "Print usage totals, including what is not aggregated yet."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--by", choices=GROUPINGS, default="policy", type=str.lower)
        parser.add_argument("--format", choices=FORMATS, default="table", type=str.lower)
        parser.add_argument("--policy", default="")
        parser.add_argument("--subject", default="", help="A subject, a username or an address.")
        parser.add_argument("--unit", default=REQUESTS, help="The unit that the cost column counts.")
        parser.add_argument("--since", help="The first date, in TIME_ZONE.")
        parser.add_argument("--until", help="The date after the last.")

    def handle(
        self,
        *,
        by: str,
        format: str,
        policy: str,
        subject: str,
        unit: str,
        since: str | None,
        until: str | None,
        **options: object,
    ) -> None:
        start = midnight_of(str(since)) if since else None
        end = midnight_of(str(until)) if until else None
        if start and end and start > end:
            raise CommandError("--since is after --until.")
        flush_log()
        with as_command_error():
            subject = one_subject(subject, must_be_known=True) if subject.strip() else ""
            policy = known_name("policy", policy) if policy.strip() else ""
            unit = known_name("unit", unit)
        rows = Report(since=start, until=end, policy=policy, subject=subject, unit=unit).rows(by)
        header = [by, *COLUMNS]
        if by == "subject":
            rows, header = with_names(rows), [*header, "name"]
        if format == "table":
            rows = iter(sorted(rows, key=lambda row: row["allowed"] + row["refused"], reverse=True))
        write_rows(self.stdout, format, header, rows)
