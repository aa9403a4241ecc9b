"""A request's permit, which all its stages share: the middleware, decorators and throttles."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

from ..callers.addresses import client_address
from ..callers.bodies import AmbiguousBody, body_size
from ..callers.identity import Visitor, has_session, native_request
from ..core.permit import Permit
from ..core.rules import Claim
from ..core.uses import Ending
from ..policies.access import DENY
from ..policies.catalog import Catalog
from ..policies.request_rules import Deferred, RequestRule, Stage, report_unnamed_units
from ..runtime.limiter import limiter

# Attributes of Django's own request.
GUARDED = "_ratelimit_guarded"  # A guard is running, and will see to the release.
PERMIT = "_ratelimit_permit"
State = dict[str, Any]
_MAX_BODY_ON_LOOP = 10_000

# authenticate() need not be given the request, so failed logins are traced through the context.
failed_logins: ContextVar[list[bool]] = ContextVar("ratelimit_failed_logins")


class RequestPermit(Permit):
    """`request` is Django's own. A stage may be given DRF's wrapper of it, which knows the caller."""

    deferred: tuple[Deferred, ...] = ()  # Rules that wait for DRF or Ninja to authenticate.
    network = ""  # The allow or deny entry for its address.
    own_status: int | None = None  # What the view answered, if a refusal then took its place.

    def __init__(self, request: HttpRequest, catalog: Catalog) -> None:
        process = limiter()
        super().__init__(process.engine, process.journal, request)
        self.request = request
        self.catalog = catalog
        self.failed_logins: list[bool] = []
        failed_logins.set(self.failed_logins)
        if catalog.customers.access.networks.sizes:
            access = catalog.customers.access
            entry = access.network_of(client_address(request))
            self.network = access.action_for(entry)
            if self.network == DENY:
                self.block(Visitor(request).address(), access.denied_until([entry]))

    def admit(self, request: HttpRequest, stage: Stage) -> bool:
        self.deferred += stage.deferred
        if not stage.now or self.blocked_subject:
            return not self.blocked_subject
        visitor = Visitor(request)
        self.acquire(self.claims_of(visitor, stage.now))
        if self.decision.shadowed or visitor.is_ambiguous:
            self._follow_up(visitor, stage.now)
        return self.decision.allowed

    async def aadmit(self, request: HttpRequest, stage: Stage) -> bool:
        if stage.now and not isinstance(self.request, ASGIRequest):
            return await sync_to_async(self.admit)(request, stage)  # Under WSGI it still holds a thread.
        self.deferred += stage.deferred
        if not stage.now or self.blocked_subject:
            return not self.blocked_subject
        visitor = Visitor(request)
        await self.aacquire(await self._aclaims_of(visitor, stage.now))
        if self.decision.shadowed or visitor.is_ambiguous:
            self._follow_up(visitor, stage.now)
        return self.decision.allowed

    def claims_of(self, visitor: Visitor, rules: Sequence[RequestRule]) -> list[Claim]:
        """It charges nothing, so it can be run again in a thread."""
        claims = []
        for rule in rules:
            subject = rule.subject_of(visitor)
            caller = visitor.caller(rule.named_keys, rule.reads_user) if rule.needs_identity else None
            cost = rule.cost_of(visitor.request) if rule.cost_varies else rule.cost
            if visitor.given:
                limiter().accounts.note(self.catalog, visitor.given)
            claims.append(self.catalog.claim(rule, subject, cost, caller, self.network))
            if type(cost) is not int:
                report_unnamed_units(cost, claims[-1:], rule.name)
            if rule.trial:
                claims.append(self.catalog.trial_claim(claims[-1], rule.trial))
        return claims

    def take_deferred(self, request: HttpRequest) -> tuple[RequestRule, ...]:
        deferred, self.deferred = self.deferred, ()
        rules: tuple[RequestRule, ...] = ()
        for waiting in deferred:
            rule = waiting if isinstance(waiting, RequestRule) else waiting(request)
            if rule:
                rules += (rule,)
        return rules

    def end(self, status: int) -> Ending:
        """Part from the request, or a cycle would keep both until the collector runs."""
        state = self.request.__dict__
        if state.get(PERMIT) is self:
            state[PERMIT] = None
        return Ending(status, len(self.failed_logins), self.own_status)

    async def _aclaims_of(self, visitor: Visitor, rules: Sequence[RequestRule]) -> list[Claim]:
        """On the event loop, unless a session, a large body or the project's own code could block it."""
        request = visitor.request
        for rule in rules:
            is_slow_to_read = rule.reads_body and not 0 < body_size(request) < _MAX_BODY_ON_LOOP
            if rule.runs_host_code or is_slow_to_read or (rule.reads_user and has_session(request)):
                break
        else:
            try:
                return self.claims_of(visitor, rules)
            except SynchronousOnlyOperation:
                pass
        claims = await sync_to_async(self.claims_of)(visitor, rules)
        share_user_with_auser(request)
        return claims

    def _follow_up(self, visitor: Visitor, rules: Sequence[RequestRule]) -> None:
        if any(rule.only_flags and rule.name in self.decision.shadowed for rule in rules):
            vars(visitor.request)["limited"] = True
        if visitor.is_ambiguous and self.decision.allowed:  # It has been counted by its address.
            raise AmbiguousBody(
                "The rate limiter cannot tell which value the view would read from this body."
            )


def permit_of(request: HttpRequest) -> RequestPermit | None:
    """The permit that the request has now, until its response has ended."""
    return vars(native_request(request)).get(PERMIT)


def is_guarded(request: HttpRequest) -> bool:
    return vars(native_request(request)).get(GUARDED, False)


def open_permit(request: HttpRequest, catalog: Catalog) -> RequestPermit:
    """The permit that a running guard will release; or, if there is no guard, a new one for the caller to."""
    native = native_request(request)
    state = vars(native)
    if not state.get(GUARDED):
        return RequestPermit(native, catalog)
    if state[PERMIT] is None:
        state[PERMIT] = RequestPermit(native, catalog)
    return state[PERMIT]


def share_user_with_auser(request: HttpRequest) -> None:
    """Django caches the two apart, under private names, so request.auser() would fetch the user again."""
    attributes = vars(request)
    if "_cached_user" in attributes:
        attributes["_acached_user"] = attributes["_cached_user"]
