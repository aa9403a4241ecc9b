"""A field of a request's body, read so that the view can still read the body."""

import codecs
import json
from collections.abc import Iterator
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import HttpRequest, QueryDict, RawPostDataException, UnreadablePostError
from django.http.multipartparser import MultiPartParserError

from .identity import native_request

_BAD_BODY = (
    BadRequest,
    LookupError,
    MultiPartParserError,
    SuspiciousOperation,
    UnreadablePostError,
    ValueError,
)
_SLOW_CHARSETS = ("punycode", "idna")  # Decoding takes quadratic time.


def body_field(request: HttpRequest, name: str) -> object:
    native = native_request(request)
    try:
        readings = list(_readings(native))
    except RawPostDataException:  # DRF or a form has read the stream already.
        readings = [getattr(request, "data", native.POST)]
    except _BAD_BODY:
        return None  # The view will meet the same fault and answer it.
    values = [fields[name] for fields in readings if isinstance(fields, dict) and name in fields]
    return values[0] if len(values) == 1 and isinstance(values[0], str | int | float) else None


def _readings(request: HttpRequest) -> Iterator[object]:
    """Ninja reads JSON whatever the content type, so one body can have two readings."""
    if request.encoding and codecs.lookup(request.encoding).name in _SLOW_CHARSETS:
        return
    if request.content_type == "multipart/form-data":
        most = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        if int(request.META.get("CONTENT_LENGTH") or 0) > (most or 0):
            yield request.POST
            return
    body = request.body  # Before POST, or the view could no longer read it.
    with suppress(ValueError, RecursionError):
        yield json.loads(body.decode(request.encoding) if request.encoding else body)
    if request.content_type == "multipart/form-data":
        yield request.POST
    elif (request.content_type or "").endswith("/x-www-form-urlencoded"):
        yield QueryDict(body, encoding=request.encoding)
