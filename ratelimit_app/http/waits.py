"""A wait, in words that people can read."""

import math
from datetime import datetime

from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..core import clock
from ..core.rates import DAY


def in_words(seconds: int) -> str:
    """Such as "in 29 days, on 1 February". Minutes and hours are rounded up."""
    if seconds < 90:
        return ngettext("in %s second", "in %s seconds", seconds) % seconds
    if (minutes := math.ceil(seconds / 60)) < 90:
        return ngettext("in %s minute", "in %s minutes", minutes) % minutes
    now, zone = clock.now() // clock.SECOND, timezone.get_current_timezone()
    then = datetime.fromtimestamp(now + min(seconds, 100 * 365 * DAY), zone)
    if (hours := math.ceil(seconds / 3600)) <= 36:
        time = f"{date_format(then, 'TIME_FORMAT')} {then.tzname()}"
        return ngettext("in %s hour", "in %s hours", hours) % hours + _(", at %s") % time
    days = (then.date() - datetime.fromtimestamp(now, zone).date()).days
    day = date_format(then, "j F" if days < 330 else "j F Y")
    return ngettext("in %s day", "in %s days", days) % days + _(", on %s") % day
