"""The client's address, behind any proxies that the settings trust."""

from functools import lru_cache

from django.http import HttpRequest

from ..conf import config
from ..core.addresses import Networks, address_subject, parse_address
from .set_up import UNTRUSTED_PROXY, report_mistake

_PRIVATE = Networks.of(
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "::1", "fc00::/7"]
)
_MAX_HOPS = 32
_PROXY_IS_UNTRUSTED = (
    'Requests come through a proxy, but RATELIMIT["TRUSTED_PROXIES"] is unset, '
    "so all its clients share one address and one limit."
)

_parsed_peer = lru_cache(maxsize=2048)(parse_address)
_subject_of = lru_cache(maxsize=2048)(address_subject)


def address_key(request: HttpRequest) -> str:
    return _subject_of(client_address(request))


def client_address(request: HttpRequest) -> bytes | None:
    meta, trusted = request.META, config().TRUSTED_PROXIES
    peer = _parsed_peer(meta.get("REMOTE_ADDR") or "")
    if trusted:
        # Each proxy appends the address that it saw, so only the right-hand end can be believed.
        hops = meta.get("HTTP_X_FORWARDED_FOR", "").rsplit(",", _MAX_HOPS)
        if isinstance(trusted, int):
            return (len(hops) >= trusted and parse_address(hops[-trusted])) or peer
        while hops and _is_in(config().trusted_networks, peer) and (earlier := parse_address(hops.pop())):
            peer = earlier
    elif trusted is None:
        is_forwarded = "HTTP_X_FORWARDED_FOR" in meta or "HTTP_X_REAL_IP" in meta or "HTTP_FORWARDED" in meta
        if is_forwarded and _is_in(_PRIVATE, peer):
            report_mistake(UNTRUSTED_PROXY, _PROXY_IS_UNTRUSTED)
    return peer


def _is_in(networks: Networks[bool], address: bytes | None) -> bool:
    # A peer with no address came through a unix socket, so it is on this host.
    return address is None or any(networks.find(address))
