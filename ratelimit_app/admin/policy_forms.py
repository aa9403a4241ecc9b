"""The policy form and its limits. They are checked by building the same values that enforcement uses."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from .. import models
from ..callers.keys import check_keys
from ..callers.url_table import routes
from ..conf import config
from ..core.costs import REQUESTS
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import MAX_NAME, METHODS, SETTINGS, Policy
from ..lookup.consequences import BY_ADDRESS
from ..models.policies import LIMIT_FIELDS
from ..policies.states import columns_of
from .base import in_forms_words, shown_on
from .editing import ReviewedForm
from .widgets import PATHS, URL_NAMES, CostField, CostsField, ListField, WithChoices

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

_OFFERED_KEYS = ["ip", "network", "global", "view", "url:pk", "header:X-Api-Key", "get:key", "post:username"]
_INVALID = object()
_ROW_FIELD = re.compile(r"limits-([0-9]{1,4})-(\w+)")


class LimitFieldsForm(ReviewedForm):
    """A form with the fields of one limit, which it parses into `limit`."""

    limit: Limit | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "rate" in self.fields:  # Not for those who may only view.
            self.fields["rate"].widget.attrs["placeholder"] = "60/min"
            self.fields["unit"].widget.attrs["placeholder"] = REQUESTS
            self.fields["algorithm"].choices = [("", _("Automatic")), *models.policies.ALGORITHMS.items()]  # type: ignore[attr-defined]

    def clean(self) -> None:
        super().clean()  # Without it, Django skips the uniqueness checks.
        data = self.cleaned_data
        if all(name in data for name in LIMIT_FIELDS):
            with shown_on(self):
                typed = {name: data[name] for name in LIMIT_FIELDS}
                self.limit = Limit.parse(**typed, tier=str(data.get("tier") or ""))
                data["unit"] = self.limit.fields().get("unit", "")


class LimitForm(LimitFieldsForm):
    """One row in a policy's table of limits."""

    class Meta:
        model = models.Limit
        fields = ["tier", *LIMIT_FIELDS]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "tier" in self.fields:
            self.fields["tier"].empty_label = _("Everyone else")  # type: ignore[attr-defined]
        for field in self.fields.values():  # In a table, inputs have no labels of their own.
            field.widget.attrs["aria-label"] = capfirst(field.label)


class LimitFormSet(forms.BaseInlineFormSet):
    """A policy's limits, checked together."""

    def clean(self) -> None:
        rows = [row for row in self.forms if isinstance(row, LimitForm)]
        if not any(row.errors for row in rows):
            try:
                Policy(name="checked", limits=tuple(row.limit for row in rows if row.limit))
            except InvalidPolicy as fault:
                raise ValidationError(in_forms_words(fault)) from None


