"""The RATELIMIT setting, checked and with its defaults."""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import cache, cached_property

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from .core.addresses import Networks, parse_network

# A KEYS entry with one of these names would make subjects that mean something else.
_RESERVED_KEYS = ("ip", "user", "user_or_ip", "global", "header", "get", "post", "net")
HEADER_STYLES = ("x-ratelimit", "draft-10", "draft-12")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The entries of RATELIMIT. docs/reference/settings.md says what each means."""

    ENABLED: bool = True
    CACHE: str = "default"
    STORE_URL: str | None = None
    STORE_TIMEOUT: float = 0.25
    TRUSTED_PROXIES: list[str] | int | None = None  # None, unlike [], means that nobody has thought about it.
    CLIENT_IP_HEADER: str = "X-Forwarded-For"
    TIER_RESOLVER: str | None = None
    KEYS: dict[str, str] = field(default_factory=dict)
    HEADERS: tuple[str, ...] = HEADER_STYLES
    REFUSAL_VIEW: str | None = None
    LOG: str = "all"
    LOG_DATABASE: str | None = None
    LOG_RETENTION_DAYS: int = 30
    REPORT_RETENTION_DAYS: int = 730
    ADDRESS_RETENTION_DAYS: int | None = None
    MAX_WAITING: int = 4
    METRICS_TOKEN: str | None = field(default=None, repr=False)

    @cached_property
    def client_ip_variable(self) -> str:
        """Its name in request.META, by which it may be given too."""
        return "HTTP_" + self.CLIENT_IP_HEADER.strip().upper().replace("-", "_").removeprefix("HTTP_")

    @cached_property
    def trusted_networks(self) -> Networks[bool]:
        if isinstance(self.TRUSTED_PROXIES, int):  # A number of hops names no network.
            return Networks.of(())
        return Networks.of(self.TRUSTED_PROXIES or ())


NAMES = [entry.name for entry in fields(Config)]


def _text_or_none(value: object) -> bool:
    return value is None or isinstance(value, str)


def _count(value: object) -> bool:
    return type(value) is int and value >= 0


def _seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value > 0


def _proxies(value: object) -> bool:
    if value is None:
        return True
    try:
        return _count(value) or (isinstance(value, list | tuple) and all(map(parse_network, value)))
    except (ValueError, AttributeError):
        return False


def _keys(value: object) -> bool:
    return isinstance(value, dict) and all(
        isinstance(path, str) and str(name).isidentifier() and name.islower() and name not in _RESERVED_KEYS
        for name, path in value.items()
    )


def _header_name(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[\w-]+", value.strip(), re.ASCII))


def _header_styles(value: object) -> bool:
    return isinstance(value, list | tuple) and all(style in HEADER_STYLES for style in value)


# For each entry: whether a value is valid, and what it must be if it is not.
_FORMS: dict[str, tuple[Callable[[object], bool], str]] = {
    "ENABLED": (lambda value: isinstance(value, bool), "True or False"),
    "CACHE": (lambda value: value in ["default", *settings.CACHES], "an alias in CACHES"),
    "STORE_URL": (_text_or_none, "a URL"),
    "STORE_TIMEOUT": (_seconds, "a number of seconds above 0"),
    "TRUSTED_PROXIES": (_proxies, 'a list of networks, such as ["10.0.0.0/8"], or a number of hops'),
    "CLIENT_IP_HEADER": (_header_name, 'the name of one header, such as "X-Real-IP"'),
    "TIER_RESOLVER": (_text_or_none, "a dotted path"),
    "KEYS": (_keys, "a dict of lower-case names, other than the built-in keys, to dotted paths"),
    "HEADERS": (_header_styles, f"a list drawn from {list(HEADER_STYLES)}"),
    "REFUSAL_VIEW": (_text_or_none, "a dotted path"),
    "LOG": (lambda value: value in ("all", "refused", "off"), '"all", "refused" or "off"'),
    "LOG_DATABASE": (lambda value: value in [None, *settings.DATABASES], "an alias in DATABASES"),
    "LOG_RETENTION_DAYS": (_count, "a whole number of days"),
    "REPORT_RETENTION_DAYS": (_count, "a whole number of days"),
    "ADDRESS_RETENTION_DAYS": (lambda value: value is None or _count(value), "a whole number of days"),
    "MAX_WAITING": (_count, "a whole number"),
    "METRICS_TOKEN": (_text_or_none, "a string"),
}


def unknown_entries() -> Iterator[str]:
    given = getattr(settings, "RATELIMIT", {})
    if not isinstance(given, dict):
        return  # config() reports it.
    for name in given:
        if name not in NAMES:
            message = f"RATELIMIT has no entry {name!r}."
            if guesses := difflib.get_close_matches(str(name).upper(), NAMES, n=1):
                message += f" Did you mean {guesses[0]!r}?"
            yield message


@cache
def config() -> Config:
    given = getattr(settings, "RATELIMIT", {})
    if not isinstance(given, dict):
        raise ImproperlyConfigured("RATELIMIT must be a dict.")
    entries = {name: value for name, value in given.items() if name in NAMES}
    for name, value in entries.items():
        is_valid, form = _FORMS[name]
        if not is_valid(value):
            raise ImproperlyConfigured(f'RATELIMIT["{name}"] must be {form}.')
    return Config(**entries)
