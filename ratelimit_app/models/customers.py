from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core.costs import MAX_UNIT
from ..core.policy import MAX_NAME
from .fields import MAX_ACCOUNT_NAME, MAX_SUBJECT, MAX_TIER, ExactCharField
from .policies import LimitFields, Policy, Tier
from .usage import MAX_COUNTER


class Expiring(models.Model):
    """A setting for a subject that may have an end."""

    until = models.DateTimeField(_("until"), null=True, blank=True, help_text=_("Leave empty for no end."))
    subject_name: str | None = None  # What people call its subject. The admin fills it in.

    class Meta:
        abstract = True


class TierAssignment(Expiring):
    """Puts one subject, or all the users of a group, in a tier."""

    subject = ExactCharField(_("subject"), max_length=MAX_SUBJECT, null=True, blank=True, unique=True)
    group = models.ForeignKey(
        "auth.Group", models.CASCADE, null=True, blank=True, related_name="+", verbose_name=_("group")
    )
    tier = models.ForeignKey(Tier, models.PROTECT, related_name="assignments", verbose_name=_("tier"))
    renews = models.DateField(
        _("renews"),
        null=True,
        blank=True,
        help_text=_("A day on which the subject's monthly quotas start afresh."),
    )

    class Meta:
        verbose_name = _("tier assignment")
        verbose_name_plural = _("tier assignments")
        constraints = [
            models.CheckConstraint(
                name="ratelimit_subject_or_group",
                condition=models.Q(subject__isnull=True, group__isnull=False)
                | models.Q(subject__isnull=False, group__isnull=True),
                violation_error_message=_("Give either a subject or a group."),
            ),
            models.UniqueConstraint(name="ratelimit_group_once_a_tier", fields=["group", "tier"]),
        ]

    def __str__(self) -> str:
        return f"{self.subject_name or self.subject or self.group} → {self.tier}"


class Override(LimitFields, Expiring):
    """A limit that one subject has in place of a policy's own."""

    subject = ExactCharField(_("subject"), max_length=MAX_SUBJECT, db_index=True)
    policy = models.ForeignKey(Policy, models.CASCADE, related_name="overrides", verbose_name=_("policy"))
    note = models.CharField(_("note"), max_length=500, blank=True)

    class Meta:
        verbose_name = _("override")
        verbose_name_plural = _("overrides")

    def __str__(self) -> str:
        return f"{self.subject_name or self.subject} → {self.policy}: {self.rate or self.in_flight}"


class AccessRule(Expiring):
    """An allow or deny entry, for a subject or a network."""

    subject = ExactCharField(_("subject or network"), max_length=MAX_SUBJECT, unique=True)
    action = models.CharField(
        _("action"),
        max_length=5,
        default="deny",
        choices={"deny": _("Deny: answer 403"), "allow": _("Allow: exempt from limits")},
    )
    note = models.CharField(_("note"), max_length=500, blank=True)

    class Meta:
        verbose_name = _("allow or deny entry")
        verbose_name_plural = _("allow and deny entries")

    def __str__(self) -> str:
        return f"{self.action} {self.subject_name or self.subject}"


class KnownAccount(models.Model):
    """What an Account or TIER_RESOLVER last said of a subject; or a deleted user's name."""

    subject = ExactCharField(max_length=MAX_SUBJECT, unique=True)
    tier = ExactCharField(max_length=MAX_TIER)
    renews = models.DateField(null=True)
    name = models.CharField(max_length=MAX_ACCOUNT_NAME)
    time = models.BigIntegerField()  # Of that request, in microseconds.

    class Meta:
        default_permissions = ()


class Grant(models.Model):
    """More of a quota, for the period that holds its time."""

    policy = ExactCharField(max_length=MAX_NAME)  # The name that it is recorded under.
    subject = ExactCharField(max_length=MAX_SUBJECT, db_index=True)
    unit = models.CharField(max_length=MAX_UNIT)
    amount = models.BigIntegerField()
    counter = ExactCharField(max_length=MAX_COUNTER)  # The quota that it was made for.
    time = models.BigIntegerField()  # In microseconds.
    end = models.BigIntegerField()  # Of that quota's period.
    receipt = models.CharField(max_length=32, null=True, unique=True)  # A digest of its idempotency key.
    note = models.CharField(max_length=500, blank=True)
    who = models.CharField(max_length=200, blank=True)

    class Meta:
        default_permissions = ()


class Subject(TierAssignment):
    """Gives the subject page its permissions and its place in the admin."""

    class Meta:
        proxy = True
        default_permissions = ("view",)
        permissions = [
            ("reset_subject", "Can reset a subject's counters"),
            ("grant_subject", "Can grant a subject more of a quota"),
            ("forget_subject", "Can erase a subject"),
        ]
        verbose_name = _("subject")
        verbose_name_plural = _("subject look-up")
