from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from ... import api
from ...lookup import subjects as lookup
from ..output import as_command_error


class Command(BaseCommand):
    help = "Give a subject fresh counters, in one policy or in all that apply to it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("who", help="A username, an address, an API key or a subject.")
        parser.add_argument("--policy")

    def handle(self, *, who: str, policy: str | None, **options: Any) -> None:
        with as_command_error():
            profiles = map(lookup.profile, lookup.subjects_for(who))
        counted = [(one.rule.name, one.subject) for profile in profiles for one in profile.standings]
        wanted = [pair for pair in counted if policy in (None, pair[0], pair[0].partition("[")[0])]
        if not wanted:
            raise CommandError(
                f"There is no policy {policy!r} that counts them." if policy else "No policy counts them."
            )
        for name, subject in wanted:
            with as_command_error():
                api.reset(name, subject)
            self.stdout.write(f"Reset {name} for {subject}.")
