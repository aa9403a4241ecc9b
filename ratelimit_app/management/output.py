"""Tables and progress bars for the commands."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import NoReturn

from django.core.management import CommandError
from django.core.management.base import OutputWrapper
from tqdm import tqdm

from ..lookup.filters import UnknownName
from ..lookup.typed import UnknownSubject
from ..stores.base import StoreError
from ..usage import calendar
from ..usage.reports import as_csv

FORMATS = ("table", "csv", "json")


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """A column is aligned to the right unless its first value is text."""
    cells = [list(row) for row in rows]
    lines = [list(header)]
    for row in cells:
        lines.append([_text(cell) for cell in row])
    for column in range(len(header)):
        width = max(len(line[column]) for line in lines)
        is_numeric = bool(cells) and not isinstance(cells[0][column], str)
        for line in lines:
            line[column] = line[column].rjust(width) if is_numeric else line[column].ljust(width)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def progress_bar(description: str, unit: str, total: int | None = None) -> "tqdm[NoReturn]":
    """On standard error, and only for work that lasts."""
    return tqdm(
        desc=description, unit=unit, total=total, unit_scale=True, delay=1, mininterval=0.5, leave=False
    )


def _text(cell: object) -> str:
    text = f"{cell:,}" if isinstance(cell, int) else str(cell)
    return text if text.isprintable() else repr(text)  # A terminal would obey control characters.


@contextmanager
def as_command_error() -> Iterator[None]:
    try:
        yield
    except (UnknownSubject, UnknownName, StoreError) as error:
        raise CommandError(error) from None


def midnight_of(text: str) -> int:
    try:
        return calendar.midnight(date.fromisoformat(text.strip()))
    except (ValueError, OverflowError):
        raise CommandError(f"{text!r} is not a date such as 2026-01-31.") from None


def write_rows(out: OutputWrapper, format: str, header: list[str], rows: Iterable[dict[str, object]]) -> None:
    """CSV and JSON are written a row at a time, however many there are."""
    if format == "table":
        out.write(table(header, (row.values() for row in rows)))
    elif format == "csv":
        for line in as_csv(header, rows):
            out.write(line, ending="")
    else:
        out.write("[", ending="")
        for index, row in enumerate(rows):
            out.write(f"{',' if index else ''}\n  {json.dumps(row)}", ending="")
        out.write("\n]")
