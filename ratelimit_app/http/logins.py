"""Notices failed logins, for the policies that count them."""

from collections.abc import Iterable

from django.http import HttpRequest

from ..core.error_log import log_error
from ..core.policy import LOGIN_FAILED
from ..core.rules import Rule
from ..policies.request_rules import RequestRule
from ..runtime.limiter import limiter
from .request_permit import failed_logins, is_guarded, open_permit


def note_failed_login(request: HttpRequest | None = None, **kwargs: object) -> None:
    failed_logins.get([]).append(True)
    match = getattr(request, "resolver_match", None)
    if not request or not match or not is_guarded(request):
        return
    # Apps bring login views of their own, which an operator who protects logins would want to know of.
    permit = open_permit(request, limiter().catalog())
    deferred = [rule for rule in permit.deferred if isinstance(rule, RequestRule)]
    covering = [*deferred, *(claim.rule for claim in permit.claims)]
    if _count_logins(permit.catalog.snapshot.rules.values()) and not _count_logins(covering):
        log_error("A login failed at %r, which no policy that counts login_failed covers.", match.view_name)


def _count_logins(rules: Iterable[Rule]) -> bool:
    return any(LOGIN_FAILED in rule.policy.count for rule in rules)
