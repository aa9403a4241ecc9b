"""Tables and progress bars for the commands."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.core.management import CommandError
from tqdm import tqdm

from ..lookup.filters import UnknownName
from ..lookup.typed import UnknownSubject
from ..stores.base import StoreError


def table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    cells = [list(row) for row in rows]
    numeric = [bool(cells) and not isinstance(cells[0][index], str) for index in range(len(header))]
    lines = [list(header), *([_text(cell) for cell in row] for row in cells)]
    widths = [max(len(line[index]) for line in lines) for index in range(len(header))]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in lines
    )


def progress_bar(description: str, unit: str, total: int | None = None) -> "tqdm[Any]":
    """On standard error, and only for work that lasts."""
    return tqdm(
        desc=description, unit=unit, total=total, unit_scale=True, delay=1, mininterval=0.5, leave=False
    )


def _text(cell: Any) -> str:
    text = f"{cell:,}" if isinstance(cell, int) else str(cell)
    return text if text.isprintable() else repr(text)  # A terminal would obey control characters.


@contextmanager
def as_command_error() -> Iterator[None]:
    try:
        yield
    except (UnknownSubject, UnknownName, StoreError) as error:
        raise CommandError(error) from None
