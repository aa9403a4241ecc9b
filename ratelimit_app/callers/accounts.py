"""An organisation, or any other customer that is not a Django user."""

from datetime import date
from typing import NamedTuple

from django.db.models import Model
from msgspec import Struct, structs

from ..models.fields import MAX_ACCOUNT_NAME, MAX_TIER
from .dates import GivenDate, as_day


class Account(Struct, frozen=True):
    """What a KEYS function may return in place of an identifier. It counts as signed in."""

    id: object
    tier: object = None  # The name of a tier.
    renews: GivenDate = None  # A day on which its billing period starts.
    name: object = None  # What the admin and reports call it.

    def __post_init__(self) -> None:
        if self.id is None or self.id == "":
            raise ValueError("An Account needs an identifier.")
        if isinstance(self.id, Model):  # Its text could change, or be another's too.
            structs.force_setattr(self, "id", self.id.pk)
        if self.renews is not None and not isinstance(self.renews, date):
            structs.force_setattr(self, "renews", as_day(self.renews, "renews"))


class Details(NamedTuple):
    """What a request said of a subject, in the form in which it is remembered."""

    tier: str = ""
    renews: date | None = None
    name: str = ""

    @classmethod
    def of(cls, tier: object, renews: GivenDate = None, name: object = None) -> "Details":
        return cls(_storable(tier, MAX_TIER), as_day(renews, "renews"), _storable(name, MAX_ACCOUNT_NAME))


def _storable(value: object, longest: int) -> str:
    text = str(value or "")[:longest]
    return text if text.isprintable() else "".join(filter(str.isprintable, text))
