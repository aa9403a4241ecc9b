from typing import Any

from django.core.management import BaseCommand, CommandError

from ...policies import document, storage


class Command(BaseCommand):
    help = "Print the saved tiers and policies as a policy file."

    def handle(self, **options: Any) -> None:
        saved, faults = storage.load()
        for name, fault in faults.items():
            raise CommandError(f"Policy {name} is invalid; correct it in the admin. {fault.field}: {fault}")
        self.stdout.write(document.write(saved), ending="")
