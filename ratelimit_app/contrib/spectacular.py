"""A drf-spectacular post-processing hook that documents what our limits add to each operation."""

import re
from collections.abc import Iterator
from typing import Any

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


def add_rate_limits(result: Json, generator: Any, **kwargs: object) -> Json:
    """For SPECTACULAR_SETTINGS["POSTPROCESSING_HOOKS"]."""
    names = {route.view: route.name for route in routes()}
    for path, _regex, method, view in generator.endpoints if config().ENABLED else ():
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
            rules += [rule] if rule.covers(method, [sample]) else []
        elif decoration.covers_method(method):  # Its rate comes from a function, or from the database.
            return True
    return any(not rule.is_shadow for rule in rules)


def _operations(result: Json, path: str, method: str) -> Iterator[Json]:
    """The schema renames parameters, and may trim or add a prefix."""
    documented = {_PARAMETER.sub("{}", one): item for one, item in result.get("paths", {}).items()}
    wanted = _PARAMETER.sub("{}", path)
    near = [one for one in documented if wanted.endswith(one) or one.endswith(wanted)]
    closest = min(near, key=lambda one: abs(len(one) - len(wanted)), default=None)
    if closest and method in documented[closest]:
        yield documented[closest][method]


def _document(operation: Json) -> None:
    def headers() -> Json:  # Anew each time, or YAML would write references.
        return {
            name: {"schema": {"type": _HEADERS[name][0]}, "description": _HEADERS[name][1]}
            for name in header_names()
        }

    responses = operation.setdefault("responses", {})
    kinds = ("application/problem+json", "application/json")
    content = {kind: {"schema": {"$ref": "#/components/schemas/RateLimitProblem"}} for kind in kinds}
    responses.setdefault("429", {"description": "Too many requests.", "content": content})
    for status, response in responses.items():
        if "$ref" not in response and (str(status).startswith("2") or status == "429"):
            ours = {name: one for name, one in headers().items() if status == "429" or name != "Retry-After"}
            response["headers"] = ours | response.get("headers", {})
