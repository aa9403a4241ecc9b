"""What our admin classes share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Protocol

import django
from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Model
from django.http import HttpRequest, HttpResponseBase
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext, gettext_lazy

from ..callers.tenants import serves_a_tenants_users
from ..callers.users import names_of
from ..core.errors import InvalidPolicy
from ..models.policies import ALGORITHMS
from ..runtime.limiter import log_is_readable
from .notices import log_is_down
from .theme import STYLESHEETS, ModelAdmin

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


View = Callable[..., HttpResponseBase]
PermissionTest = Callable[[HttpRequest], bool]


class BaseAdmin(ModelAdmin):
    """An admin with our styles, closed to tenants, that can serve pages of its own."""

    class Media:
        css = {"all": STYLESHEETS}
        js = ["ratelimit_app/admin.js"]

    @property
    def urls(self) -> list[URLPattern]:
        """Policies and usage are shared by all tenants, so no tenant's own staff may reach any page."""
        patterns = self.get_urls()
        for pattern in patterns:
            pattern.callback = _closed_to_tenants(pattern.callback)
        return patterns

    def has_module_permission(self, request: HttpRequest) -> bool:
        return not serves_a_tenants_users() and super().has_module_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        """The site's own autocomplete view asks this too."""
        return not serves_a_tenants_users() and super().has_view_permission(request, obj)

    def route(self, pattern: str, name: str, view: View, may: PermissionTest | None = None) -> URLPattern:
        """A URL for staff who pass `may`, by default those with the view permission."""
        is_permitted = may or self.has_view_permission

        def checked(request: HttpRequest, **kwargs: object) -> HttpResponseBase:
            if not is_permitted(request):
                raise PermissionDenied
            return view(request, **kwargs)

        return path(
            pattern, self.admin_site.admin_view(checked), name=f"ratelimit_app_{self.opts.model_name}_{name}"
        )

    def page(
        self, request: HttpRequest, template: str, title: "StrOrPromise", **context: object
    ) -> TemplateResponse:
        request.current_app = self.admin_site.name
        shared = {
            "title": title,
            "opts": self.opts,
            "stylesheets": STYLESHEETS,
            "crumbs_are_a_list": django.VERSION >= (6, 1),
        }
        return TemplateResponse(
            request,
            f"admin/ratelimit_app/{template}",
            self.admin_site.each_context(request) | shared | context,
        )

    def without_log(self, request: HttpRequest) -> TemplateResponse | None:
        """In place of a page that is all usage, while the log's database is down."""
        if log_is_readable():
            return None
        title = capfirst(str(self.opts.verbose_name_plural))
        return self.page(request, "page.html", title, notices=[log_is_down()])

    def url(self, name: str, /, *args: object, **query: object) -> str:
        """The address of one of our pages, without the parts of the query that are empty."""
        address = reverse(f"admin:ratelimit_app_{name}", args=args, current_app=self.admin_site.name)
        given = {
            key: value if isinstance(value, list) else str(value)
            for key, value in query.items()
            if value not in (None, "")
        }
        return f"{address}?{urlencode(given, doseq=True)}" if given else address

    def may_edit(self, request: HttpRequest) -> bool:
        return self.has_add_permission(request) or self.has_change_permission(request)


def _closed_to_tenants(view: View) -> View:
    @wraps(view)
    def checked(request: HttpRequest, *args: object, **kwargs: object) -> HttpResponseBase:
        if serves_a_tenants_users():
            raise PermissionDenied
        return view(request, *args, **kwargs)

    return checked


class ReadOnlyAdmin(BaseAdmin):
    """An admin in which nobody may add, change or delete a row."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False


class SubjectRow(Protocol):
    """A row about a subject, to which the admin adds the name that people know it by."""

    subject_name: str | None

    @property
    def subject(self) -> str | None: ...


class NamesSubjects(BaseAdmin):
    """Lists users by name, with one query for the page."""

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        changelist = super().get_changelist_instance(request)
        names = names_of(row.subject for row in changelist.result_list if row.subject)
        for row in changelist.result_list:
            row.subject_name = names.get(row.subject)
        return changelist

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Model | None:
        row = super().get_object(request, object_id, from_field)
        if row:
            add_subject_name(row)
        return row

    @admin.display(description=gettext_lazy("subject"))
    def who(self, row: SubjectRow) -> str:
        return getattr(row, "subject_name", None) or row.subject or self.get_empty_value_display()


def add_subject_name(row: SubjectRow) -> None:
    """So that messages about it say "sam" rather than "user:11"."""
    row.subject_name = names_of([row.subject]).get(row.subject) if row.subject else None


@contextmanager
def shown_on(form: forms.BaseForm) -> Iterator[None]:
    """Put the shared validation's error beside its field."""
    try:
        yield
    except InvalidPolicy as fault:
        field = fault.field if fault.field in form.fields else None
        form.add_error(field, ValidationError(in_forms_words(fault)))


def in_forms_words(fault: InvalidPolicy) -> str:
    """The shared validation names fields and algorithms as a policy file does."""
    labels = {name: str(label) for name, label in ALGORITHMS.items() if "_" in name}
    labels["in_flight"] = gettext("in flight")
    message = fault.message(gettext)
    for name, label in labels.items():
        message = re.sub(rf"(?<![\w']){name}\b", f"“{capfirst(label)}”", message)
    return capfirst(message)
