"""The stage that DRF's and Ninja's throttles share: what the middleware left until the caller was known."""

from collections.abc import Iterable

from django.http import HttpRequest

from ..callers.routes import path_spellings
from ..conf import config
from ..core.decision import UNLIMITED, Decision
from ..core.policy import NO_STATUS, Policy
from ..core.uses import Ending
from ..policies.request_rules import Stage
from ..runtime.limiter import limiter
from .refusals import Refusal
from .request_permit import RequestPermit, is_guarded, open_permit, permit_of


def throttle(request: HttpRequest, scopes: Iterable[str | None] = ()) -> Decision:
    """`scopes` name policies that apply besides those that match."""
    if not config().ENABLED:
        return UNLIMITED
    permit = open_permit(request, limiter().catalog())
    admitted = permit.admit(request, _stage(permit, request, scopes))
    if not is_guarded(request):  # As when a test calls the view itself.
        permit.release(_ending(permit))
    return UNLIMITED if admitted else permit.decision


async def athrottle(request: HttpRequest, scopes: Iterable[str | None] = ()) -> Decision:
    if not config().ENABLED:
        return UNLIMITED
    permit = open_permit(request, await limiter().acatalog())
    admitted = await permit.aadmit(request, _stage(permit, request, scopes))
    if not is_guarded(request):
        await permit.arelease(_ending(permit))
    return UNLIMITED if admitted else permit.decision


def make_free(request: HttpRequest, keeps_guards: bool = False) -> None:
    """Except for policies that name this very view, which is how an operator limits it.

    Guards are policies that charge only failures. They must stay while the view may yet reject a key.
    """
    permit, match = permit_of(request), request.resolver_match
    if permit is None or match is None:
        return

    def is_free(policy: Policy) -> bool:
        is_guard = not policy.times_charged(200)
        return match.view_name not in policy.views and not (keeps_guards and is_guard)

    permit.deferred = tuple(rule for rule in permit.take_deferred(request) if not is_free(rule.policy))
    permit.withdraw(is_free)


def _ending(permit: RequestPermit) -> Ending:
    return Ending(NO_STATUS if permit.decision.allowed else Refusal.of(permit.decision).status)


def _stage(permit: RequestPermit, request: HttpRequest, scopes: Iterable[str | None]) -> Stage:
    rules = permit.take_deferred(request)
    for scope in filter(None, scopes):
        # The middleware has seen a view's own scope already, unless the view works it out for each request.
        if all(rule.name != scope for rule in (*rules, *(claim.rule for claim in permit.claims))):
            paths = path_spellings(request.path_info, match=request.resolver_match)
            if rule := permit.catalog.snapshot.router.named(scope, request.method, paths):
                rules += (rule,)
    return Stage(rules)
