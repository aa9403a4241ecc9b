"""Limits in plain words."""

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..core.costs import REQUESTS
from ..core.limits import ANY_OVERAGE, Limit
from ..core.rates import Period


def in_words(limit: Limit) -> str:
    limit = limit.with_algorithm()
    if limit.in_flight:
        return _("At most %(count)s running at once") % {"count": f"{limit.in_flight:,}"}
    rate = limit.rate
    if rate is None:
        return _("Unlimited") if limit.unit == REQUESTS else _("Unlimited %s") % limit.unit
    if rate.amount == 0 and not limit.overage:
        return _("Nothing is admitted")
    burst = limit.burst or rate.amount
    on_calendar = limit.algorithm == "fixed_window"
    fixed = _("%(amount)s per %(period)s, starting afresh by the clock")
    if rate.period.months:
        fixed = _("%(amount)s per %(period)s, starting afresh by the renewal date or the calendar")
    elif rate.period.follows_calendar:
        fixed = _("%(amount)s per %(period)s, starting afresh by the calendar")
    template = {
        "fixed_window": fixed,
        "sliding_log": _("%(amount)s in any %(period)s"),
        "sliding_counter": _("About %(amount)s in any %(period)s"),
        "token_bucket": _("Up to %(burst)s at once, refilling at %(amount)s per %(period)s"),
        "leaky_bucket": _(
            "Spaced out to %(amount)s per %(period)s; %(burst)s accepted at once, waiting up to %(wait)s s"
        ),
    }[limit.algorithm]
    unit = "" if limit.unit == REQUESTS else f" {limit.unit}"
    if limit.overage == ANY_OVERAGE:
        template += _(", then any amount as overage")
    elif limit.overage:
        template += _(", then up to %(overage)s more as overage")
    return template % {
        "overage": f"{limit.overage or 0:,}",
        "amount": f"{rate.amount:,}{unit}",
        "period": _period(rate.period if on_calendar else Period(rate.period.seconds)),
        "burst": f"{burst:,}",
        "wait": f"{(burst - 1) * rate.period.seconds / (rate.amount or 1):.3g}",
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
