"""The policy file: tiers and policies as TOML."""

import difflib
import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import tomli_w

from ..callers.keys import check_keys
from ..core.costs import REQUESTS, as_table
from ..core.errors import InvalidPolicy, require_number, shown
from ..core.limits import Limit
from ..core.policy import ANONYMOUS, Policy, require_name
from ..models.fields import MAX_TIER

T = TypeVar("T")

MAX_BYTES = 5_000_000
# tomllib takes quadratic time over a key with thousands of parts.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]{0,200}+"|'[^'\n]{0,200}+')[ \t]*+){32}""")

_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}
_TIER = {"default": bool, "rank": int, "groups": list}
_LIMIT = {
    "tier": str,
    "rate": str,
    "algorithm": str,
    "burst": int,
    "in_flight": int,
    "unit": str,
    "overage": int,
}
_ALSO = {"cost": dict, "overage": str}  # A second kind that these take.
_POLICY = dict.fromkeys(("paths", "views", "exclude", "methods", "key", "count", "limits"), list) | {
    "cost": int,
    "costs": dict,
    "mode": str,
    "on_store_failure": str,
    "penalty": str,
}


class BadPolicyFile(ValueError):
    """A policy file that cannot be used. Its message names the place and the cause."""


@dataclass(frozen=True)
class TierEntry:
    """A tier's settings, as a policy file gives them."""

    default: bool = False
    rank: int = 0
    groups: tuple[str, ...] = ()


@dataclass
class Document:
    """Tiers and policies by name: all that a policy file holds."""

    tiers: dict[str, TierEntry] = field(default_factory=dict)
    policies: dict[str, Policy] = field(default_factory=dict)


def read(file: BinaryIO) -> Document:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise BadPolicyFile("The file is over 5 MB.")
    try:
        return parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadPolicyFile(f"Line {line} is not UTF-8; save the file as UTF-8.") from None


def parse(text: str) -> Document:
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        data = tomllib.loads(text)
    except RecursionError:
        raise BadPolicyFile("The file is nested too deeply.") from None
    except ValueError as error:
        raise BadPolicyFile(f"The file is not valid TOML: {error}") from None
    data = _checked(data, {"tiers": dict, "policies": dict}, "")
    document = Document()
    for name, entry in data.get("tiers", {}).items():
        _add(document.tiers, "tiers", name, _tier(name.strip(), entry))
    for name, entry in data.get("policies", {}).items():
        _add(document.policies, "policies", name, _policy(name, entry))
    if len(defaults := [name for name, tier in document.tiers.items() if tier.default]) > 1:
        raise BadPolicyFile(f"tiers: only one can be the default, not {' and '.join(defaults)}.")
    return document


def check_tiers(document: Document, others: Collection[str] = ()) -> None:
    tiers = sorted({ANONYMOUS, *document.tiers, *others})
    for policy in document.policies.values():
        for number, limit in enumerate(policy.limits, 1):
            if limit.tier and limit.tier not in tiers:
                place = f"policies.{policy.name}.limits[{number}].tier"
                raise BadPolicyFile(
                    f"{place}: unknown tier {shown(limit.tier)}. Tiers: {', '.join(tiers[:50])}."
                )


def write(document: Document) -> str:
    tables = {}
    if document.tiers:
        tables["tiers"] = {name: _tier_table(tier) for name, tier in document.tiers.items()}
    if document.policies:
        tables["policies"] = {name: _policy_table(policy) for name, policy in document.policies.items()}
    return tomli_w.dumps(tables)


def _tier_table(tier: TierEntry) -> dict[str, object]:
    return {key: value for key, value in vars(tier).items() if value}


def _policy_table(policy: Policy) -> dict[str, object]:
    table: dict[str, object] = {key: value for key, value in policy.settings().items() if value or value == 0}
    if len(policy.key) == 1:
        table["key"] = policy.key[0]
    table["limits"] = [limit.fields() for limit in policy.limits]
    return table


def _add(table: dict[str, T], place: str, name: str, value: T) -> None:
    if name.strip() in table:
        raise BadPolicyFile(f"{place}: {shown(name.strip())} appears twice.")
    table[name.strip()] = value


def _tier(name: str, given: object) -> TierEntry:
    place = f"tiers.{name:.80}"
    entry = _checked(given, _TIER, place)
    if name == ANONYMOUS and entry:
        raise BadPolicyFile(f"{place}: this tier is built in and takes no settings.")
    groups = sorted({group.strip() for group in _texts(entry.get("groups", []), f"{place}.groups")})
    with _at(place):
        require_name(name, MAX_TIER)
        require_number("rank", entry.get("rank", 0), -(10**9), 10**9)
        for group in groups:
            require_name(group, 150)
    return TierEntry(entry.get("default", False), entry.get("rank", 0), tuple(groups))


def _policy(name: str, given: object) -> Policy:
    place = f"policies.{name:.80}"
    entry = _checked(given, _POLICY, place)
    limits = []
    for number, limit in enumerate(entry.pop("limits", []), 1):
        with _at(f"{place}.limits[{number}]"):
            limits.append(Limit.parse(**_checked(limit, _LIMIT, f"{place}.limits[{number}]")))
    for key, value in entry.items():
        if isinstance(value, list):
            _texts([item for item in value if key != "count" or type(item) is not int], f"{place}.{key}")
            if key in ("paths", "views") and value and not "".join(value).strip():
                raise BadPolicyFile(f"{place}.{key}: an entry is empty.")
    with _at(place):
        policy = Policy.parse(name, limits, **entry)
        check_keys(policy.key)
    units = {REQUESTS, *(limit.unit for limit in policy.limits)}
    for view, cost in policy.costs:
        if units.isdisjoint(as_table(cost)):
            raise BadPolicyFile(
                f"{place}.costs: no limit counts the units of {shown(view)}. Put a name with dots in quotes."
            )
    return policy


def _texts(items: list[object], place: str) -> list[str]:
    texts = []
    for item in items:
        if not isinstance(item, str):
            raise BadPolicyFile(f"{place}: {shown(item)} must be text in quotes.")
        texts.append(item)
    return texts


def _checked(entry: object, kinds: dict[str, type], place: str) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise BadPolicyFile(f"{place}: must be a table with keys from: {', '.join(kinds)}.")
    checked = {}
    for key, value in entry.items():
        here = f"{place}.{key:.80}".lstrip(".")
        if key not in kinds:
            near = difflib.get_close_matches(key[:80].lower(), kinds, n=1)
            guess = f" Did you mean {near[0]}?" if near else ""
            raise BadPolicyFile(f"{here}: unknown key.{guess} Keys here: {', '.join(kinds)}.")
        checked[key] = [value] if kinds[key] is list and isinstance(value, str) else value
        if type(checked[key]) not in (kinds[key], _ALSO.get(key)):
            raise BadPolicyFile(f"{here}: must be {_KINDS[kinds[key]]}, not {shown(value)}.")
    return checked


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidPolicy as error:
        raise BadPolicyFile(f"{place}.{error.field}: {error}") from None
