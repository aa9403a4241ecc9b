"""IP addresses as 16 bytes, with IPv4 mapped into IPv6, and tables of networks."""

import ipaddress
from collections.abc import Iterable, Iterator
from socket import AF_INET, AF_INET6, inet_ntoa, inet_ntop, inet_pton
from typing import Generic, TypeVar

T = TypeVar("T")
_IPV4 = bytes(10) + b"\xff\xff"


def parse_address(text: str) -> bytes | None:
    """Read an address as proxies write it: perhaps in brackets, perhaps with a port."""
    text = text.strip()
    try:
        if text.startswith("["):
            text = text[1:].partition("]")[0]
        if text.count(":") < 2:
            return _IPV4 + inet_pton(AF_INET, text.partition(":")[0])
        return inet_pton(AF_INET6, text.partition("%")[0])
    except (OSError, ValueError):
        return None


def address_subject(address: bytes | None) -> str:
    if address is None:
        return "ip:unknown"
    if address.startswith(_IPV4):
        return f"ip:{inet_ntoa(address[12:])}"
    # One IPv6 customer holds a whole /64.
    return f"ip:{inet_ntop(AF_INET6, address[:8] + bytes(8))}/64"


def wider_network(address: bytes) -> str:
    if address.startswith(_IPV4):
        return f"{inet_ntoa(address[12:15] + bytes(1))}/24"
    return f"{inet_ntop(AF_INET6, address[:6] + bytes(10))}/48"


def parse_network(text: str) -> tuple[int, int]:
    """The number of host bits, and the value of the other bits. Raises ValueError."""
    network = ipaddress.ip_network(text.strip(), strict=False)
    host_bits = network.max_prefixlen - network.prefixlen
    return host_bits, int.from_bytes((_IPV4 + network.network_address.packed)[-16:]) >> host_bits


class Networks(Generic[T]):
    """A look-up costs one probe for each prefix length in use, however many networks there are."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, int], T] = {}
        self.sizes: list[int] = []

    @staticmethod
    def of(texts: Iterable[str]) -> "Networks[bool]":
        networks: Networks[bool] = Networks()
        for text in texts:
            networks.add(text, True)
        return networks

    def add(self, text: str, value: T) -> None:
        network = parse_network(text)
        self._values[network] = value
        if network[0] not in self.sizes:
            self.sizes = sorted([*self.sizes, network[0]])

    def discard(self, text: str) -> None:
        self._values.pop(parse_network(text), None)

    def find(self, address: bytes) -> Iterator[T]:
        """The values of the networks that hold the address, narrowest first."""
        number = int.from_bytes(address)
        for size in self.sizes:
            if (value := self._values.get((size, number >> size))) is not None:
                yield value
