"""The project's database connections, as background threads see them."""

from contextlib import suppress

from django.db import connections


def database_in_memory() -> bool:
    """Such a database is hidden from other threads."""
    is_in_memory = getattr(connections["default"], "is_in_memory_db", None)  # Only SQLite has it.
    return bool(is_in_memory and is_in_memory())


def drop_connections() -> None:
    """Close a background thread's database connections; its next query opens new ones."""
    with suppress(Exception):  # They may be broken already.
        connections.close_all()
