from django.core.management import CommandError

from ...policies import document, storage
from ..base import RateLimitCommand


class Command(RateLimitCommand):
    help = "Print the saved tiers and policies as a policy file."

    def handle(self, **options: object) -> None:
        try:
            self.stdout.write(document.write(storage.load_valid()), ending="")
        except document.BadPolicyFile as error:
            raise CommandError(error) from None
