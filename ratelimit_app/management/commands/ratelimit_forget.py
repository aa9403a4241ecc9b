from django.core.management import CommandParser

from ...lookup.forgetting import forget
from ...lookup.typed import one_subject
from ..base import RateLimitCommand
from ..output import as_command_error


class Command(RateLimitCommand):
    help = "Erase one subject everywhere, pairs included. Totals stay."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("who", help="A username, an address, an API key or a subject.")

    def handle(self, *, who: str, **options: object) -> None:
        with as_command_error():
            subject = one_subject(who)
            count = forget(subject)
        self.stdout.write(f"Erased {subject}, with its counters and settings, from {count:,} rows of usage.")
