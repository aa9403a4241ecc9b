"""Form fields for lists, subjects and ends."""

import re
from datetime import datetime, time
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.urls import reverse_lazy
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _

from ..callers.users import find_subject, names_of
from ..core import costs
from ..lookup.typed import UnknownSubject, one_subject
from .theme import SplitDateTime

# A path can hold a comma or a space, so there they separate only what starts like a path.
_SEPARATORS = {
    "paths": r"[\r\n]|,\s|[,; \t]+(?=/)|[ \t]+(?=\*)",
    "names": r"[\r\n,;]",
    "lines": r"[\r\n]|,\s+(?![0-9]|[^{]*})",
    "words": r"[\r\n,]",
}

_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+|[0-9]{1,20}"
_AMOUNT_FIRST = re.compile(rf"(?P<amount>{_NUMBER})\s*(?P<unit>[^\W\d]\w*)")
_UNIT_FIRST = re.compile(rf"(?P<unit>\w+)\s*[=:]\s*(?P<amount>{_NUMBER})")


class ListField(forms.CharField):
    """A list, typed one item a line or with commas. It `holds` one of the kinds in _SEPARATORS."""

    def __init__(self, *, holds: str = "words", **kwargs: Any) -> None:
        self._separators, self._joiner = _SEPARATORS[holds], ", " if holds == "words" else "\n"
        box = forms.Textarea({"rows": 2, "class": "vLargeTextField"})
        widget = forms.TextInput({"class": "vTextField"}) if holds == "words" else box
        super().__init__(required=False, widget=widget, **kwargs)

    def prepare_value(self, value: Any) -> Any:
        return self._joiner.join(map(str, value)) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [item.strip() for item in re.split(self._separators, super().clean(value)) if item.strip()]

    def has_changed(self, initial: Any, data: Any) -> bool:
        return str(self.prepare_value(initial) or "").split() != str(data or "").split()


class CostField(forms.CharField):
    """A number of requests, or amounts of units: `1000 tokens, 2 images`, or `tokens = 1000`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(
            required=False, max_length=1000, widget=forms.TextInput({"class": "vTextField"}), **kwargs
        )

    def prepare_value(self, value: Any) -> Any:
        return costs.in_text(value) if isinstance(value, dict) else value

    def clean(self, value: Any) -> int | dict[str, int] | None:
        text = super().clean(value)
        return _read_cost(text) if text else None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed("" if initial is None else str(self.prepare_value(initial)), data)


class CostsField(ListField):
    """A table of costs, typed as a URL name and a cost on each line."""

    _LINE = re.compile(r"""["']?([^\s"'=]+?)["']?(?:\s*=\s*|:?\s+)([0-9{].*?),?""")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(holds="lines", **kwargs)

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            lines = (
                (name, costs.in_text(cost) if isinstance(cost, dict) else cost)
                for name, cost in value.items()
            )
            return "\n".join(sorted(f"{name} = {cost}" for name, cost in lines))
        return value

    def clean(self, value: Any) -> dict[str, int | dict[str, int]]:  # type: ignore[override]
        found = {}
        for line in super().clean(value):
            match = self._LINE.fullmatch(line[:600])
            if not match:
                raise ValidationError(
                    _("“%s” is not a URL name and a whole number, such as search = 5.") % line[:80]
                )
            if match[1] in found:
                raise ValidationError(_("“%s” has two costs.") % match[1])
            found[match[1]] = _read_cost(match[2])
        return found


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

    def __init__(self, inner: forms.Widget, prompt: Any, options: list[tuple[str, str]]) -> None:
        super().__init__()
        self.inner, self.prompt, self.options = inner, prompt, options

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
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
    """Takes a name rather than offering a list, so it works for any number of users."""

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("label", _("Subject"))
        kwargs.setdefault(
            "help_text",
            _("A username, an account, an address, a used API key, or a subject such as org:17."),
        )
        super().__init__(widget=subject_input(), max_length=2000, **kwargs)

    def prepare_value(self, value: Any) -> Any:
        name = names_of([value]).get(value) if isinstance(value, str) and value.isprintable() else None
        return name if name and find_subject(name) == value else value

    def clean(self, value: Any) -> str | None:
        if not (text := super().clean(value)):
            return None
        try:
            return one_subject(text)
        except UnknownSubject as error:
            raise ValidationError(str(error)) from None

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(self.prepare_value(initial), data)


class UntilField(forms.SplitDateTimeField):
    """An end. A date alone means the end of that day."""

    def __init__(self) -> None:
        help_text = _("Leave empty for no end. With no time, it lasts to the end of that day.")
        super().__init__(label=_("Until"), required=False, widget=SplitDateTime, help_text=help_text)

    def compress(self, data_list: Any) -> datetime | None:
        if data_list and data_list[0] and data_list[1] is None:
            data_list = [data_list[0], time(23, 59, 59)]
        return super().compress(data_list)
