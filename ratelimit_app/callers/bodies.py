"""A field of a request's body, read so that the view can still read the body.

Django reads a form by its content type, DRF obeys the charset too, and Ninja reads JSON whatever the
headers say. A body is counted only if all of them would find the same value.
"""

import codecs
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BytesIO

from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import HttpRequest, QueryDict, RawPostDataException, UnreadablePostError
from django.http.multipartparser import MultiPartParser, MultiPartParserError

from .identity import native_request

MAX_LOGIN_BYTES = 100_000
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_UTF_8 = ("utf-8", "ascii")
_LATIN = ("iso8859-1", "iso8859-15", "cp1252")  # They agree with UTF-8 on ASCII text.
_NEVER_JSON = ("hex", "zlib", "bz2", "rot-13")  # Whoever obeys one of these fails on a JSON body.
_BAD_FORM = (BadRequest, MultiPartParserError, SuspiciousOperation, ValueError)


class AmbiguousBody(BadRequest):
    """The view might read another value than the one that would be counted."""


def body_size(request: HttpRequest) -> int:
    try:
        return int(request.META.get("CONTENT_LENGTH") or 0)
    except ValueError:
        return 0


def body_field(request: HttpRequest, name: str, is_login: bool) -> str | None:
    """`name` may lead into nested JSON, with dots. Raises AmbiguousBody."""
    native = native_request(request)
    if is_login and body_size(native) > MAX_LOGIN_BYTES:
        raise AmbiguousBody("The body is too large for a login.")
    charset = codecs.lookup(native.encoding or "utf-8").name
    try:
        readings = list(_readings(native, charset))
    except RawPostDataException:  # DRF or a form has read the stream, so what it found is what counts.
        readings, charset = [getattr(request, "data", native.POST)], "utf-8"
    except (SuspiciousOperation, MultiPartParserError, UnreadablePostError, RecursionError, LookupError):
        raise AmbiguousBody("The body cannot be read.") from None
    values = {value for fields in readings if (value := _value_in(fields, name)) is not None}
    if len(values) > 1 or (charset in _LATIN and not all(value.isascii() for value in values)):
        raise AmbiguousBody("The body can be read in more than one way.")
    return values.pop() if values else None


def _readings(request: HttpRequest, charset: str) -> Iterator[object]:
    kind = request.content_type or ""
    if charset not in (*_UTF_8, *_LATIN, *_NEVER_JSON) or "*" in kind:  # DRF matches a * to any parser.
        if body_size(request):
            raise AmbiguousBody("The content type or its charset is not supported.")
        charset = "utf-8"
    if kind == _MULTIPART and body_size(request) > (settings.DATA_UPLOAD_MAX_MEMORY_SIZE or MAX_LOGIN_BYTES):
        yield request.POST  # An upload, which Django streams to disk once, for us and for the view.
        return
    body = request.body  # Not POST, after which the view could no longer read the body.
    document = _json(body, charset)
    yield document
    if charset in _NEVER_JSON:
        if body and (document is None or kind == _MULTIPART):
            raise AmbiguousBody("The charset is not supported.")
        return
    with suppress(*_BAD_FORM):  # The view will meet the same fault, and answer it.
        if kind == _FORM:
            yield QueryDict(body, encoding=charset)
        elif kind == _MULTIPART:
            fields, _files = MultiPartParser(request.META, BytesIO(body), [], charset).parse()
            yield fields


def _json(body: bytes, charset: str) -> object:
    with suppress(ValueError):
        return json.loads(body)
    with suppress(ValueError):
        return json.loads(body.decode(charset)) if charset in _LATIN else None
    return None


def _value_in(fields: object, name: str) -> str | None:
    """A repeated field has its last value, as it has for every reader."""
    if isinstance(fields, Mapping) and name in fields:
        value = fields[name]
    else:
        value = fields
        for step in name.split("."):
            value = value.get(step) if isinstance(value, Mapping) else None
    return str(value) if isinstance(value, str | int | float) else None
