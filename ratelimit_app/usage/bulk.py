"""Inserting many rows, in the way that costs this process least on each database."""

import json
from collections.abc import Sequence

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model

Row = Sequence[int | str]


def insert_rows(
    database: BaseDatabaseWrapper,
    model: type[Model],
    columns: Sequence[str],
    rows: Sequence[Row],
    adding_to: str = "",
) -> None:
    """With `adding_to`, a row that is there already, by its other columns, has that column added to."""
    quote = database.ops.quote_name
    insert = f"INSERT INTO {quote(model._meta.db_table)} ({', '.join(map(quote, columns))})"
    conflict = _adding(database, model, columns, adding_to) if adding_to else ""
    with database.cursor() as cursor:
        if database.vendor != "postgresql":
            cursor.executemany(f"{insert} VALUES ({', '.join(['%s'] * len(columns))}) {conflict}", rows)
            return
        # One parameter, because psycopg spends far longer on each value than the server does on JSON.
        types = {field.column: field.db_type(database) for field in model._meta.concrete_fields}
        values = ", ".join(f"(item ->> {index})::{types[name]}" for index, name in enumerate(columns))
        select = f"SELECT {values} FROM jsonb_array_elements(%s::jsonb) item"
        cursor.execute(f"{insert} {select} {conflict}", [json.dumps(rows)])


def _adding(database: BaseDatabaseWrapper, model: type[Model], columns: Sequence[str], name: str) -> str:
    quote = database.ops.quote_name
    total, table = quote(name), quote(model._meta.db_table)
    if database.vendor == "mysql":
        return f"ON DUPLICATE KEY UPDATE {total} = {total} + VALUES({total})"
    identity = ", ".join(quote(column) for column in columns if column != name)
    return f"ON CONFLICT ({identity}) DO UPDATE SET {total} = {table}.{total} + excluded.{total}"
