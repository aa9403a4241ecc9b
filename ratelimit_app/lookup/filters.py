"""The policies, tiers, endpoints and units that a report can be filtered by."""

import difflib

from django.utils.translation import gettext as _

from ..callers.url_table import routes
from ..core.costs import REQUESTS
from ..models import HourlyUsage
from ..policies.discovery import all_declarations, all_rules
from ..runtime.limiter import limiter
from ..usage.reports import GROUPINGS
from ..usage.rollups import pending_log


class UnknownName(LookupError):
    """Nothing goes, or ever went, by that name."""


def choices(by: str) -> list[str]:
    """Those that exist today."""
    snapshot = limiter().catalog().snapshot
    if by == "policy":
        return sorted({*all_rules(snapshot), *(declaration.name for declaration in all_declarations())})
    if by == "unit":
        units = {unit for rule in all_rules(snapshot).values() for unit in rule.units}
        return [REQUESTS, *sorted(units)]
    if by == "tier":
        return sorted(snapshot.tiers)
    return sorted({route.pattern for route in routes() if not route.name.startswith("admin:")})


def known_name(by: str, text: str) -> str:
    """In any letter case; or one that is gone, but has usage."""
    text, current = text.strip(), choices(by)
    if text in current:
        return text
    sources = (pending_log(), HourlyUsage.objects.all())
    if text.isprintable() and any(rows.filter(**{GROUPINGS.get(by, by): text}).exists() for rows in sources):
        return text
    by_folded = {name.casefold(): name for name in current}
    if text.casefold() in by_folded:
        return by_folded[text.casefold()]
    message = _("Nothing is called “%s”.") % text[:80]
    if near := difflib.get_close_matches(text[:200].casefold(), by_folded, 3):
        message += " " + _("Did you mean %s?") % ", ".join(by_folded[folded] for folded in near)
    raise UnknownName(message)
