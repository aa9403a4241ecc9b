"""Form fields for lists, subjects and ends."""

import re
import tomllib
from contextlib import suppress
from datetime import date, datetime, time
from typing import TYPE_CHECKING, NamedTuple

from django import forms
from django.core.exceptions import ValidationError
from django.forms.renderers import BaseRenderer
from django.urls import reverse_lazy
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _

from ..callers.dates import END_OF_DAY
from ..callers.users import find_subject, names_of
from ..core import costs
from ..lookup.typed import UnknownSubject, one_subject
from .theme import SplitDateTime

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


class Layout(NamedTuple):
    """How a list is typed and shown."""

    separators: str  # A regular expression.
    one_a_line: bool = True


# A path can hold a comma or a space, so there they separate only what starts like a path.
PATHS = Layout(r"[\r\n]|,\s|[,; \t]+(?=/)|[ \t]+(?=\*)")
URL_NAMES = Layout(r"[\r\n,;]")
COST_LINES = Layout(r"[\r\n]|,\s+(?![0-9]|[^{]*})")
COMMA_SEPARATED = Layout(r"[\r\n,]", one_a_line=False)

_SUBJECT_LABEL = _("Subject")
_SUBJECT_HELP = _("A username, an account, an address, a used API key, or a subject such as org:17.")

_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+|[0-9]{1,20}"
_AMOUNT_FIRST = re.compile(rf"(?P<amount>{_NUMBER})\s*(?P<unit>[^\W\d]\w*)")
_UNIT_FIRST = re.compile(rf"(?P<unit>\w+)\s*[=:]\s*(?P<amount>{_NUMBER})")


class ListField(forms.CharField):
    """A list, typed one item a line or with commas."""

    def __init__(
        self, *, label: "StrOrPromise", help_text: "StrOrPromise" = "", layout: Layout = COMMA_SEPARATED
    ) -> None:
        self._layout = layout
        widget: forms.Widget
        if layout.one_a_line:
            widget = forms.Textarea({"rows": 2, "class": "vLargeTextField"})
        else:
            widget = forms.TextInput({"class": "vTextField"})
        super().__init__(label=label, help_text=help_text, required=False, widget=widget)

    def prepare_value(self, value: object) -> object:
        if not isinstance(value, list):
            return value
        joiner = "\n" if self._layout.one_a_line else ", "
        return joiner.join(map(str, value))

    def clean(self, value: object) -> list[str]:
        text = super().clean(value)
        with suppress(ValueError, RecursionError):
            if text.startswith("["):  # Pasted from a policy file.
                text = "\n".join(map(str, tomllib.loads(f"items = {text}")["items"]))
        items = re.split(self._layout.separators, text)
        return [item.strip() for item in items if item.strip()]

    def has_changed(self, initial: object, data: object) -> bool:
        return str(self.prepare_value(initial) or "").split() != str(data or "").split()


class CostField(forms.CharField):
    """A number of requests, or amounts of units: `1000 tokens, 2 images`, or `tokens = 1000`."""

    def __init__(self, *, label: "StrOrPromise", help_text: "StrOrPromise") -> None:
        widget = forms.TextInput({"class": "vTextField"})
        super().__init__(label=label, help_text=help_text, required=False, max_length=1000, widget=widget)

    def prepare_value(self, value: object) -> object:
        return costs.in_text(value) if isinstance(value, dict) else value

    def clean(self, value: object) -> int | dict[str, int] | None:
        text = super().clean(value)
        return _read_cost(text) if text else None

    def has_changed(self, initial: object, data: object) -> bool:
        return super().has_changed("" if initial is None else str(self.prepare_value(initial)), data)


