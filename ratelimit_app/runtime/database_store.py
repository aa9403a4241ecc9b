"""Connections for the database store: Django opens them, and from then on they are the store's alone."""

from functools import partial

from django.db import connections

from ..models import CounterState
from ..stores.database import DatabaseStore
from ..stores.sql import MySQLSession, PostgreSQLSession, Session

_SESSIONS: dict[str, type[Session]] = {"postgresql": PostgreSQLSession, "mysql": MySQLSession}
# Callers give up much sooner. These free the store's thread from a server that has vanished.
_LIMITS = {
    "postgresql": {"connect_timeout": 5, "keepalives_idle": 60, "tcp_user_timeout": 10_000},
    "mysql": {"connect_timeout": 5, "read_timeout": 10, "write_timeout": 10},
}
_MYSQL_MULTI_STATEMENTS = 1 << 16  # The protocol's flag, so that a transaction takes two trips.


def can_hold_counters(alias: str) -> bool:
    return alias in connections and connections[alias].vendor in _SESSIONS


def database_store(alias: str, timeout: float, prefix: str) -> DatabaseStore:
    return DatabaseStore(partial(_connect, alias), timeout, prefix)


def _connect(alias: str) -> Session:
    database = connections[alias].copy()
    options = _LIMITS[database.vendor] | database.settings_dict["OPTIONS"]
    options.pop("pool", None)  # Requests may hold all of a pool's connections while they wait for us.
    options.pop("prepare_threshold", None)  # Each statement is used once.
    if database.vendor == "mysql":
        options["isolation_level"] = "read committed"
        options["client_flag"] = options.get("client_flag", 0) | _MYSQL_MULTI_STATEMENTS
    database.settings_dict |= {"OPTIONS": options, "AUTOCOMMIT": True}
    database.connect()
    table = database.ops.quote_name(CounterState._meta.db_table)
    return _SESSIONS[database.vendor](database.connection.cursor(), database.close, table)
