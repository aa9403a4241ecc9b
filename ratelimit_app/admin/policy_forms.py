"""The policy form and its limits. They are checked by building the same values that enforcement uses."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import models
from ..callers.keys import check_keys
from ..conf import config
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import MAX_NAME, METHODS, SETTINGS, Policy
from ..models.policies import LIMIT_FIELDS
from ..policies.endpoints import routes
from .base import shown_on
from .widgets import CostsField, ListField, WithChoices

BY_ADDRESS = "-by-address"
_OFFERED_KEYS = ["ip", "network", "global", "view", "url:pk", "header:X-Api-Key", "get:key", "post:username"]


class LimitFieldsForm(forms.ModelForm):
    limit: Limit | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "rate" in self.fields:  # Not for those who may only view.
            self.fields["rate"].widget.attrs["placeholder"] = "60/min"
            self.fields["algorithm"].choices = [("", _("Automatic")), *models.policies.ALGORITHMS.items()]  # type: ignore[attr-defined]

    def clean(self) -> None:
        super().clean()  # Without it, Django skips the uniqueness checks.
        data = self.cleaned_data
        if all(name in data for name in LIMIT_FIELDS):
            with shown_on(self):
                self.limit = Limit.parse(
                    *(data[name] for name in LIMIT_FIELDS), tier=str(data.get("tier") or "")
                )  # type: ignore[misc]


class LimitForm(LimitFieldsForm):
    class Meta:
        model = models.Limit
        fields = ["tier", *LIMIT_FIELDS]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "tier" in self.fields:
            self.fields["tier"].empty_label = _("Everyone else")  # type: ignore[attr-defined]


class LimitFormSet(forms.BaseInlineFormSet):
    def clean(self) -> None:
        kept: list[Any] = [form for form in self.forms if not self._should_delete_form(form)]  # type: ignore[attr-defined]
        if not any(form.errors for form in kept):
            try:
                Policy(name="checked", limits=tuple(form.limit for form in kept if form.limit))
            except InvalidPolicy as fault:
                raise ValidationError(fault.message(gettext)) from None


class PolicyForm(forms.ModelForm):
    policy: Policy | None = None  # With a placeholder for the limits.

    paths = ListField(
        label=_("Paths"),
        lines=True,
        help_text=_("One a line, such as /api/*. A * matches anything, slashes too."),
    )
    views = ListField(
        label=_("URL names"),
        lines=True,
        help_text=_(
            "Such as shop:search or api:*. With no paths and no names, it applies only where code names it."
        ),
    )
    exclude = ListField(label=_("Except paths"), lines=True)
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
            "name": _("Code refers to the policy by this name. Renaming it starts fresh counters."),
            "mode": _("Shadow records what it would refuse, and refuses nothing."),
            "cost": _("What one request uses up. Empty: as the decorator says, else 1."),
            "penalty": _("Once over a limit, stay refused this long, such as 15m."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        names = {route.name: route.pattern for route in routes() if not route.name.startswith("admin:")}
        keys = dict.fromkeys(["user_or_ip", *config().KEYS, *_OFFERED_KEYS])
        self._offer(
            "views", _("Add a URL name…"), [(name, f"{name} — {names[name]}") for name in sorted(names)]
        )
        self._offer("key", _("Add a key…"), [(key, key) for key in keys])

    def _offer(self, name: str, prompt: Any, options: list[tuple[str, str]]) -> None:
        if name in self.fields:
            self.fields[name].widget = WithChoices(self.fields[name].widget, prompt, options)

    def clean(self) -> None:
        super().clean()  # Without it, Django skips the uniqueness checks.
        data = self.cleaned_data
        if any(name not in data for name in ("name", *SETTINGS)):
            return
        with shown_on(self):
            policy = Policy.parse(data["name"], [Limit()], **{name: data[name] for name in SETTINGS})
            check_keys(policy.key)
            data.update(policy.settings())
            self.policy = policy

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
            raise ValidationError(fault.message(gettext)) from None


def typed_limits(data: Any) -> dict[str, LimitForm]:
    """The limit rows of a posted policy form, by prefix, leaving out the empty and the deleted."""
    prefixes = [
        name.removesuffix("-rate") for name in data if name.startswith("limits-") and name.endswith("-rate")
    ]
    rows = {prefix: LimitForm(data, prefix=prefix) for prefix in prefixes if not data.get(f"{prefix}-DELETE")}
    return {prefix: row for prefix, row in rows.items() if row.has_changed()}


def error_text(form: forms.BaseForm) -> str:
    return " ".join(str(message) for messages in form.errors.values() for message in messages)