class CostsField(ListField):
    """A table of costs, typed as a URL name and a cost on each line."""

    _LINE = re.compile(r"""["']?(?P<name>[^\s"'=]+?)["']?(?:\s*=\s*|:?\s+)(?P<cost>[0-9{].*?),?""")

    def __init__(self, *, label: "StrOrPromise", help_text: "StrOrPromise") -> None:
        super().__init__(label=label, help_text=help_text, layout=COST_LINES)

    def prepare_value(self, value: object) -> object:
        if not isinstance(value, dict):
            return value
        lines = []
        for name, cost in value.items():
            text = costs.in_text(cost) if isinstance(cost, dict) else cost
            lines.append(f"{name} = {text}")
        return "\n".join(sorted(lines))

    def clean(self, value: object) -> dict[str, int | dict[str, int]]:  # type: ignore[override]
        by_name = {}
        for line in super().clean(value):
            match = self._LINE.fullmatch(line[:600])
            if not match:
                raise ValidationError(
                    _("“%s” is not a URL name and a whole number, such as search = 5.") % line[:80]
                )
            if match["name"] in by_name:
                raise ValidationError(_("“%s” has two costs.") % match["name"])
            by_name[match["name"]] = _read_cost(match["cost"])
        return by_name


def _read_cost(text: str) -> int | dict[str, int]:
    if re.fullmatch(_NUMBER, text):
        return int(text.replace(",", ""))
    units = {}
    for part in re.split(r"(?<![0-9]),|,(?![0-9]{3})", text.strip("{} ")):
        match = _AMOUNT_FIRST.fullmatch(part.strip()) or _UNIT_FIRST.fullmatch(part.strip())
        if not match or match["unit"].lower() in units:
            raise ValidationError(
                _("“%s” is not a whole number, nor amounts such as 1000 tokens.") % text[:80]
            )
        units[match["unit"].lower()] = int(match["amount"].replace(",", ""))
    return units


class WithChoices(forms.Widget):
    """A text box, and a menu whose choice admin.js adds to it."""

    def __init__(self, inner: forms.Widget, prompt: "StrOrPromise", options: list[tuple[str, str]]) -> None:
        super().__init__()
        self.inner, self.prompt, self.options = inner, prompt, options

    def render(
        self,
        name: str,
        value: object,
        attrs: dict[str, object] | None = None,
        renderer: BaseRenderer | None = None,
    ) -> SafeString:
        return format_html(
            '<div class="rl-with-choices">{}<select data-adds-to="{}" aria-label="{}">'
            '<option value="">{}</option>{}</select></div>',
            self.inner.render(name, value, attrs, renderer),
            (attrs or {}).get("id"),
            self.prompt,
            self.prompt,
            format_html_join("", '<option value="{}">{}</option>', self.options),
        )


def subject_input() -> forms.TextInput:
    suggestions = reverse_lazy("admin:ratelimit_app_subject_suggest")
    return forms.TextInput({"class": "vTextField", "autocomplete": "off", "data-suggest": suggestions})


class SubjectField(forms.CharField):
    """A subject. It takes a name rather than offering a list, so it works for any number of users."""

    def __init__(
        self,
        *,
        label: "StrOrPromise" = _SUBJECT_LABEL,
        help_text: "StrOrPromise" = _SUBJECT_HELP,
        required: bool = True,
    ) -> None:
        super().__init__(
            label=label, help_text=help_text, required=required, widget=subject_input(), max_length=2000
        )

    def prepare_value(self, value: object) -> object:
        name = names_of([value]).get(value) if isinstance(value, str) and value.isprintable() else None
        return name if name and find_subject(name) == value else value

    def clean(self, value: object) -> str | None:
        if not (text := super().clean(value)):
            return None
        try:
            return one_subject(text)
        except UnknownSubject as error:
            raise ValidationError(str(error)) from None

    def has_changed(self, initial: object, data: object) -> bool:
        return super().has_changed(self.prepare_value(initial), data)


class UntilField(forms.SplitDateTimeField):
    """An end. A date alone means the end of that day."""

    def __init__(self) -> None:
        help_text = _("Leave empty for no end. With no time, it lasts to the end of that day.")
        super().__init__(label=_("Until"), required=False, widget=SplitDateTime, help_text=help_text)

    def compress(self, data_list: tuple[date, time] | None) -> datetime | None:
        if data_list:
            day, time_of_day = data_list
            if day and time_of_day is None:
                data_list = (day, END_OF_DAY)
        return super().compress(data_list)
