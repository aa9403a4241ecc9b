from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from .. import models
from ..core.errors import require_number
from ..core.policy import ANONYMOUS, require_name
from ..models.fields import MAX_TIER
from .base import BaseAdmin, shown_on


class TierForm(forms.ModelForm):
    def clean(self) -> None:
        super().clean()  # Without it, Django skips the uniqueness checks.
        if self.cleaned_data.get("name", "").lower() == ANONYMOUS:
            raise ValidationError({"name": _("This tier is built in.")})
        with shown_on(self):
            require_name(self.cleaned_data.get("name", "-"), MAX_TIER)
            require_number("rank", self.cleaned_data.get("rank", 0), -(10**9), 10**9)


@admin.register(models.Tier)
class TierAdmin(BaseAdmin):
    form = TierForm
    list_display = ["name", "is_default", "rank"]

    def get_queryset(self, request: Any) -> Any:
        return super().get_queryset(request).exclude(name=ANONYMOUS)

    def save_model(self, request: Any, obj: models.Tier, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if obj.is_default:
            models.Tier.objects.exclude(pk=obj.pk).update(is_default=False)
