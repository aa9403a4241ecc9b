"""The client's address, behind any proxies that the settings trust."""

import re
from functools import lru_cache

from django.http import HttpRequest

from ..conf import config
from ..core.addresses import Networks, parse_address
from . import set_up

_PRIVATE = Networks.of(
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "::1", "fc00::/7"]
)
_MAX_HOPS = 32
_FORWARDED_FOR = re.compile(r'(?:^|;)\s*for="?([^";]*)', re.IGNORECASE)
_PROXY_IS_UNTRUSTED = (
    'Requests come through a proxy, but RATELIMIT["TRUSTED_PROXIES"] is unset, '
    "so all its clients share one address and one limit."
)
_HAS_NO_ADDRESS = (
    "A request came with no client address, so it shares a limit with all such requests. "
    'Check RATELIMIT["TRUSTED_PROXIES"], and that the proxy sends RATELIMIT["CLIENT_IP_HEADER"].'
)

_parsed_peer = lru_cache(maxsize=2048)(parse_address)


def client_address(request: HttpRequest) -> bytes | None:
    meta, trusted = request.META, config().TRUSTED_PROXIES
    peer = _parsed_peer(meta.get("REMOTE_ADDR") or "")
    if trusted and (isinstance(trusted, int) or _is_in(config().trusted_networks, peer)):
        if client := _forwarded_address(meta.get(config().client_ip_variable, "")):
            return client
        set_up.report(set_up.NO_ADDRESS, _HAS_NO_ADDRESS)
        return peer
    is_forwarded = "HTTP_X_FORWARDED_FOR" in meta or "HTTP_X_REAL_IP" in meta or "HTTP_FORWARDED" in meta
    if trusted is None and is_forwarded and _is_in(_PRIVATE, peer):
        set_up.report(set_up.UNTRUSTED_PROXY, _PROXY_IS_UNTRUSTED)
    elif peer is None:
        set_up.report(set_up.NO_ADDRESS, _HAS_NO_ADDRESS)
    return peer


def _forwarded_address(header: str) -> bytes | None:
    """Each proxy appends the address that it saw, so only the right-hand end can be believed."""
    settings, hops = config(), header.rsplit(",", _MAX_HOPS)
    if settings.client_ip_variable == "HTTP_FORWARDED":
        hops = [match[1] if (match := _FORWARDED_FOR.search(hop[-500:])) else "" for hop in hops]
    elif settings.client_ip_variable != "HTTP_X_FORWARDED_FOR":
        return parse_address(hops[-1])
    return _client_among(hops)


def logged_client(peer: str | None, forwarded: str) -> bytes | None:
    """For a line of an access log that has an X-Forwarded-For list, beside its peer or in its place."""
    trusted, hops = config().TRUSTED_PROXIES, forwarded.rsplit(",", _MAX_HOPS)
    if peer is None:
        if trusted and (client := _client_among(hops)):
            return client
        return parse_address(hops[-1])
    address = parse_address(peer)
    is_trusted = trusted and (isinstance(trusted, int) or _is_in(config().trusted_networks, address))
    if is_trusted and (client := _client_among(hops)):
        return client
    return address


def is_private(address: bytes | None) -> bool:
    return _is_in(_PRIVATE, address)


def _client_among(hops: list[str]) -> bytes | None:
    settings = config()
    if isinstance(count := settings.TRUSTED_PROXIES, int):
        return parse_address(hops[-count]) if len(hops) >= count else None
    client = None
    while hops and (earlier := parse_address(hops.pop())):
        client = earlier
        if not _is_in(settings.trusted_networks, client):
            break
    return client


def _is_in(networks: Networks[bool], address: bytes | None) -> bool:
    # A peer with no address came through a unix socket, so it is on this host.
    return address is None or any(networks.find(address))