class PolicyForm(ReviewedForm):
    """A policy's settings, which it joins with the posted limits into `policy`."""

    policy: Policy | None = None  # With its limits, once all is valid.
    before: Policy | None = None  # As it is saved. Its admin fills this in.

    paths = ListField(
        label=_("Paths"),
        layout=PATHS,
        help_text=_("One a line, such as /api/*. A * matches anything, slashes too."),
    )
    views = ListField(
        label=_("URL names"),
        layout=URL_NAMES,
        help_text=_(
            "Such as shop:search or api:*. With no paths and no names, it applies only where code names it."
        ),
    )
    exclude = ListField(label=_("Except paths"), layout=PATHS)
    methods = forms.MultipleChoiceField(
        label=_("Methods"),
        choices=[(method, method) for method in METHODS],
        required=False,
        widget=forms.CheckboxSelectMultiple({"class": "rl-inline"}),
        help_text=_("None ticked means all. GET includes HEAD."),
    )
    key = ListField(
        label=_("Count by"),
        help_text=_(
            "Who gets a counter. Several make a pair: “user_or_ip, view” counts each endpoint apart. "
            "Empty: as the decorator says, else user_or_ip."
        ),
    )
    by_address = forms.CharField(
        label=_("Also limit each address to"),
        required=False,
        help_text=_(
            "A client can invent header, query and body values, and get a fresh counter for each. "
            "A rate here, such as 100/min, adds a second policy that counts the same requests by address."
        ),
    )
    cost = CostField(
        label=_("Cost"),
        help_text=_(
            "What one request uses up, such as 5, or 1000 tokens. Empty: as the decorator says, else 1."
        ),
    )
    costs = CostsField(
        label=_("Cost by URL name"),
        help_text=_(
            "One a line, such as api:export* = 50. The highest that matches wins over the cost above."
        ),
    )
    count = ListField(
        label=_("Charge only for"),
        help_text=_(
            "Statuses such as 401 or 2xx, or login_failed; other outcomes are refunded. Empty: everything."
        ),
    )

    class Meta:
        model = models.Policy
        fields = ["name", *SETTINGS]
        help_texts = {
            "name": _("Code refers to the policy by this name. A new name keeps its counters and reports."),
            "mode": _("Shadow records what it would refuse, and refuses nothing."),
            "penalty": _("Once over a limit, stay refused this long, such as 15m."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.unit_costs:
            self.initial["cost"] = self.instance.unit_costs
        patterns = {route.name: route.pattern for route in routes() if not route.name.startswith("admin:")}
        views = [(name, f"{name} — {patterns[name]}") for name in sorted(patterns)]
        keys = dict.fromkeys(["user_or_ip", *config().KEYS, *_OFFERED_KEYS])
        self._offer("views", _("Add a URL name…"), views)
        self._offer("key", _("Add a key…"), [(key, key) for key in keys])

    def _offer(self, name: str, prompt: "StrOrPromise", options: list[tuple[str, str]]) -> None:
        if name in self.fields:
            self.fields[name].widget = WithChoices(self.fields[name].widget, prompt, options)

    def clean(self) -> None:
        super().clean()  # Without it, Django skips the uniqueness checks.
        data = self.cleaned_data
        cost = data.pop("cost", _INVALID)  # Until it is valid: the model's own column takes no table.
        if cost is _INVALID or any(name not in data for name in ("name", *SETTINGS) if name != "cost"):
            return
        with shown_on(self):
            settings = {name: data.get(name, cost) for name in SETTINGS}
            policy = Policy.parse(data["name"], [Limit()], **settings)
            check_keys(policy.key)
            data.update(columns_of(policy))
            rows = typed_limits(self.data).values()
            if all(row.is_valid() for row in rows):
                with suppress(InvalidPolicy):  # The rows' own formset says what is wrong with them.
                    self.policy = replace(policy, limits=tuple(row.limit for row in rows if row.limit))

    def valid_policy(self) -> Policy:
        """For the steps that Django takes only once the form and its limits are valid."""
        assert self.policy is not None
        return self.policy

    def clean_by_address(self) -> Limit | None:
        data = self.cleaned_data
        if not data["by_address"]:
            return None
        if not data.get("paths") and not data.get("views"):
            raise ValidationError(
                _("This needs paths or URL names. For a decorated view, stack a second decorator.")
            )
        name = data.get("name", "") + BY_ADDRESS
        if len(name) > MAX_NAME or models.Policy.objects.filter(name=name).exists():
            raise ValidationError(_("The name %s is taken or too long; edit that policy instead.") % name)
        try:
            return Limit.parse(data["by_address"])
        except InvalidPolicy as fault:
            raise ValidationError(in_forms_words(fault)) from None


def typed_limits(data: Mapping[str, object]) -> dict[str, LimitForm]:
    """The limit rows of a posted policy form, by prefix, leaving out the empty and the deleted."""
    numbers = sorted({int(match[1]) for name in data if (match := _ROW_FIELD.fullmatch(name))})
    prefixes = [f"limits-{number}" for number in numbers if not data.get(f"limits-{number}-DELETE")]
    rows = {prefix: LimitForm(data, prefix=prefix) for prefix in prefixes}
    return {prefix: row for prefix, row in rows.items() if row.has_changed()}


def as_new_rows(data: QueryDict) -> QueryDict:
    """The posted limits replace the stored ones whole, so their ids, which may be stale, are dropped."""
    prefixes = list(typed_limits(data))
    rows = QueryDict(mutable=True)
    rows.update({"limits-TOTAL_FORMS": str(len(prefixes)), "limits-INITIAL_FORMS": "0"})
    for number, prefix in enumerate(prefixes):
        for name in LimitForm.base_fields:
            rows[f"limits-{number}-{name}"] = data.get(f"{prefix}-{name}", "")
    return rows


def error_text(form: forms.BaseForm) -> str:
    sentences: list[str] = []
    for field_errors in form.errors.values():
        sentences += map(str, field_errors)
    return " ".join(sentences)
