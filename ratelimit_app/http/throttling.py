"""The stage that DRF's and Ninja's throttles share: what the middleware left until the caller was known."""

from collections.abc import Iterable
from typing import Any

from ..conf import config
from ..policies.catalog import Catalog
from ..policies.source import acatalog, catalog
from .admission import aadmit, admit, open_ledger
from .bindings import Binding, bind_saved
from .closing import aclose, close
from .guard import is_guarded, ledger_of
from .identity import native_request
from .ledger import STATUS_UNKNOWN, Ledger
from .routing import named_rule


def throttle(request: Any, scopes: Iterable[str | None]) -> Ledger | None:
    """The ledger, if the request is refused."""
    if not config().ENABLED or not (stage := _stage(request, catalog(), scopes)):
        return None
    ledger, bindings = stage
    admitted = admit(ledger, request, bindings)
    if not is_guarded(request):  # No middleware will close it, as when a test calls the view itself.
        close(ledger, STATUS_UNKNOWN if admitted else 429)
    return None if admitted else ledger


async def athrottle(request: Any, scopes: Iterable[str | None]) -> Ledger | None:
    if not config().ENABLED or not (stage := _stage(request, await acatalog(), scopes)):
        return None
    ledger, bindings = stage
    admitted = await aadmit(ledger, request, bindings)
    if not is_guarded(request):
        await aclose(ledger, STATUS_UNKNOWN if admitted else 429)
    return None if admitted else ledger


def _stage(request: Any, known: Catalog, scopes: Iterable[str | None]) -> tuple[Ledger, list[Binding]] | None:
    native = native_request(request)
    ledger = ledger_of(native) if is_guarded(native) else None
    bindings = ledger.take_later(request) if ledger else []
    for scope in filter(None, scopes):
        decided = ledger and any(entry.rule.name == scope for entry in ledger.entries)
        if not decided and all(binding.rule.name != scope for binding in bindings):
            rule = named_rule(known.snapshot, scope, native.method, native.path_info)
            bindings += [bind_saved(rule)] if rule else []
    if not bindings:
        return None
    return ledger or open_ledger(native, known), bindings
