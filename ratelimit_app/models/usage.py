"""Times here are Unix seconds, so that totals do not depend on USE_TZ or a database's time zone tables."""

from typing import Any

from django.db import models, router
from django.utils.translation import gettext_lazy as _

from ..conf import config
from ..core import verdicts
from ..core.costs import MAX_UNIT
from ..core.policy import MAX_NAME
from .fields import MAX_ROUTE, MAX_SUBJECT, MAX_TIER, ExactCharField

MAX_COUNTER = MAX_NAME + 80


def usage_database() -> str:
    return config().LOG_DATABASE or router.db_for_write(RequestLog)


class UsageManager(models.Manager[Any]):
    """Sends queries to the database that holds the log."""

    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().using(self._db or usage_database())


class Outcome(models.IntegerChoices):
    """What one policy made of a request, the most telling first."""

    REFUSED = verdicts.REFUSED, _("Refused")
    DELAYED = verdicts.DELAYED, _("Delayed")
    ALLOWED = verdicts.ALLOWED, _("Allowed")
    SHADOWED = verdicts.SHADOWED, _("Would be refused")
    STOPPED = verdicts.STOPPED, _("Refused by another policy")
    BLOCKED = verdicts.DENIED, _("Blocked")


class Lead(models.IntegerChoices):
    """What a row speaks for. A request has a row for each policy, and totals must count it once."""

    NONE = 0
    SUBJECT = 1
    REQUEST = 2


class Usage(models.Model):
    """The columns that the log and the reports share."""

    time = models.BigIntegerField(_("time"))
    policy = ExactCharField(_("policy"), max_length=MAX_NAME)
    tier = ExactCharField(_("tier"), max_length=MAX_TIER)
    route = ExactCharField(_("route"), max_length=MAX_ROUTE)
    outcome = models.SmallIntegerField(_("outcome"), choices=Outcome)
    lead = models.SmallIntegerField(choices=Lead)
    store_failed = models.BooleanField(_("store failed"))
    requests = models.BigIntegerField(_("requests"))
    cost = models.BigIntegerField(_("cost"))
    # Null for requests, so that adding it rewrote no table. A row for another unit holds only a cost.
    unit = models.CharField(_("unit"), max_length=MAX_UNIT, null=True)
    wait_ms = models.BigIntegerField(_("wait (ms)"))

    objects = UsageManager()

    class Meta:
        abstract = True


class RequestLog(Usage):
    """What one policy made of identical requests within a second."""

    subject = ExactCharField(_("subject"), max_length=MAX_SUBJECT)
    view = ExactCharField(_("view"), max_length=MAX_ROUTE)
    method = models.CharField(_("method"), max_length=10)
    status = models.SmallIntegerField(_("status"))
    asked = models.BigIntegerField(_("cost asked for"))  # Of one request, whether or not it was charged.
    batch = models.BigIntegerField(db_index=True)

    class Meta:
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["time"], name="ratelimit_log_time"),
            models.Index(fields=["subject", "time"], name="ratelimit_log_subject"),
        ]
        verbose_name = _("request log entry")
        verbose_name_plural = _("request log")

    def __str__(self) -> str:
        return f"{self.method} {self.route}" if self.method else self.view


class HourlyUsage(Usage):
    """The log summed by the hour, over all subjects."""

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["time"], name="ratelimit_hourly_time")]


class DailyUsage(Usage):
    """The log summed by the day, for each subject."""

    subject = ExactCharField(_("subject"), max_length=MAX_SUBJECT)

    class Meta:
        default_permissions = ("view",)
        # Time first, so that roll-ups append to it. To find a subject, name the days: see ReportDay.
        indexes = [models.Index(fields=["time", "subject"], name="ratelimit_daily_subject")]
        verbose_name = _("usage report")
        verbose_name_plural = _("usage reports")


class RecentUsage(RequestLog):
    """Gives the page of the last few minutes its place in the admin."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = _("right now")
        verbose_name_plural = _("right now")


class PendingBatch(models.Model):
    """Log rows that no report holds yet. It commits with them, so none is missed however late it comes."""

    id = models.BigIntegerField(primary_key=True)
    first = models.BigIntegerField()
    last = models.BigIntegerField()
    size = models.IntegerField()

    objects = UsageManager()

    class Meta:
        default_permissions = ()


class ReportDay(models.Model):
    """A day that has reports, and in how many pieces they are."""

    start = models.BigIntegerField(primary_key=True)
    end = models.BigIntegerField()
    pieces = models.IntegerField(default=0)

    objects = UsageManager()

    class Meta:
        default_permissions = ()


class QuotaUse(models.Model):
    """A row of the ledger. Its times are microseconds on the store's clock."""

    subject = ExactCharField(max_length=MAX_SUBJECT)
    counter = ExactCharField(max_length=MAX_COUNTER)
    day = models.BigIntegerField()
    start = models.BigIntegerField()  # Of the window.
    end = models.BigIntegerField()
    began = models.BigIntegerField()  # The store's count that took these charges.
    included = models.BigIntegerField()  # The quota's amount at the time.
    used = models.BigIntegerField()
    time = models.BigIntegerField()  # Of the last charge.

    objects = UsageManager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["counter", "end"], name="ratelimit_quota_window")]
        constraints = [
            models.UniqueConstraint(
                name="ratelimit_quota_use",
                fields=["subject", "counter", "day", "start", "end", "began", "included"],
            )
        ]


class Receipt(models.Model):
    """A digest of an idempotency key that api.record has seen."""

    id = models.CharField(primary_key=True, max_length=32)
    time = models.BigIntegerField(db_index=True)

    objects = UsageManager()

    class Meta:
        default_permissions = ()


class QuotaReset(models.Model):
    """A reset of a subject's quota. Usage from before it is not restored to the counters."""

    policy = ExactCharField(max_length=MAX_NAME)
    counter = ExactCharField(max_length=MAX_COUNTER, default="", db_default="")  # Empty for all of them.
    subject = ExactCharField(max_length=MAX_SUBJECT, db_index=True)
    time = models.BigIntegerField(db_index=True)
    microsecond = models.IntegerField(db_default=0, default=0)

    objects = UsageManager()

    class Meta:
        default_permissions = ()


class Notice(models.Model):
    """Something that workers or tasks tell the admin: how often it happened, and when it last did."""

    kind = models.CharField(primary_key=True, max_length=20)
    time = models.BigIntegerField(default=0)
    count = models.BigIntegerField(default=0)

    objects = UsageManager()

    class Meta:
        default_permissions = ()
