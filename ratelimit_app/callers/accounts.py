"""An organisation, or any other customer that is not a Django user."""

from datetime import date, datetime
from typing import NamedTuple

from django.utils import timezone
from msgspec import Struct

from ..models.fields import MAX_ACCOUNT_NAME, MAX_TIER


class Account(Struct, frozen=True):
    """What a KEYS function may return in place of an identifier. It counts as signed in."""

    id: object
    tier: object = None  # The name of a tier.
    renews: date | None = None  # A day on which its billing period starts.
    name: object = None  # What the admin and reports call it.

    def __post_init__(self) -> None:
        if self.id is None or self.id == "":
            raise ValueError("An Account needs an identifier.")
        if self.renews is not None and not isinstance(self.renews, date):
            raise TypeError(f"An Account renews on a date, not on a {type(self.renews).__name__}.")


class Details(NamedTuple):
    """What a request said of a subject, in the form in which it is remembered."""

    tier: str = ""
    renews: date | None = None
    name: str = ""

    @classmethod
    def of(cls, tier: object, renews: date | None = None, name: object = None) -> "Details":
        return cls(_storable(tier, MAX_TIER), as_day(renews), _storable(name, MAX_ACCOUNT_NAME))


def as_day(day: date | None) -> date | None:
    """A time stands for its date in TIME_ZONE."""
    if isinstance(day, datetime):
        if timezone.is_aware(day):
            return day.astimezone(timezone.get_default_timezone()).date()
        return day.date()
    if day is not None and not isinstance(day, date):
        raise TypeError(f"That must be a date, not a {type(day).__name__}.")
    return day


def _storable(value: object, longest: int) -> str:
    text = str(value or "")[:longest]
    return text if text.isprintable() else "".join(filter(str.isprintable, text))
