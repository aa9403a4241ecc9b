"""Inserting many rows, in the way that costs this process least on each database."""

from collections.abc import Sequence

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model
from msgspec import json

Row = Sequence[int | str | None]


def insert_rows(
    database: BaseDatabaseWrapper,
    model: type[Model],
    columns: Sequence[str],
    rows: Sequence[Row],
    merging: tuple[str, str] | None = None,
) -> None:
    """If a row is there already, `merging` names a column to add to, and one to keep the greater of."""
    quote = database.ops.quote_name
    insert = f"INSERT INTO {quote(model._meta.db_table)} ({', '.join(map(quote, columns))})"
    conflict = _merging(database, model, columns, merging) if merging else ""
    with database.cursor() as cursor:
        if database.vendor != "postgresql":
            cursor.executemany(f"{insert} VALUES ({', '.join(['%s'] * len(columns))}) {conflict}", rows)
            return
        # One parameter, because psycopg spends far longer on each value than the server does on JSON.
        types = {field.column: field.db_type(database) for field in model._meta.concrete_fields}
        values = ", ".join(f"(item ->> {index})::{types[name]}" for index, name in enumerate(columns))
        select = f"SELECT {values} FROM jsonb_array_elements(%s::jsonb) item"
        cursor.execute(f"{insert} {select} {conflict}", [json.encode(rows).decode()])


def _merging(
    database: BaseDatabaseWrapper, model: type[Model], columns: Sequence[str], names: tuple[str, str]
) -> str:
    quote = database.ops.quote_name
    total, latest = map(quote, names)
    table = quote(model._meta.db_table)
    if database.vendor == "mysql":
        updates = f"{total} = {total} + VALUES({total}), {latest} = GREATEST({latest}, VALUES({latest}))"
        return f"ON DUPLICATE KEY UPDATE {updates}"
    greatest = "MAX" if database.vendor == "sqlite" else "GREATEST"
    identity = ", ".join(quote(column) for column in columns if column not in names)
    return (
        f"ON CONFLICT ({identity}) DO UPDATE SET {total} = {table}.{total} + excluded.{total}, "
        f"{latest} = {greatest}({table}.{latest}, excluded.{latest})"
    )
