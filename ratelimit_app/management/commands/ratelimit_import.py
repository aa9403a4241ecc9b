from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from ...lookup.patterns import unmatched_patterns
from ...policies import document, storage


class Command(BaseCommand):
    help = "Create or update tiers and policies from a policy file, in one transaction."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="Print the changes and save none.")
        parser.add_argument("--prune", action="store_true", help="Delete what the file does not name.")

    def handle(self, *, file: Path, dry_run: bool, prune: bool, **options: Any) -> None:
        try:
            with file.open("rb") as stream:
                if prune and not stream.peek(1):  # As a failed export leaves it.
                    raise document.BadPolicyFile(
                        "The file is empty. To prune everything, write [policies] in it."
                    )
                wanted = document.read(stream)
            changes = storage.save(wanted, prune=prune, dry_run=dry_run)
        except (OSError, document.BadPolicyFile) as error:
            raise CommandError(f"{file}: {getattr(error, 'strerror', error)} Nothing was changed.") from None
        self.stdout.write("\n".join(changes) or "No changes.")
        for name, pattern in unmatched_patterns(wanted.policies.values()):
            self.stderr.write(f"policies.{name}: {pattern} matches no route.", self.style.WARNING)
        if dry_run:
            self.stdout.write("Dry run: nothing was saved.")
