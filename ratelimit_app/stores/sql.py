"""The database store's SQL. All that goes into it is hexadecimal or a number, so it needs no parameters.

Nothing outlives a transaction, neither a lock nor a setting, so a pooler can stand in between.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

Row = tuple[bytes, int]  # A state and its expiry.
_ABSENT: Row = (b"", 0)


class Cursor(Protocol):
    """What is used of a driver's cursor."""

    def execute(self, sql: str) -> object: ...

    def fetchall(self) -> Sequence[tuple[str | None, bytes, int]]: ...

    def nextset(self) -> object: ...


class Session(ABC):
    """One connection, in autocommit mode, that reads what others have committed."""

    _NOW: str  # In microseconds.

    def __init__(self, cursor: Cursor, close: Callable[[], object], table: str) -> None:
        self._cursor, self._close, self._table = cursor, close, table

    @abstractmethod
    def lock(self, ids: Sequence[str]) -> tuple[int, dict[str, Row]]:
        """Begin a transaction, lock the ids in order whether or not they have rows, and read them."""

    @abstractmethod
    def commit(self, changed: Mapping[str, Row | None]) -> None:
        """None deletes a row."""

    @abstractmethod
    def _delete_expired(self, ids: Sequence[str], now: int) -> None: ...

    def read(self, ids: Sequence[str]) -> tuple[int, dict[str, Row]]:
        """The database's time, and a row for each id."""
        self._cursor.execute(self._select(ids))
        return self._rows(ids)

    def sweep(self, after: str, count: int, now: int) -> str:
        """Clear the next stretch of what has expired. Returns where it ends; empty at the table's end."""
        columns = "id, NULL, expiry"
        self._cursor.execute(
            f"SELECT {columns} FROM {self._table} WHERE id > '{after}' ORDER BY id LIMIT {count}"
        )
        stretch = self._cursor.fetchall()
        if expired := [str(row_id) for row_id, _, expiry in stretch if expiry <= now]:
            self._delete_expired(expired, now)
        return str(stretch[-1][0]) if len(stretch) == count else ""

    def close(self) -> None:
        with suppress(Exception):  # It may be broken already.
            self._close()

    def _select(self, ids: Sequence[str]) -> str:
        """A row with no id holds the time."""
        found = f"SELECT id, state, expiry FROM {self._table} WHERE {_among(ids)}"
        return f"{found} UNION ALL SELECT NULL, NULL, {self._NOW}"

    def _rows(self, ids: Sequence[str]) -> tuple[int, dict[str, Row]]:
        now, rows = 0, dict.fromkeys(ids, _ABSENT)
        for row_id, state, time in self._cursor.fetchall():
            if row_id:
                rows[row_id] = bytes(state), int(time)
            else:
                now = int(time)
        return now, rows

    def _insert(self, rows: Mapping[str, Row], binary: str) -> str:
        values = (f"('{one}', {binary % state.hex()}, {expiry})" for one, (state, expiry) in rows.items())
        return f"INSERT INTO {self._table} (id, state, expiry) VALUES {', '.join(values)}"


class PostgreSQLSession(Session):
    """Two trips to a transaction. Advisory locks spare a refusal any write."""

    _NOW = "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"
    # A frozen worker must not keep its locks.
    _BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 1500"
    # A crash may lose the last moments' counts, as Redis would. The ledger brings quotas back.
    _COMMIT = "SET LOCAL synchronous_commit = off; COMMIT"
    _LOCKS_IN_A_STATEMENT = 1000

    def lock(self, ids: Sequence[str]) -> tuple[int, dict[str, Row]]:
        locks = [f"pg_advisory_xact_lock({int(one[:15], 16)})" for one in ids]
        step = self._LOCKS_IN_A_STATEMENT
        locking = [f"SELECT {', '.join(locks[start : start + step])}" for start in range(0, len(locks), step)]
        self._cursor.execute("; ".join([self._BEGIN, *locking, self._select(ids)]))
        if hasattr(self._cursor, "pgresult"):  # psycopg 3 starts at the first result, and 2 keeps the last.
            while self._cursor.nextset():
                pass
        return self._rows(ids)

    def commit(self, changed: Mapping[str, Row | None]) -> None:
        statements = []
        if kept := {one: row for one, row in changed.items() if row}:
            update = "ON CONFLICT (id) DO UPDATE SET state = excluded.state, expiry = excluded.expiry"
            statements.append(self._insert(kept, "decode('%s', 'hex')") + f" {update}")
        if len(kept) < len(changed):
            statements.append(f"DELETE FROM {self._table} WHERE {_among(sorted(changed.keys() - kept))}")
        self._cursor.execute("; ".join([*statements, self._COMMIT]))

    def _delete_expired(self, ids: Sequence[str], now: int) -> None:
        free = f"SELECT id FROM {self._table} WHERE {_among(ids)} AND expiry <= {now} FOR UPDATE SKIP LOCKED"
        self._cursor.execute(f"DELETE FROM {self._table} WHERE id IN ({free})")


class MySQLSession(Session):
    """A row is inserted if there is none, to have something to lock. The sweep takes it away again."""

    _NOW = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

    def lock(self, ids: Sequence[str]) -> tuple[int, dict[str, Row]]:
        placeholders = self._insert(dict.fromkeys(ids, _ABSENT), "X'%s'")
        self._run("BEGIN", f"{placeholders} ON DUPLICATE KEY UPDATE id = id", self._select(ids))
        return self._rows(ids)

    def commit(self, changed: Mapping[str, Row | None]) -> None:
        if not changed:
            self._run("ROLLBACK")
            return
        rows = self._insert({one: row or _ABSENT for one, row in changed.items()}, "X'%s'")
        self._run(f"{rows} ON DUPLICATE KEY UPDATE state = VALUES(state), expiry = VALUES(expiry)", "COMMIT")

    def _run(self, *statements: str) -> None:
        """In one trip. The cursor is left at the last result, and any error is raised on the way there."""
        self._cursor.execute("; ".join(statements))
        for _ in statements[1:]:
            self._cursor.nextset()

    def _delete_expired(self, ids: Sequence[str], now: int) -> None:
        # It holds no lock while it waits for one, except in the order that every transaction uses.
        self._cursor.execute(f"DELETE FROM {self._table} WHERE {_among(ids)} AND expiry <= {now} ORDER BY id")


def _among(ids: Sequence[str]) -> str:
    return "id IN ('" + "', '".join(ids) + "')"
