"""The client's address, behind any proxies that the settings trust."""

from functools import lru_cache

from django.http import HttpRequest

from ..conf import config
from ..core.addresses import Networks, address_subject, parse_address
from ..runtime.complaints import logger
from ..runtime.process import per_process
from ..usage import notices
from ..usage.recorder import recorder

_PRIVATE = (
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "::1",
    "fc00::/7",
)
_MAX_HOPS = 32


class _Proxies:
    def __init__(self) -> None:
        self.setting = config().TRUSTED_PROXIES
        self.should_warn = self.setting is None
        self._networks: Networks[bool] = Networks()
        for network in () if isinstance(self.setting, int) else self.setting or _PRIVATE:
            self._networks.add(network, True)

    def __contains__(self, address: bytes | None) -> bool:
        # A peer with no address came through a unix socket, so it is on this host.
        return address is None or any(self._networks.find(address))


_proxies = per_process(_Proxies)
_parsed_peer = lru_cache(maxsize=2048)(parse_address)
_subject_of = lru_cache(maxsize=2048)(address_subject)


def client_address(request: HttpRequest) -> bytes | None:
    meta, proxies = request.META, _proxies()
    peer = _parsed_peer(meta.get("REMOTE_ADDR") or "")
    if proxies.setting:
        # Each proxy appends the address that it saw, so only the right-hand end can be believed.
        hops = meta.get("HTTP_X_FORWARDED_FOR", "").rsplit(",", _MAX_HOPS)
        if isinstance(proxies.setting, int):
            return (len(hops) >= proxies.setting and parse_address(hops[-proxies.setting])) or peer
        while hops and peer in proxies and (earlier := parse_address(hops.pop())):
            peer = earlier
    elif (
        proxies.should_warn
        and ("HTTP_X_FORWARDED_FOR" in meta or "HTTP_X_REAL_IP" in meta or "HTTP_FORWARDED" in meta)
        and peer in proxies
    ):
        proxies.should_warn = False
        recorder().notice(notices.UNTRUSTED_PROXY)
        logger.warning(
            'Requests come through a proxy, but RATELIMIT["TRUSTED_PROXIES"] is unset, '
            "so all its clients share one address and one limit."
        )
    return peer


def address_key(request: HttpRequest) -> str:
    return _subject_of(client_address(request))
