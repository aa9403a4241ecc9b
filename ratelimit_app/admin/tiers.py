"""The pages for tiers."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from .. import models
from ..core.errors import require_number
from ..core.policy import ANONYMOUS, require_name
from ..lookup import consequences
from ..models.fields import MAX_TIER
from ..policies.document import TierEntry
from ..policies.states import standing_groups
from ..policies.writes import put_tier
from .base import shown_on
from .editing import ReviewedForm
from .history import HasHistory


class TierForm(ReviewedForm):
    """A tier, checked as a policy file's would be."""

    def clean(self) -> None:
        super().clean()  # Without it, Django skips the uniqueness checks.
        if self.cleaned_data.get("name", "").lower() == ANONYMOUS:
            raise ValidationError({"name": _("This tier is built in.")})
        with shown_on(self):
            require_name(self.cleaned_data.get("name", "-"), MAX_TIER)
            require_number("rank", self.cleaned_data.get("rank", 0), -(10**9), 10**9)


class TierAdmin(HasHistory[TierForm]):
    """The pages for every tier but the built-in anonymous one."""

    form = TierForm
    list_display = ["name", "is_default", "rank"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[models.Tier]:
        return super().get_queryset(request).exclude(name=ANONYMOUS)

    def consequences(self, request: HttpRequest, form: TierForm) -> Sequence[str]:
        return consequences.of_tier(form.instance.pk, form.instance.name, _entry(form.instance))

    def consequences_of_deleting(self, row: Model) -> Sequence[str]:
        return consequences.of_tier(row.pk, None, None)

    def save_model(self, request: HttpRequest, obj: models.Tier, form: TierForm, change: bool) -> None:
        put_tier(obj.name, _entry(obj), obj.pk)
        obj.pk = models.Tier.objects.get(name=obj.name).pk


def _entry(tier: models.Tier) -> TierEntry:
    groups = standing_groups().filter(tier_id=tier.pk).values_list("group__name", flat=True)
    return TierEntry(tier.is_default, tier.rank, tuple(map(str, groups)))
