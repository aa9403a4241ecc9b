"""What an edit would do that its author may not expect. Each is a sentence, to be read before saving."""

from collections.abc import Iterator

from django.db.models import Q
from django.utils.translation import gettext as _

from .. import models
from ..callers.keys import DEFAULT_KEY
from ..conf import config
from ..core.counters import Counter
from ..core.policy import Policy
from ..policies import declared
from ..policies.descriptions import in_words
from ..policies.discovery import all_declarations, scopes_in_code
from ..policies.document import TierEntry
from ..policies.request_rules import RequestRule
from ..policies.rows import rows
from ..policies.writes import record_after_rename

BY_ADDRESS = "-by-address"


def of_policy(old: Policy | None, new: Policy | None) -> list[str]:
    """None is no saved policy: it is being added, or deleted."""
    all_declarations()
    warnings: list[str] = []
    if old and new:
        warnings += _restarts(old, new)
    if new and (not old or old.name != new.name):
        warnings += _taking_over(new, is_added=old is None)
    if old:
        is_switched_off = new is not None and new.mode == "off" and old.mode != "off"
        if new is None or new.name != old.name or is_switched_off:
            warnings += _leaving_code(old, is_switched_off)
        if new is None or (old.mode == "enforce" and new.mode != "enforce"):
            warnings += _leaving_twin(old)
    return warnings


def _restarts(old: Policy, new: Policy) -> Iterator[str]:
    if old.mode == "off":
        return
    if old.name != new.name and record_after_rename(old.record, new.name) not in ("", old.record):
        yield _("Its usage so far stays with the limit in code, so under the new name it starts from zero.")
    if _key_in_force(old) != _key_in_force(new):
        yield _("It will count by another key, so everyone's usage starts from zero.")
        return
    before, after = RequestRule(old), RequestRule(new)
    started: dict[str, None] = {}
    for tier in ("", *sorted(before.tiers | after.tiers)):
        had, has = _rates(before.counters(tier)), _rates(after.counters(tier))
        if had.keys() - has.keys():
            started |= {description: None for kind, description in has.items() if kind not in had}
    for description in started:
        template = _("Usage starts from zero under “%s”, because its period, unit or algorithm is new.")
        yield template % description


def _key_in_force(policy: Policy) -> tuple[str, ...]:
    """With none of its own, a policy that replaces a decorator counts by the decorator's key."""
    in_code = None if policy.paths or policy.views else declared.starting_point(policy.name)
    return policy.key or (in_code.key if in_code else DEFAULT_KEY)


def _rates(counters: tuple[Counter, ...]) -> dict[tuple[str, str], str]:
    """Each rate in words, by all that its usage is kept under."""
    return {
        (counter.algorithm.name, f"{counter.period.code} {counter.unit}"): in_words(counter.limit)
        for counter in counters
        if counter.limit and counter.limit.rate and counter.amount
    }


def _taking_over(new: Policy, is_added: bool) -> Iterator[str]:
    """Of a policy that takes the name of limits in code."""
    if not is_added and declared.is_declared(new.name):
        template = _("Code declares “%s”. This policy will replace those limits, and any trial of them.")
        yield template % new.name
    apart = [
        declaration.name_apart
        for declaration in declared.declarations()
        if declaration.name == new.name and declaration.name_apart != new.name
    ]
    if apart:
        template = _("Views in this group have different rates, and this replaces them all: %s.")
        yield template % ", ".join(sorted(set(apart)))
    elif (default := declared.declared_policies().get(new.name)) and is_added:
        yield from _restarts(default, new)
        if default.count and not new.count:
            template = _("The decorator charges only for %s. To keep that, type it under “Charge only for”.")
            yield template % ", ".join(default.count)
        if default.penalty and not new.penalty:
            template = _("The decorator has a penalty of %s. To keep that, type it under “Penalty”.")
            yield template % default.penalty


def _leaving_code(old: Policy, is_switched_off: bool) -> Iterator[str]:
    named = [declaration for declaration in declared.declarations() if old.name in declaration.names]
    has_no_default = any(declaration.needs_saved_policy for declaration in named)
    if old.name in scopes_in_code() or has_no_default or (named and is_switched_off):
        yield _("Code names “%s”, and the views that do will be unlimited.") % old.name
    elif named:
        yield _("Code names “%s”, and those views will go back to the limits in their decorators.") % old.name
    elif not old.paths and not old.views and is_switched_off:
        yield _("“%s” applies only where code names it. Those calls will be unlimited.") % old.name
    elif not old.paths and not old.views:
        template = _("“%s” applies only where code names it. Calls such as api.hit will fail on that name.")
        yield template % old.name


def _leaving_twin(old: Policy) -> Iterator[str]:
    names = [old.name + BY_ADDRESS, old.record + BY_ADDRESS]  # Either may have been renamed.
    for twin in rows(models.Policy).filter(Q(name__in=names) | Q(recorded_as__in=names), mode="enforce"):
        yield _("The policy “%s” will go on refusing the same requests.") % twin.name


def of_tier(key: int | None, name: str | None, entry: TierEntry | None) -> list[str]:
    """With no name, it is being deleted."""
    old = rows(models.Tier).filter(id=key).first()
    if old is None:
        return []
    warnings = []
    if old.is_default and not (entry and entry.default):
        warnings.append(
            _("With no default tier, signed-in users who have no other get the limits for everyone else.")
        )
    code_may_give_old_name = old.name != name and (config().KEYS or config().TIER_RESOLVER)
    if code_may_give_old_name and (count := rows(models.KnownAccount).filter(tier=old.name).count()):
        template = _("Your code gives “%(name)s” to %(count)s subjects, who lose it until that is changed.")
        warnings.append(template % {"name": old.name, "count": f"{count:,}"})
    return warnings
