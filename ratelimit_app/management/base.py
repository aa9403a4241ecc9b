"""What our commands share."""

from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import DatabaseError, connections
from django.db.migrations.executor import MigrationExecutor

from ..models.usage import usage_database
from ..policies.rows import policy_database


class RateLimitCommand(BaseCommand):
    """Says to run `migrate`, where a missing table would otherwise end in a traceback."""

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except DatabaseError:
            for alias in dict.fromkeys([policy_database(), usage_database()]):
                if _lacks_our_migrations(alias):
                    option = "" if alias == "default" else f" --database {alias}"
                    message = f"Our tables are missing or out of date. Run `manage.py migrate{option}`."
                    raise CommandError(message) from None
            raise


def _lacks_our_migrations(alias: str) -> bool:
    try:
        executor = MigrationExecutor(connections[alias])
    except DatabaseError:
        return False  # It is down, and the first error says so.
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes("ratelimit_app")))
