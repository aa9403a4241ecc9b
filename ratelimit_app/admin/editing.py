"""What every form that edits the configuration shares: the lock, stale tabs, and a word before a surprise."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any, Generic, TypeVar

from django import forms
from django.contrib import messages
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from ..core.digests import digest
from ..models.history import Source
from ..policies import history
from ..policies.states import differences
from .base import BaseAdmin

Values = Mapping[str, str]  # What an object holds, as text, by field.


class ReviewedForm(forms.ModelForm):
    """A form in which its admin has a say, once the form's own validation is done."""

    consequences: Sequence[str] = ()  # If there are any, they have not been confirmed yet.

    def full_clean(self) -> None:
        super().full_clean()
        if self.is_bound:
            self.review()

    def review(self) -> None:
        """EditingAdmin replaces it."""


FormT = TypeVar("FormT", bound=ReviewedForm)


class EditingAdmin(BaseAdmin, Generic[FormT]):
    """An admin that saves under the lock, refuses a stale tab, and asks before a surprising change.

    Its form carries the values that it was opened with, and a digest of the consequences that it showed.
    """

    form = ReviewedForm

    def saved_values(self, request: HttpRequest, key: object) -> Values | None:
        row = self.get_object(request, str(key))
        return self._values_of(row) if row else None

    def typed_values(self, form: FormT) -> Values:
        return self._values_of(form.instance)

    def consequences(self, request: HttpRequest, form: FormT) -> Sequence[str]:
        return ()

    def consequences_of_deleting(self, row: Model) -> Sequence[str]:
        return ()

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        with self.editing(request):
            # Read before the form is, so that an edit in between is taken for a conflict and not lost.
            opened = request.POST.get("_opened", "")
            if request.method != "POST" and object_id:
                opened = json.dumps(self.saved_values(request, object_id))
            return super().changeform_view(
                request, object_id, form_url, {"opened": opened, **(extra_context or {})}
            )

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        with self.editing(request):
            return super().delete_view(request, object_id, extra_context)

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse | None:
        with self.editing(request):
            return super().response_action(request, *args, **kwargs)

    def editing(self, request: HttpRequest, source: Source = Source.ADMIN) -> AbstractContextManager[object]:
        if request.method != "POST":
            return nullcontext()
        return history.editing(source, request.user.get_username())

    def get_deleted_objects(
        self, objs: Sequence[Model] | QuerySet[Model], request: HttpRequest
    ) -> tuple[list[str], dict[str, int], set[str], list[str]]:
        if not request.POST.get("post"):  # The page that asks "Are you sure?".
            for row in objs:
                for sentence in self.consequences_of_deleting(row):
                    self.message_user(request, sentence, messages.WARNING)
        return super().get_deleted_objects(objs, request)

    def get_form(
        self, request: HttpRequest, obj: Model | None = None, change: bool = False, **kwargs: Any
    ) -> type[forms.ModelForm]:
        def review(form: FormT) -> None:
            self.review(request, form, obj.pk if obj else None)

        # Django makes a new class each time, so no other request sees this one's method.
        form_class = super().get_form(request, obj, change, **kwargs)
        form_class.review = review  # type: ignore[attr-defined]
        return form_class

    def review(self, request: HttpRequest, form: FormT, key: object) -> None:
        if key and (conflict := self._conflict(request, form, key)):
            form.add_error(None, conflict)
        if form.errors:
            return
        consequences = self.consequences(request, form)
        if consequences and request.POST.get("_confirmed") != confirmation(consequences):
            form.consequences = consequences
            form.add_error(None, _("Nothing is saved yet."))

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if consequences := context["adminform"].form.consequences:
            context |= {
                "errors": None,
                "consequences": consequences,
                "confirmation": confirmation(consequences),
            }
        return super().render_change_form(request, context, *args, **kwargs)

    def _conflict(self, request: HttpRequest, form: FormT, key: object) -> str:
        try:
            opened = {str(name): str(value) for name, value in json.loads(request.POST["_opened"]).items()}
        except (KeyError, ValueError, AttributeError, RecursionError):
            return ""  # A script that posts only the fields.
        saved = self.saved_values(request, key) or {}
        changed = differences(opened, saved)
        if not changed:
            return ""
        if not form.errors and self.typed_values(form) == saved:
            return ""  # It would change nothing, as on a second click.
        empty = _("(empty)")
        listed = "; ".join(f"{name}: {old or empty} → {new or empty}" for name, old, new in changed)
        template = _("Not saved, because it changed after you opened it (%s). Open it again to edit it.")
        return template % listed

    def _values_of(self, row: Model) -> Values:
        values = {}
        for field in self.opts.concrete_fields:
            if field.editable and not field.primary_key:
                value = getattr(row, field.name, None)
                if isinstance(value, datetime):
                    local = timezone.localtime(value) if timezone.is_aware(value) else value
                    value = f"{local:%Y-%m-%d %H:%M:%S}"
                values[field.name] = "" if value is None else str(value)
        return values


def confirmation(consequences: Sequence[str]) -> str:
    return digest("\n".join(consequences))
