"""Which policies would cover a request, asked of the code that enforces them."""

from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from django.conf import settings
from django.utils import translation

from ..callers.routes import path_spellings
from ..callers.url_table import resolved
from ..core.costs import in_text
from ..policies.discovery import decorations_of
from ..policies.request_rules import RequestRule
from ..runtime.limiter import limiter


class Match(NamedTuple):
    """A rule that covers a request, and what the request costs it."""

    rule: RequestRule
    cost: str | None  # In words; None if a function says.


def matching_rules(method: str, url: str) -> list[Match]:
    """From the middleware, decorators and throttles. Raises ValueError for what is no URL."""
    snapshot, method = limiter().catalog().snapshot, method.strip().upper()
    path = "/" + unquote(urlsplit(url.strip()).path).lstrip("/")
    with translation.override(translation.get_language_from_path(path) or settings.LANGUAGE_CODE):
        rules, match = snapshot.router.find(method, path).rules(), resolved(path)
    if match:
        spellings = path_spellings(path, match=match)
        for decoration, group in decorations_of(match.func, method):
            rule = decoration.rule(group, snapshot.rules)
            if rule and rule.covers(method, spellings) and all(rule.name != other.name for other in rules):
                rules.append(rule)
    view = match.view_name if match else ""
    return [Match(rule, None if rule.cost_function else in_text(rule.cost_of_view(view))) for rule in rules]
