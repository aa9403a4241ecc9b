"""Erasing a subject everywhere: counters, settings, usage and the admin's own record."""

from dataclasses import replace

from django.apps import apps
from django.db import transaction
from django.db.models import Q

from .. import models
from ..callers.keys import can_count
from ..callers.subjects import NETWORK, network_subject
from ..callers.users import names_of
from ..core.counters import RESET, Call, Charge, Counter
from ..core.rules import Rule
from ..policies.discovery import all_rules
from ..policies.rows import policy_database, rows
from ..runtime.limiter import flush_log, limiter
from ..stores.base import StoreError
from ..usage import erasure
from ..usage.alerts import THRESHOLDS
from .resets import counters_of

_SETTINGS = (models.TierAssignment, models.Override, models.AccessRule, models.Grant, models.KnownAccount)
_PAGE = 200


def forget(subject: str) -> int:
    """Returns how many rows of usage named it. Raises StoreError if its counters could not be cleared."""
    flush_log()
    limiter().recorder.wait_for_other_processes()
    names = {subject, names_of([subject]).get(subject, subject)}
    _clear_counters({subject})  # First, so that nothing is half done while the store is down.
    subjects, count = erasure.erase(subject)
    _clear_counters(subjects - {subject})
    entry = network_subject(subject) or subject
    with transaction.atomic(policy_database()):
        for model in _SETTINGS:
            for row in rows(model).filter(Q(subject__in=[subject, entry]) | erasure.holding(subject)):
                if row.subject == entry or erasure.holds(row.subject, subject):
                    row.delete()
        _clear_admin_log(subjects, {*names, entry, entry.removeprefix(NETWORK)})
        limiter().source.announce(subjects)
    return count


def _clear_counters(subjects: set[str]) -> None:
    calls = []
    for subject in subjects:
        for rule in all_rules(limiter().catalog().snapshot).values():
            if "|" not in subject or can_count(rule.policy.key, subject) or not rule.policy.key:
                counters = _every_counter(rule, subject)
                calls += [Call(RESET, [Charge(counter, subject, 0, 0)]) for counter in counters]
    for start in range(0, len(calls), _PAGE):
        if any(reading.store_failed for (reading,) in limiter().store.run_many(calls[start : start + _PAGE])):
            raise StoreError("The store is down, so its counters were not cleared. Try again.")


def _every_counter(rule: Rule, subject: str) -> list[Counter]:
    """With those that earlier releases used, and those that mark that a signal was sent."""
    counters = counters_of(rule, subject)
    counters += [counter.predecessor for counter in counters if counter.predecessor]
    marks = []
    for counter in counters:
        for threshold in THRESHOLDS.values():
            marks.append(replace(counter, name=f"{counter.name}:{threshold.ending}"))
    return counters + marks


def _clear_admin_log(subjects: set[str], names: set[str]) -> None:
    """Django's “Recent actions” would go on showing the name, even for rows that were deleted long ago."""
    if not apps.is_installed("django.contrib.admin"):
        return
    entries = apps.get_model("admin", "LogEntry").objects.filter(content_type__app_label="ratelimit_app")
    for name in names:
        is_assignment_or_override = Q(object_repr__startswith=f"{name} →")
        is_entry = Q(object_repr__in=[f"allow {name}", f"deny {name}"])
        entries.filter(is_assignment_or_override | is_entry).delete()
    for subject in subjects:
        entries.filter(content_type__model="subject", object_id=subject).delete()
