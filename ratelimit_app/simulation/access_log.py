"""Reading access logs in the Common and Combined formats."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path

from ..core.addresses import address_subject, parse_address

EXAMPLE = '203.0.113.7 - - [17/May/2026:10:05:03 +0000] "GET /path HTTP/1.1" 200 512'
MAX_LINE = 65_536
_QUOTED = r'(?:[^"\\]|\\.)*+'
_LINE = re.compile(
    r"(?:[\w.-]++:\d{1,5}\s++(?=[^\s-]))?"  # Apache's vhost_combined starts with the site.
    # The peer or a forwarded list, and the ident. The first is empty when gunicorn listens on a unix socket.
    r"(?:((?:[^\s,]++,\s*+){0,32}+\S++)\s++\S++\s++|-\s++)"
    r"([^\[]{1,200}?)\s\[([^\]]{26})\]\s++"
    rf'"([A-Za-z]++) ((?:[^\s"\\]|\\.)++){_QUOTED}"\s++([1-5]\d\d)\b'
    rf'(?:\s\S++\s"{_QUOTED}"\s"{_QUOTED}"\s"([^"]{{2,2000}})")?'  # nginx's main format ends with the list.
)
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
_GZIP_MAGIC = b"\x1f\x8b"
_HOST = re.compile(r"[A-Za-z][\w-]*(\.[\w-]+)*")
_SECRETS = re.compile(r"\?\S*")

# Unix seconds, address subject, the authenticated user or "", method, target, status.
Entry = tuple[int, str, str, str, str, int]
ClientOf = Callable[[str | None, str], bytes | None]  # From the peer, if logged, and a forwarded list.


class BadLog(ValueError):
    """A file that cannot be read as an access log."""


@dataclass
class LogReader:
    """Reads the entries of logs, and keeps count of the lines that it skips."""

    progress: Callable[[int], object]  # Told of bytes read.
    client_of: ClientOf
    skipped: int = 0
    examples: list[str] = field(default_factory=list)

    def read(self, path: Path) -> Iterator[Entry]:
        readable = False
        try:
            for number, line in enumerate(self._lines(path), 1):
                if entry := _parse(line, self.client_of):
                    readable = True
                    yield entry
                elif line:
                    self.skipped += 1
                    if len(self.examples) < 5:
                        self.examples.append(f"{path.name}:{number}: {_SECRETS.sub('?…', line[:200])!r}")
        except (OSError, EOFError, zlib.error) as error:
            raise BadLog(f"{path}: {error}") from None
        if not readable:
            raise BadLog(f"{path} has no line in the Common or Combined log format, such as: {EXAMPLE}")

    def _lines(self, path: Path) -> Iterator[str]:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            with io.TextIOWrapper(stream, "utf-8-sig", "replace") as text:
                reported = 0
                for count, line in enumerate(iter(partial(text.readline, MAX_LINE), "")):
                    rest = line
                    while len(rest) == MAX_LINE and not rest.endswith("\n"):
                        rest = text.readline(MAX_LINE)
                    if count % 10_000 == 0 and raw.seekable():
                        self.progress(raw.tell() - reported)
                        reported = raw.tell()
                    yield line.strip()


def _parse(line: str, client_of: ClientOf) -> Entry | None:
    match = _LINE.match(line)
    if not match:
        return None
    host, user, stamp, method, target, status, forwarded = match.groups()
    client = None
    if host and "," in host:
        client = client_of(None, host)
    elif forwarded:
        client = client_of(host or "", forwarded)
    subject = address_subject(client) if client else _subject(host)
    time = _seconds(stamp)
    if subject is None or time is None:
        return None
    if user.strip() in ("-", '""'):
        user = ""
    return time, subject, user, method.upper(), target, int(status)


@lru_cache(maxsize=65_536)
def _subject(host: str | None) -> str | None:
    if host in (None, "-", "unix:"):  # A unix socket.
        return address_subject(None)
    if host and (address := parse_address(host)):
        return address_subject(address)
    return f"ip:{host.lower()}" if host and _HOST.fullmatch(host) else None


@lru_cache(maxsize=4096)
def _seconds(stamp: str) -> int | None:
    """strptime is slow, and would read month names in the machine's locale."""
    # As in 17/May/2026:10:05:03 +0000.
    day, month, year, time, zone = stamp[:2], stamp[3:6], stamp[7:11], stamp[12:20], stamp[21:]
    try:
        moment = datetime.fromisoformat(f"{year}-{_MONTHS[month.lower()]:02}-{day}T{time}{zone}")
    except (KeyError, ValueError):
        return None
    return int(moment.timestamp()) if moment.tzinfo and 1970 < moment.year < 9000 else None
