from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core.policy import MAX_NAME
from .fields import ExactCharField


class Kind(models.TextChoices):
    """What has a history."""

    POLICY = "policy", _("policy")
    TIER = "tier", _("tier")


class Source(models.TextChoices):
    """Where a change came from."""

    ADMIN = "admin", _("the admin")
    IMPORT = "import", _("an import")
    REVERT = "revert", _("a revert")
    TRIAL = "trial", _("an adopted trial")
    CODE = "code", _("code or SQL")
    FOUND = "found", _("before history was kept")


class Revision(models.Model):
    """One change to a policy or a tier. A state of None is before it was created, or after it was deleted."""

    time = models.BigIntegerField(_("time"))  # Unix seconds.
    kind = models.CharField(_("kind"), max_length=10, choices=Kind)
    object_id = models.BigIntegerField()
    name = ExactCharField(_("name"), max_length=MAX_NAME)
    who = models.CharField(_("who"), max_length=200, blank=True)
    source = models.CharField(_("source"), max_length=10, choices=Source)
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)

    class Meta:
        default_permissions = ()  # Those of the policy or the tier apply.
        indexes = [models.Index(fields=["kind", "object_id"], name="ratelimit_revision_object")]
        verbose_name = _("change")
        verbose_name_plural = _("history")

    def __str__(self) -> str:
        return f"{self.get_kind_display()} {self.name}"


class EditLock(models.Model):
    """A table of one row, which every edit writes first, so that edits take turns."""

    edits = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()
