from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core.costs import MAX_UNIT
from ..core.policy import MAX_NAME
from .fields import MAX_SUBJECT, MAX_TIER, ExactCharField

ALGORITHMS = {
    "fixed_window": _("Fixed window"),
    "sliding_log": _("Sliding log"),
    "sliding_counter": _("Sliding counter"),
    "token_bucket": _("Token bucket"),
    "leaky_bucket": _("Leaky bucket"),
    "concurrency": _("Concurrency"),
}


class Tier(models.Model):
    """A class of customers, such as a plan, that can have limits of its own."""

    name = ExactCharField(_("name"), max_length=MAX_TIER, unique=True)
    recorded_as = ExactCharField(max_length=MAX_TIER, blank=True, default="", db_default="", editable=False)
    is_default = models.BooleanField(
        _("default"), default=False, help_text=_("The tier of signed-in users who have no other.")
    )
    rank = models.IntegerField(
        _("rank"), default=0, help_text=_("Of the tiers that a user's groups give, the highest rank wins.")
    )

    class Meta:
        ordering = ["rank", "name"]
        verbose_name = _("tier")
        verbose_name_plural = _("tiers")

    def __str__(self) -> str:
        return self.name


class Policy(models.Model):
    """A saved policy: which requests it covers, and whom it counts."""

    name = ExactCharField(_("name"), max_length=MAX_NAME, unique=True)
    # The name on its counters and usage, after a rename. policies/names.py says more.
    recorded_as = ExactCharField(max_length=MAX_NAME, blank=True, default="", db_default="", editable=False)
    mode = models.CharField(
        _("mode"),
        max_length=10,
        default="enforce",
        choices={"enforce": _("Enforce"), "shadow": _("Shadow"), "off": _("Off")},
    )
    paths = models.JSONField(_("paths"), default=list, blank=True)
    views = models.JSONField(_("URL names"), default=list, blank=True)
    exclude = models.JSONField(_("except paths"), default=list, blank=True)
    methods = models.JSONField(_("methods"), default=list, blank=True)
    key = models.JSONField(_("count by"), default=list, blank=True)
    cost = models.PositiveBigIntegerField(_("cost"), null=True, blank=True)
    # In place of `cost`, if that is a table.
    unit_costs = models.JSONField(null=True, blank=True, editable=False)
    costs = models.JSONField(_("cost by URL name"), default=dict, null=True, blank=True)
    count = models.JSONField(_("charge only for"), default=list, blank=True)
    penalty = models.CharField(_("penalty"), max_length=50, blank=True)
    on_store_failure = models.CharField(
        _("if the store fails"),
        max_length=10,
        default="local",
        choices={
            "local": _("Keep limiting in each process"),
            "open": _("Admit everything"),
            "closed": _("Refuse everything with 503"),
        },
    )

    class Meta:
        ordering = ["name"]
        verbose_name = _("policy")
        verbose_name_plural = _("policies")

    def __str__(self) -> str:
        return self.name


class LimitFields(models.Model):
    """The columns that a policy's limit and an override share."""

    rate = models.CharField(_("rate"), max_length=50, blank=True)
    algorithm = models.CharField(_("algorithm"), max_length=20, blank=True, choices=ALGORITHMS)
    burst = models.PositiveBigIntegerField(_("burst"), null=True, blank=True)
    in_flight = models.PositiveIntegerField(_("in flight"), null=True, blank=True)
    unit = models.CharField(_("unit"), max_length=MAX_UNIT, blank=True, default="", db_default="")
    overage = models.CharField(_("overage"), max_length=20, blank=True, default="", db_default="")

    class Meta:
        abstract = True


LIMIT_FIELDS = ("rate", "algorithm", "burst", "in_flight", "unit", "overage")


class Limit(LimitFields):
    """One limit of a policy, for one tier or for everyone else."""

    policy = models.ForeignKey(Policy, models.CASCADE, related_name="limits", verbose_name=_("policy"))
    tier = models.ForeignKey(Tier, models.PROTECT, null=True, blank=True, verbose_name=_("tier"))

    class Meta:
        ordering = ["id"]
        default_permissions = ()  # A limit is part of its policy.
        verbose_name = _("limit")
        verbose_name_plural = _("limits")

    def __str__(self) -> str:
        return f"{self.policy}: {self.rate or self.algorithm}"


class Trial(models.Model):
    """Limits that run in shadow beside a policy's own. It goes by name, for limits in code too."""

    policy = ExactCharField(max_length=MAX_NAME, unique=True)
    code = models.CharField(max_length=10)
    limits = models.JSONField()
    replaces = models.JSONField()  # The limits that were in force when it began.
    time = models.BigIntegerField()  # Of its start, in Unix seconds.
    who = models.CharField(max_length=200)

    class Meta:
        default_permissions = ()


class Change(models.Model):
    """Tells workers what to read again: one subject's rows, the policies ("") or everything ("*")."""

    subject = ExactCharField(max_length=MAX_SUBJECT)

    class Meta:
        default_permissions = ()


class Simulation(Policy):
    """Gives the simulator its place in the admin."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = _("simulator")
        verbose_name_plural = _("simulator")
