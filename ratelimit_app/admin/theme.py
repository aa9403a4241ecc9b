"""The classes that our admin builds on: django-unfold's if the project has it, since its pages need them."""

from typing import TYPE_CHECKING

from django.apps import apps

HAS_UNFOLD = apps.is_installed("unfold")
STYLESHEETS = ["ratelimit_app/admin.css"]
if HAS_UNFOLD:
    STYLESHEETS.append("ratelimit_app/unfold.css")

if HAS_UNFOLD and not TYPE_CHECKING:
    from unfold.admin import ModelAdmin, TabularInline
    from unfold.widgets import UnfoldAdminSplitDateTimeWidget as SplitDateTime
else:
    from django.contrib.admin import ModelAdmin, TabularInline
    from django.contrib.admin.widgets import AdminSplitDateTime as SplitDateTime

__all__ = ["STYLESHEETS", "ModelAdmin", "SplitDateTime", "TabularInline"]
