import getpass
from pathlib import Path

from django.core.management import CommandError, CommandParser

from ...lookup.patterns import doubts
from ...policies import document, storage
from ...policies.discovery import all_declarations
from ..base import RateLimitCommand


class Command(RateLimitCommand):
    help = "Create or update tiers and policies from a policy file, in one transaction."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="Print the changes and save none.")
        parser.add_argument(
            "--check", action="store_true", help="Save nothing, and exit with 1 on any difference."
        )
        parser.add_argument("--prune", action="store_true", help="Delete what the file does not name.")

    def handle(self, *, file: Path, dry_run: bool, prune: bool, check: bool, **options: object) -> None:
        try:
            with file.open("rb") as stream:
                if prune and not stream.peek(1):  # As a failed export leaves it.
                    raise document.BadPolicyFile(
                        "The file is empty. To prune everything, write [policies] in it."
                    )
                wanted = document.read(stream)
            all_declarations()  # A policy that overrides a decorator takes over its counters.
            changes = storage.save(
                wanted, prune=prune and not check, dry_run=dry_run or check, who=_system_user()
            )
            if check:
                changes += storage.not_in(wanted)
        except OSError as error:
            raise CommandError(f"{file}: {error.strerror}. Nothing was changed.") from None
        except document.BadPolicyFile as error:
            raise CommandError(f"{file}: {error} Nothing was changed.") from None
        self.stdout.write("\n".join(changes) or "No changes.")
        for name, warning in doubts(wanted.policies.values()):
            self.stderr.write(f"policies.{name}: {warning}", self.style.WARNING)
        if check and changes:
            raise CommandError(f"{file} and the database differ. Nothing was changed.")
        if dry_run:
            self.stdout.write("Dry run: nothing was saved.")


def _system_user() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # A container can run as a number that has no name.
        return ""
