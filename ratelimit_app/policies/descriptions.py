"""Limits in plain words."""

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..core.limits import Limit
from ..core.rates import Period


def in_words(limit: Limit) -> str:
    limit = limit.with_algorithm()
    if limit.in_flight:
        return _("At most %(count)s running at once") % {"count": f"{limit.in_flight:,}"}
    rate = limit.rate
    if rate is None:
        return _("Unlimited")
    if rate.amount == 0:
        return _("Nothing is admitted")
    burst, on_calendar = limit.burst or rate.amount, limit.algorithm == "fixed_window"
    template = {
        "fixed_window": _("%(amount)s per %(period)s, starting afresh by the calendar")
        if rate.period.follows_calendar
        else _("%(amount)s per %(period)s, starting afresh by the clock"),
        "sliding_log": _("%(amount)s in any %(period)s"),
        "sliding_counter": _("About %(amount)s in any %(period)s"),
        "token_bucket": _("Up to %(burst)s at once, refilling at %(amount)s per %(period)s"),
        "leaky_bucket": _(
            "Spaced out to %(amount)s per %(period)s; %(burst)s accepted at once, waiting up to %(wait)s s"
        ),
    }[limit.algorithm]
    return template % {
        "amount": f"{rate.amount:,}",
        "period": _period(rate.period if on_calendar else Period(rate.period.seconds)),
        "burst": f"{burst:,}",
        "wait": f"{(burst - 1) * rate.period.seconds / rate.amount:.3g}",
    }


def _period(period: Period) -> str:
    count, unit = period.units
    return {
        "second": ngettext("second", "%(count)s seconds", count),
        "minute": ngettext("minute", "%(count)s minutes", count),
        "hour": ngettext("hour", "%(count)s hours", count),
        "day": ngettext("day", "%(count)s days", count),
        "week": ngettext("week", "%(count)s weeks", count),
        "month": ngettext("month", "%(count)s months", count),
    }[unit] % {"count": count}
