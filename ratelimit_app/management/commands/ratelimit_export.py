from django.core.management import BaseCommand, CommandError

from ...policies import document, storage


class Command(BaseCommand):
    help = "Print the saved tiers and policies as a policy file."

    def handle(self, **options: object) -> None:
        try:
            self.stdout.write(document.write(storage.load_valid()), ending="")
        except document.BadPolicyFile as error:
            raise CommandError(error) from None
