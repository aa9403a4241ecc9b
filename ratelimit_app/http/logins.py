"""Notices failed logins, for the policies that count them."""

from django.http import HttpRequest

from ..core.error_log import log_error
from ..core.policy import LOGIN_FAILED
from ..policies.request_rules import RequestRule
from .request_permit import failed_logins, permit_of


def note_failed_login(request: HttpRequest | None = None, **kwargs: object) -> None:
    failed_logins.get([]).append(True)
    match = getattr(request, "resolver_match", None)
    permit = permit_of(request) if request and match else None
    if not match or not permit:
        return
    # Apps bring login views of their own, which an operator who protects logins would want to know of.
    deferred = [rule for rule in permit.deferred if isinstance(rule, RequestRule)]
    covering = [*deferred, *(claim.rule for claim in permit.claims)]
    protects_logins = any(
        LOGIN_FAILED in rule.policy.count for rule in permit.catalog.snapshot.rules.values()
    )
    if protects_logins and not any(LOGIN_FAILED in rule.policy.count for rule in covering):
        log_error("A login failed at %r, which no policy that counts login_failed covers.", match.view_name)
