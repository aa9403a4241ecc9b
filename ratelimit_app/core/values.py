"""Immutable values that are cheap enough to make many times in each request."""

from typing import Self

from msgspec import Struct, structs


class Value(Struct, frozen=True, gc=False):
    """Like a frozen dataclass, but made, hashed and compared in C.

    The garbage collector does not look inside one, so it must never be part of a reference cycle.
    """

    def replace(self, **changes: object) -> Self:
        return structs.replace(self, **changes)
