"""Finds the paths and URL names that match nothing, which are usually typing mistakes."""

import re
from collections.abc import Iterable, Iterator

from ..callers.routes import path_spellings, resolved
from ..core.patterns import glob
from ..core.policy import Policy
from ..policies.endpoints import routes


def unmatched_patterns(policies: Iterable[Policy]) -> Iterator[tuple[str, str]]:
    """Each with its policy's name."""
    known = routes()
    starts: set[tuple[str, bool]] = set()  # Each route's literal start, and whether more can follow.
    for route in known:
        literal, *rest = re.split(r"[<(\[\\.?*+]", route.pattern.removesuffix("$"), maxsplit=1)
        starts.update((spelling, bool(rest)) for spelling in path_spellings(literal))
    for policy in policies:
        wanted = dict.fromkeys([*policy.views, *dict(policy.costs)])
        names = [name for name in wanted if not any(glob(name)(route.name) for route in known)]
        paths = [path for path in policy.paths if not _may_match(path, starts)]
        yield from ((policy.name, pattern) for pattern in names + paths)


def _may_match(pattern: str, starts: set[tuple[str, bool]]) -> bool:
    prefix, star, _ = pattern.partition("*")
    if not star:
        return any(resolved(path) for path in path_spellings(pattern))
    matches = glob(pattern)
    return any(
        matches(start) or (open_ended and (prefix.startswith(start) or start.startswith(prefix)))
        for start, open_ended in starts
    )
