"""Immutable values that are cheap enough to make several times in each request."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value(cls: type[T]) -> type[T]:
    """A dataclass that mypy keeps anyone from changing. Freezing it at run time would triple its cost."""
    return dataclass(slots=True)(cls)
