"""Who is calling."""

from collections.abc import Callable
from functools import cache, lru_cache

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.db.models import Model
from django.http import HttpRequest
from django.utils.module_loading import import_string

from ..conf import config
from ..core.addresses import address_subject
from ..core.error_log import log_doubt, log_error, log_host_error
from ..core.values import Value
from .accounts import Account, Details
from .addresses import client_address
from .credentials import client_of, owner_of
from .subjects import readable, user_subject

imported: Callable[[str], Callable[..., object]] = cache(import_string)
_subject_of_address = lru_cache(maxsize=2048)(address_subject)
_NO_IDENTIFIERS = (Model, tuple, list, dict, bool)


class Caller(Value, frozen=True):
    """Whoever is behind a use, and what the project's own code said of their tier."""

    subject: str | None  # The user or client that is signed in.
    resolved_tier: str = ""  # From TIER_RESOLVER.
    account: str | None = None  # The subject of its account, which counts as signed in too.
    account_tier: str = ""


SIGNED_OUT = Caller(None)


class Visitor:
    """One stage's view of a request. It asks the project's code each question once."""

    is_ambiguous = False  # Its body could be read in more than one way.
    _signed_in_as: str | None = None
    _resolved_tier: str | None = None

    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        self.given: dict[str, Details] = {}  # What is to be remembered, by subject.
        self._accounts: dict[str, tuple[str | None, Account | None]] = {}  # What each KEYS function gave.

    def address(self) -> str:
        return _subject_of_address(client_address(self.request))

    def user(self) -> str | None:
        """The subject of whoever is signed in."""
        if self._signed_in_as is None:
            self._signed_in_as = self._find_user() or ""
        return self._signed_in_as or None

    def named(self, key: str) -> str | None:
        """The subject that a KEYS function gives."""
        if key not in self._accounts:
            self._accounts[key] = self._ask_key(key)
        return self._accounts[key][0]

    def caller(self, named_keys: tuple[str, ...], reads_user: bool) -> Caller | None:
        """For a rule whose KEYS functions have been asked. None if the rule needs no caller."""
        user = self.user() if reads_user else None
        for key in named_keys:
            subject, account = self._accounts[key]
            if subject and account:
                details = Details.of(account.tier or self._resolve_tier(), account.renews, account.name)
                self.given[subject] = details
                return Caller(user, "", subject, details.tier)
        if not reads_user:
            return None
        if user is None:
            return SIGNED_OUT
        if not config().TIER_RESOLVER:
            return Caller(user)
        details = self.given[user] = Details.of(self._resolve_tier())
        if len(named_keys) == 1 and (subject := self.named(named_keys[0])):
            self.given[subject] = details
        return Caller(user, details.tier)

    def _ask_key(self, key: str) -> tuple[str | None, Account | None]:
        path = config().KEYS.get(key)
        if path is None:
            log_error('A policy counts by %r, which RATELIMIT["KEYS"] lacks, so addresses are counted.', key)
            return None, None
        found = ask_host(f"The key {key}", lambda: imported(path)(self.request))
        account = found if isinstance(found, Account) else None
        identifier = account.id if account else found
        if identifier is None or (text := str(identifier)) == "":
            return None, None
        if isinstance(identifier, _NO_IDENTIFIERS):
            template = "The key %s returned a %s, whose text is counted. Return an id, or an api.Account."
            log_doubt(template, key, type(identifier).__name__)
        elif text.startswith(f"{key}:"):
            log_doubt("The key %s returned a whole subject, so its name is doubled. Return only the id.", key)
        return readable(key, text), account

    def _resolve_tier(self) -> str:
        if self._resolved_tier is None:
            resolver = config().TIER_RESOLVER
            instead = "the tier comes from assignments instead"
            tier = resolver and ask_host(resolver, lambda: imported(resolver)(self.request), instead)
            self._resolved_tier = str(tier or "")
        return self._resolved_tier

    def _find_user(self) -> str | None:
        try:
            return self._authenticated_as(self.request)
        except SynchronousOnlyOperation:
            raise  # It is tried again in a thread.
        except Exception as error:  # The database may be down; the view can still decide what that means.
            log_host_error("request.user", error, "the request counts as anonymous")
            return None

    def _authenticated_as(self, request: HttpRequest) -> str | None:
        # Ninja leaves what it authenticated in `auth` alone. On DRF's request that is a property.
        auth = request.__dict__.get("auth")
        if auth and (subject := owner_of(auth)):
            return subject
        user = getattr(request, "user", None)
        if user is not None and user.is_authenticated and user.pk is not None:
            return user_subject(user.pk)
        if getattr(request, "successful_authenticator", None):
            auth = getattr(request, "auth", None)
        elif not auth or auth is True or getattr(auth, "is_authenticated", None) is False:
            return None  # The last two are how a Ninja operation lets anybody in.
        if subject := client_of(auth, request):
            return subject
        template = (
            "request.auth is a %s, which names no caller, so its address is counted. Use a KEYS function."
        )
        log_error(template, type(auth).__name__)
        return self.address()


def ask_host(
    name: str, function: Callable[[], object], instead: str = "the request is counted by its address"
) -> object:
    """What the project's own code returns, or None if it raises."""
    try:
        return function()
    except Exception as error:
        log_host_error(name, error, instead)
        return None


def is_async(function: object) -> bool:
    """Whether calling it would give a coroutine, where the project's code must give an answer."""
    return callable(function) and (
        iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)
    )


def native_request(request: HttpRequest) -> HttpRequest:
    """Django's own request, from DRF's wrapper."""
    return request.__dict__.get("_request", request)


def has_session(request: HttpRequest) -> bool:
    cookies = request.META.get("HTTP_COOKIE")
    return bool(cookies and settings.SESSION_COOKIE_NAME in cookies)


def looks_anonymous(request: HttpRequest) -> bool:
    """For the log, without touching request.user."""
    return not (has_session(request) or "HTTP_AUTHORIZATION" in request.META or request.__dict__.get("auth"))
