"""One stage of a request: identify the subjects, ask the engine, wait for any shaper."""

import asyncio
from collections.abc import Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.core.handlers.asgi import ASGIRequest

from ..core.counters import Charge
from ..core.decision import Decision
from ..core.engine import without_waiting
from ..policies.catalog import Catalog
from ..policies.subjects import USER
from ..runtime.engine import engine
from .address import client_address
from .bindings import Binding
from .identity import caller, has_session, tier_of
from .ledger import Ledger

# A binding with this request's subject, tier, cost, and "allow", "deny" or "".
Claim = tuple[Binding, str, str, int, str]
_NOTHING_TO_DECIDE = Decision()


def open_ledger(request: Any, catalog: Catalog) -> Ledger:
    ledger = request._ratelimit_ledger = Ledger(request, catalog)
    if catalog.customers.networks.sizes:
        access = catalog.customers.access_for_address(client_address(request))
        ledger.denied, ledger.exempt = access == "deny", access == "allow"
    return ledger


def admit(ledger: Ledger, request: Any, bindings: Sequence[Binding], may_wait: bool = True) -> bool:
    """`request` may be DRF's wrapper around the ledger's."""
    charges = _charge(ledger, identify(ledger.catalog, request, bindings))
    if not charges:
        return _accept(ledger, request, bindings, _NOTHING_TO_DECIDE)
    decision = engine().decide_and_wait(charges) if may_wait else engine().decide(without_waiting(charges))
    return _accept(ledger, request, bindings, decision)


async def aadmit(ledger: Ledger, request: Any, bindings: Sequence[Binding], may_wait: bool = True) -> bool:
    if not isinstance(ledger.request, ASGIRequest):  # An async view under WSGI still holds a thread.
        return await sync_to_async(admit)(ledger, request, bindings, may_wait)
    charges = _charge(ledger, await _aidentify(ledger.catalog, request, bindings))
    if not charges:
        return _accept(ledger, request, bindings, _NOTHING_TO_DECIDE)
    decision = await engine().adecide(charges if may_wait else without_waiting(charges))
    admitted = _accept(ledger, request, bindings, decision)
    if decision.delay:
        await asyncio.sleep(decision.delay)
    return admitted


def identify(catalog: Catalog, request: Any, bindings: Sequence[Binding]) -> list[Claim]:
    claims = []
    user = users_tier = None
    for binding in bindings:
        subject = binding.subject_of(request)
        tier = catalog.assigned_tier(subject)
        is_user = binding.reads_user and subject.startswith(USER)
        if binding.reads_user and (is_user or not tier):
            if users_tier is None:
                user = subject if is_user and "|" not in subject else caller(request)
                users_tier = tier_of(request, user, catalog)
            tier = users_tier
        cost = binding.computed_cost(request) if binding.cost_of else binding.cost
        access = catalog.customers.access_for_any(subject, user) if catalog.customers.access.rows else ""
        claims.append((binding, subject, tier or "", cost, access))
    return claims


async def _aidentify(catalog: Catalog, request: Any, bindings: Sequence[Binding]) -> list[Claim]:
    """On the event loop, unless a session or the project's own code could block it."""
    for binding in bindings:
        if binding.runs_host_code or (binding.reads_user and has_session(request)):
            break
    else:
        try:
            return identify(catalog, request, bindings)
        except SynchronousOnlyOperation:
            pass
    claims = await sync_to_async(identify)(catalog, request, bindings)
    if hasattr(request, "_cached_user"):
        request._acached_user = request._cached_user  # Or request.auser() would fetch the user again.
    return claims


def _charge(ledger: Ledger, claims: list[Claim]) -> list[Charge]:
    charges = []
    for binding, subject, tier, cost, access in claims:
        ledger.denied |= access == "deny"
        charges += ledger.add(binding.rule, subject, tier, cost, access == "allow")
    return [] if ledger.denied else charges


def _accept(ledger: Ledger, request: Any, bindings: Sequence[Binding], decision: Decision) -> bool:
    ledger.accept(decision)
    if ledger.refusal or (
        decision.shadowed and any(one.only_flags and one.rule.name in decision.shadowed for one in bindings)
    ):
        request.limited = ledger.request.limited = True
    return ledger.refusal is None
