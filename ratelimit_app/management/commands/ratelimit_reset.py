from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from ... import api
from ...support import lookup


class Command(BaseCommand):
    help = "Give a subject fresh counters, in one policy or in all that apply to it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("who", help="A username, an address, an API key or a subject.")
        parser.add_argument("--policy")

    def handle(self, *, who: str, policy: str | None, **options: Any) -> None:
        subjects = lookup.subjects_for(who)
        if not subjects:
            raise CommandError("No user, address or key goes by that name.")
        for subject in subjects:
            for name in [policy] if policy else [one.rule.name for one in lookup.profile(subject).standings]:
                try:
                    api.reset(name, subject)
                except (api.UnknownPolicy, api.StoreError) as error:
                    raise CommandError(error) from None
                self.stdout.write(f"Reset {name} for {subject}.")
