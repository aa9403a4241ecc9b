"""A drf-spectacular post-processing hook that documents what our limits add to each operation."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from ..callers.url_table import Route, View, routes
from ..conf import config
from ..http.headers import header_names
from ..policies.discovery import decorations_of
from ..policies.endpoints import endpoint_for
from ..runtime.limiter import limiter

Json = dict[str, Any]

_PARAMETER = re.compile(r"\{[^{}]*\}")
_HEADERS = {
    "Retry-After": ("integer", "Seconds until a retry will pass. Absent if it never can."),
    "X-RateLimit-Limit": ("integer", "The amount of the tightest limit."),
    "X-RateLimit-Remaining": ("integer", "What remains of it."),
    "X-RateLimit-Reset": ("integer", "When more becomes available, in Unix seconds."),
    "RateLimit": ("string", "What remains of the tightest limit of each unit, as a structured field."),
    "RateLimit-Policy": ("string", "Every limit that applies, as a structured field."),
}
_TEXT, _TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
_PROBLEM = {
    "type": "object",
    "properties": {"type": _TEXT, "title": _TEXT, "status": {"type": "integer"}, "detail": _TEXT}
    | dict.fromkeys(("violated-policies", "violated-limits", "exhausted-units"), _TEXTS),
    "required": ["detail"],
}


class _SchemaGenerator(Protocol):
    """What is used of drf-spectacular's. An endpoint is a path, its regex, a method and a view."""

    endpoints: Iterable[tuple[str, str, str, View]]


def add_rate_limits(result: Json, generator: _SchemaGenerator, **kwargs: object) -> Json:
    """For SPECTACULAR_SETTINGS["POSTPROCESSING_HOOKS"]."""
    names = {route.view: route.name for route in routes()}
    if not config().ENABLED:
        return result
    for path, _regex, method, view in generator.endpoints:
        if _is_limited(path, method.upper(), view, names.get(view, "")):
            for operation in _operations(result, path, method.lower()):
                _document(operation)
                result.setdefault("components", {}).setdefault("schemas", {})["RateLimitProblem"] = _PROBLEM
    return result


def _is_limited(path: str, method: str, view: View, name: str) -> bool:
    snapshot, sample = limiter().catalog().snapshot, _PARAMETER.sub("1", path)
    if not snapshot.policy_ids and (endpoint := endpoint_for(view, method)) and endpoint.throttled:
        return True  # There may be no database to say which policies there are.
    rules = snapshot.router.for_route(method, sample, Route(name, name, view, (), ())).rules()
    for decoration, group in decorations_of(view, method):
        if rule := decoration.rule(group, snapshot.rules):
            if rule.covers(method, [sample]):
                rules.append(rule)
        elif decoration.covers_method(method):  # Its rate comes from a function, or from the database.
            return True
    return any(not rule.is_shadow for rule in rules)


def _operations(result: Json, path: str, method: str) -> Iterator[Json]:
    """The schema renames parameters, and may trim or add a prefix."""
    paths = result.get("paths", {})
    documented = {_PARAMETER.sub("{}", template): item for template, item in paths.items()}
    wanted = _PARAMETER.sub("{}", path)
    near = [candidate for candidate in documented if wanted.endswith(candidate) or candidate.endswith(wanted)]
    closest = min(near, key=lambda candidate: abs(len(candidate) - len(wanted)), default=None)
    if closest and method in documented[closest]:
        yield documented[closest][method]


def _document(operation: Json) -> None:
    responses = operation.setdefault("responses", {})
    kinds = ("application/problem+json", "application/json")
    content = {kind: {"schema": {"$ref": "#/components/schemas/RateLimitProblem"}} for kind in kinds}
    responses.setdefault("429", {"description": "Too many requests.", "content": content})
    for status, response in responses.items():
        if "$ref" not in response and (str(status).startswith("2") or status == "429"):
            response["headers"] = _headers(is_refusal=status == "429") | response.get("headers", {})


def _headers(is_refusal: bool) -> Json:
    """Anew each time, or YAML would write references."""
    headers = {}
    for name in header_names():
        if is_refusal or name != "Retry-After":
            kind, description = _HEADERS[name]
            headers[name] = {"schema": {"type": kind}, "description": description}
    return headers
