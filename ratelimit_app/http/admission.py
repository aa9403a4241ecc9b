"""One stage of a request: identify the subjects, ask the engine, wait for any shaper."""

import asyncio
from collections.abc import Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.core.handlers.asgi import ASGIRequest

from ..core.decision import NOTHING_TO_DECIDE
from ..core.engine import without_waiting
from ..policies.catalog import Catalog
from ..policies.subjects import USER
from ..runtime.engine import engine
from .address import client_address
from .bindings import Binding
from .identity import caller, has_session, tier_of
from .ledger import Entry, Ledger


def open_ledger(request: Any, catalog: Catalog) -> Ledger:
    ledger = request._ratelimit_ledger = Ledger(request, catalog)
    if catalog.customers.networks.sizes:
        access = catalog.customers.access_for_address(client_address(request))
        ledger.denied, ledger.exempt = access == "deny", access == "allow"
    return ledger


def admit(ledger: Ledger, request: Any, bindings: Sequence[Binding], may_wait: bool = True) -> bool:
    """`request` may be DRF's wrapper around the ledger's."""
    charges = ledger.add(identify(ledger.catalog, request, bindings))
    if not charges:
        return ledger.accept(NOTHING_TO_DECIDE).allowed
    decision = engine().decide_and_wait(charges) if may_wait else engine().decide(without_waiting(charges))
    return ledger.accept(decision).allowed


async def aadmit(ledger: Ledger, request: Any, bindings: Sequence[Binding]) -> bool:
    if not isinstance(ledger.request, ASGIRequest):  # An async view under WSGI still holds a thread.
        return await sync_to_async(admit)(ledger, request, bindings)
    charges = ledger.add(await _aidentify(ledger.catalog, request, bindings))
    if not charges:
        return ledger.accept(NOTHING_TO_DECIDE).allowed
    decision = ledger.accept(await engine().adecide(charges))
    if decision.delay:
        await asyncio.sleep(decision.delay)
    return decision.allowed


def identify(catalog: Catalog, request: Any, bindings: Sequence[Binding]) -> list[Entry]:
    """Reads the request and changes nothing, so it can be run again in a thread."""
    entries, customers = [], catalog.customers
    user = users_tier = None
    for binding in bindings:
        subject = binding.subject_of(request)
        tier = catalog.assigned_tier(subject) if subject in customers.assignments.rows else None
        if binding.reads_user and ((is_user := subject.startswith(USER)) or not tier):
            if users_tier is None:
                user = subject if is_user and "|" not in subject else caller(request)
                users_tier = tier_of(request, user, catalog)
            tier = users_tier
        cost = binding.computed_cost(request) if binding.cost_of else binding.cost
        access = customers.access_for_any(subject, user) if customers.access.rows else ""
        entries.append(
            Entry(binding.rule, subject, tier or "", cost, access, request if binding.only_flags else None)
        )
    return entries


async def _aidentify(catalog: Catalog, request: Any, bindings: Sequence[Binding]) -> list[Entry]:
    """On the event loop, unless a session or the project's own code could block it."""
    for binding in bindings:
        if binding.runs_host_code or (binding.reads_user and has_session(request)):
            break
    else:
        try:
            return identify(catalog, request, bindings)
        except SynchronousOnlyOperation:
            pass
    entries = await sync_to_async(identify)(catalog, request, bindings)
    if hasattr(request, "_cached_user"):
        request._acached_user = request._cached_user  # Or request.auser() would fetch the user again.
    return entries
