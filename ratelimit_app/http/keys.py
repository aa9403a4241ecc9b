"""Keys: functions from a request to its subject. One with no value falls back to the address."""

import codecs
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.http import QueryDict, RawPostDataException, UnreadablePostError
from django.http.multipartparser import MultiPartParserError

from ..conf import config
from ..policies.subjects import joined, keyed_digest, readable, value_subject
from ..runtime.complaints import complain_of_host_code
from .address import address_key
from .identity import caller, imported, native_request

Key = Callable[[Any], str]
USER_KEYS = ("user", "user_or_ip")
_BAD_BODY = (
    BadRequest,
    LookupError,
    MultiPartParserError,
    SuspiciousOperation,
    UnreadablePostError,
    ValueError,
)
_SLOW_CHARSETS = ("punycode", "idna")  # Decoding takes quadratic time.


def compile_key(parts: Sequence[str]) -> Key:
    keys = [_compile_part(part) for part in parts]
    if len(keys) == 1:
        return keys[0]
    return lambda request: joined([key(request) for key in keys])


def callable_key(function: Callable[[str, Any], object], group: str) -> Key:
    """A decorator's key. Its results may be guessable, such as an email address."""
    return partial(
        _host_key, f"The key of {group}", partial(function, group), lambda value: f"key:{keyed_digest(value)}"
    )


def is_host_key(part: str) -> bool:
    return part in config().KEYS


def user_key(request: Any) -> str:
    return caller(request) or address_key(request)


def _compile_part(part: str) -> Key:
    kind, _, name = part.partition(":")
    if name:
        read = {"header": _header, "get": _query, "post": _body}[kind]
        name = f"HTTP_{name.upper().replace('-', '_')}" if kind == "header" else name
        return partial(_sent_key, part, read, name)
    if part in USER_KEYS:
        return user_key
    if part == "global":
        return lambda request: "global"
    if part == "ip":
        return address_key
    return partial(
        _host_key,
        f"The key {part}",
        lambda request: imported(config().KEYS[part])(request),
        partial(readable, part),
    )


def _sent_key(key: str, read: Callable[[Any, str], object], name: str, request: Any) -> str:
    value = read(request, name)
    return (
        value_subject(key, str(value)) if value is not None and str(value).strip() else address_key(request)
    )


def _host_key(
    name: str, function: Callable[[Any], object], subject_for: Callable[[str], str], request: Any
) -> str:
    try:
        value = function(request)
        if value is not None and value != "":
            return subject_for(str(value))
    except Exception as error:
        complain_of_host_code(name, error, "the request is counted by its address")
    return address_key(request)


def _header(request: Any, name: str) -> object:
    return request.META.get(name)


def _query(request: Any, name: str) -> object:
    with suppress(SuspiciousOperation, LookupError, UnicodeError):  # The charset may name no text encoding.
        return request.GET.get(name)
    return None


def _body(request: Any, name: str) -> object:
    native = native_request(request)
    try:
        readings = list(_readings(native))
    except RawPostDataException:  # DRF or a form has read the stream already.
        readings = [getattr(request, "data", native.POST)]
    except _BAD_BODY:
        return None  # The view will meet the same fault and answer it.
    values = [fields[name] for fields in readings if isinstance(fields, dict) and name in fields]
    return values[0] if len(values) == 1 and isinstance(values[0], str | int | float) else None


def _readings(request: Any) -> Iterator[object]:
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
    elif request.content_type.endswith("/x-www-form-urlencoded"):
        yield QueryDict(body, encoding=request.encoding)
