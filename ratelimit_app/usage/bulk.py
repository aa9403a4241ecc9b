"""Inserting many rows, in the way that costs this process least on each database."""

import json
from collections.abc import Sequence

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model

Row = Sequence[int | str]


def insert_rows(
    database: BaseDatabaseWrapper, model: type[Model], columns: Sequence[str], rows: Sequence[Row]
) -> None:
    quote = database.ops.quote_name
    insert = f"INSERT INTO {quote(model._meta.db_table)} ({', '.join(map(quote, columns))})"
    with database.cursor() as cursor:
        if database.vendor != "postgresql":
            cursor.executemany(f"{insert} VALUES ({', '.join(['%s'] * len(columns))})", rows)
            return
        # One parameter, because psycopg spends far longer on each value than the server does on JSON.
        types = {field.column: field.db_type(database) for field in model._meta.concrete_fields}
        values = ", ".join(f"(item ->> {index})::{types[name]}" for index, name in enumerate(columns))
        cursor.execute(
            f"{insert} SELECT {values} FROM jsonb_array_elements(%s::jsonb) item", [json.dumps(rows)]
        )
