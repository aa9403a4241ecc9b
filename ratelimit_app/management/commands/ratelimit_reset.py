from django.core.management import CommandError, CommandParser

from ... import api
from ...lookup import subjects as lookup
from ..base import RateLimitCommand
from ..output import as_command_error


class Command(RateLimitCommand):
    help = "Give a subject fresh counters, in one policy or in all that apply to it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("who", help="A username, an address, an API key or a subject.")
        parser.add_argument("--policy")

    def handle(self, *, who: str, policy: str | None, **options: object) -> None:
        with as_command_error():
            subjects = lookup.subjects_for(who)
        wanted = []
        for profile in map(lookup.profile, subjects):
            for standing in profile.standings:
                name = standing.rule.name
                shared_name, _bracket, _rest = name.partition("[")
                if policy in (None, name, shared_name):
                    wanted.append((name, standing.subject))
        for name, subject in wanted:
            with as_command_error():
                api.reset(name, subject)
            self.stdout.write(f"Reset {name} for {subject}.")
        # Not reset unasked: the address may be that of someone who was guessing their password.
        for profile in lookup.refused_addresses(subjects):
            self.stdout.write(f"They have used {profile.subject}, which is still refused. Reset that too.")
        if not wanted:
            raise CommandError(
                f"There is no policy {policy!r} that counts them." if policy else "No policy counts them."
            )
