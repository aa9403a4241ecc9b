"""A request's permit, which all its stages share: the middleware, decorators and throttles."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

from ..callers.addresses import address_key, client_address
from ..callers.identity import caller_of, has_session, native_request
from ..core.decision import Decision
from ..core.permit import Permit
from ..core.rules import Claim
from ..core.settlement import Ending
from ..policies.catalog import Catalog
from ..policies.customers import DENY
from ..policies.request_rules import Deferred, RequestRule, Stage
from ..runtime.limiter import limiter

# Attributes of Django's own request.
GUARDED = "_ratelimit_guarded"  # A guard is running, and will see to the release.
PERMIT = "_ratelimit_permit"
State = dict[str, Any]

# authenticate() need not be given the request, so failed logins are traced through the context.
failed_logins: ContextVar[list[bool]] = ContextVar("ratelimit_failed_logins")


class RequestPermit(Permit):
    """`request` is Django's own. A stage may be given DRF's wrapper of it, which knows the caller."""

    def __init__(self, request: HttpRequest, catalog: Catalog) -> None:
        process = limiter()
        super().__init__(process.engine, process.journal, request)
        self.request = request
        self.catalog = catalog
        self.deferred: tuple[Deferred, ...] = ()  # Rules that wait for DRF or Ninja to authenticate.
        self.network = ""  # The allow or deny entry for its address.
        self.failed_logins: list[bool] = []
        self.own_status: int | None = None  # What the view answered, if a refusal then took its place.
        self.escaped: Decision | None = None  # Of an api.Refused that the view did not catch.
        failed_logins.set(self.failed_logins)
        if catalog.customers.networks.sizes:
            self.network = catalog.customers.access_for_address(client_address(request))
            if self.network == DENY:
                self.block(address_key(request))

    def admit(self, request: HttpRequest, stage: Stage) -> bool:
        self.deferred += stage.deferred
        if stage.now and not self.blocked_subject:
            self.acquire(self.claims_of(request, stage.now))
            if self.decision.shadowed:
                self._flag(request, stage.now)
        return self.decision.allowed

    async def aadmit(self, request: HttpRequest, stage: Stage) -> bool:
        if stage.now and not isinstance(self.request, ASGIRequest):
            return await sync_to_async(self.admit)(request, stage)  # Under WSGI it still holds a thread.
        self.deferred += stage.deferred
        if stage.now and not self.blocked_subject:
            await self.aacquire(await self._aclaims_of(request, stage.now))
            if self.decision.shadowed:
                self._flag(request, stage.now)
        return self.decision.allowed

    def claims_of(self, request: HttpRequest, rules: Sequence[RequestRule]) -> list[Claim]:
        """Reads the request and changes nothing, so it can be run again in a thread."""
        claims, caller = [], None
        for rule in rules:
            if rule.reads_user and caller is None:
                caller = caller_of(request)
            cost = rule.computed_cost(request) if rule.cost_function else rule.cost
            its_caller = caller if rule.reads_user else None
            claims.append(self.catalog.claim(rule, rule.subject_of(request), cost, its_caller, self.network))
        return claims

    def take_deferred(self, request: HttpRequest) -> tuple[RequestRule, ...]:
        deferred, self.deferred = self.deferred, ()
        rules = (one if isinstance(one, RequestRule) else one(request) for one in deferred)
        return tuple(filter(None, rules))

    def end(self, status: int) -> Ending:
        """Part from the request, or a cycle would keep both until the collector runs."""
        state = self.request.__dict__
        if state.get(PERMIT) is self:
            state[PERMIT] = None
        return Ending(status, len(self.failed_logins), self.own_status)

    async def _aclaims_of(self, request: HttpRequest, rules: Sequence[RequestRule]) -> list[Claim]:
        """On the event loop, unless a session or the project's own code could block it."""
        for rule in rules:
            if rule.runs_host_code or (rule.reads_user and has_session(request)):
                break
        else:
            try:
                return self.claims_of(request, rules)
            except SynchronousOnlyOperation:
                pass
        claims = await sync_to_async(self.claims_of)(request, rules)
        share_user_with_auser(request)
        return claims

    def _flag(self, request: HttpRequest, rules: Sequence[RequestRule]) -> None:
        if any(rule.only_flags and rule.name in self.decision.shadowed for rule in rules):
            vars(request)["limited"] = True


def permit_of(request: HttpRequest) -> RequestPermit | None:
    """The permit that the request has now, until its response has ended."""
    return vars(native_request(request)).get(PERMIT)


def is_guarded(request: HttpRequest) -> bool:
    return vars(native_request(request)).get(GUARDED, False)


def open_permit(request: HttpRequest, catalog: Catalog) -> RequestPermit:
    """The permit that a running guard will release; or, if there is no guard, a new one for the caller to."""
    native = native_request(request)
    if not is_guarded(native):
        return RequestPermit(native, catalog)
    permit = vars(native)[PERMIT] = permit_of(native) or RequestPermit(native, catalog)
    return permit


def share_user_with_auser(request: HttpRequest) -> None:
    """Django caches the two apart, under private names, so request.auser() would fetch the user again."""
    attributes = vars(request)
    if "_cached_user" in attributes:
        attributes["_acached_user"] = attributes["_cached_user"]
