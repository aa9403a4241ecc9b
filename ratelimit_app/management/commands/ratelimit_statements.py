from dataclasses import fields

from django.core.management import CommandError, CommandParser

from ...core.clock import SECOND
from ...lookup.billing import everyones_usage
from ...lookup.filters import known_name
from ...policies.discovery import all_rules
from ...runtime.limiter import flush_log, limiter
from ...usage import calendar
from ...usage.statements import Statement, counters_of
from ..base import RateLimitCommand
from ..output import FORMATS, as_command_error, midnight_of, write_rows


class Command(RateLimitCommand):
    help = "Print every subject's statements under a policy, for the periods that hold a date."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--policy", required=True)
        parser.add_argument("--on", help="A date in TIME_ZONE; by default today.")
        parser.add_argument("--format", choices=FORMATS, default="table", type=str.lower)

    def handle(self, *, policy: str, on: str | None, format: str, **options: object) -> None:
        flush_log()
        with as_command_error():
            name = known_name("policy", policy)
        rule = all_rules(limiter().catalog().snapshot).get(name)
        record = rule.policy.record if rule else name
        has_quota = rule and any(counter.is_quota for counter in rule.every_counter())
        if not counters_of(record) and not has_quota:
            raise CommandError(f"{name} has no quota: a fixed window of a day or longer.")
        moment = (midnight_of(str(on)) if on else calendar.now()) * SECOND
        rows = (_row(subject, statement) for subject, statement in everyones_usage(record, rule, moment))
        write_rows(self.stdout, format, ["subject", *(field.name for field in fields(Statement))], rows)


def _row(subject: str, statement: Statement) -> dict[str, object]:
    dates = {"start": statement.start.isoformat(), "end": statement.end.isoformat()}
    return {"subject": subject, **vars(statement), **dates}
