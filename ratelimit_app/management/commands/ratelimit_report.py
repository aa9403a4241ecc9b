import json
from datetime import date
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from ...callers.users import with_names
from ...lookup.filters import known_name
from ...lookup.typed import one_subject
from ...runtime.limiter import flush_log
from ...usage import calendar
from ...usage.reports import COLUMNS, GROUPINGS, Report, as_csv
from ..output import as_command_error, table


def day(text: str) -> int:
    try:
        return calendar.midnight(date.fromisoformat(text.strip()))
    except ValueError:
        raise CommandError(f"{text!r} is not a date such as 2026-01-31.") from None


class Command(BaseCommand):
    help = "Print usage totals, including what is not aggregated yet."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--by", choices=GROUPINGS, default="policy", type=str.lower)
        parser.add_argument("--format", choices=["table", "csv", "json"], default="table", type=str.lower)
        parser.add_argument("--policy", default="")
        parser.add_argument("--subject", default="", help="A subject, a username or an address.")
        parser.add_argument("--since", help="The first date, in TIME_ZONE.")
        parser.add_argument("--until", help="The date after the last.")

    def handle(self, *, by: str, format: str, policy: str, subject: str, **options: Any) -> None:
        since, until = (day(str(options[name])) if options[name] else None for name in ("since", "until"))
        if since and until and since > until:
            raise CommandError("--since is after --until.")
        flush_log()
        with as_command_error():
            subject = subject.strip() and one_subject(subject, must_be_known=True)
            policy = policy.strip() and known_name("policy", policy)
        rows = Report(since=since, until=until, policy=policy, subject=subject).rows(by)
        header = [by, *COLUMNS]
        if by == "subject":
            rows, header = with_names(rows), [*header, "name"]
        if format == "table":
            busiest = sorted(rows, key=lambda row: row["allowed"] + row["refused"], reverse=True)
            self.stdout.write(table(header, (row.values() for row in busiest)))
        elif format == "csv":
            for line in as_csv(header, rows):
                self.stdout.write(line, ending="")
        else:
            self.stdout.write("[", ending="")
            for index, row in enumerate(rows):
                self.stdout.write(f"{',' if index else ''}\n  {json.dumps(row)}", ending="")
            self.stdout.write("\n]")
