"""Limits that run in shadow beside a policy's own, whether it is saved or declared in code."""

import secrets
from collections.abc import Sequence
from contextlib import suppress

from .. import models
from ..core import clock
from ..core.errors import InvalidPolicy
from ..core.limits import Limit
from ..core.policy import Policy, Trial
from .rows import rows
from .states import TierNames, limit_of, limit_rows, tier_names


def start_trial(name: str, limits: Sequence[Limit], real: Sequence[Limit], who: str) -> None:
    """It replaces the policy's earlier trial, and its figures start from nothing."""
    wanted, trials = limit_rows(limits, tier_names()), rows(models.Trial).filter(policy=name)
    replaces = limit_rows(real, tier_names())
    if any(trial.limits == wanted and trial.replaces == replaces for trial in trials):
        return  # A second click.
    trials.delete()
    rows(models.Trial).create(
        policy=name,
        code=secrets.token_hex(3),
        limits=wanted,
        replaces=replaces,
        time=clock.now() // clock.SECOND,
        who=who[:200],
    )


def load_trials(tiers: TierNames, **filters: object) -> dict[str, Trial]:
    """By the policy's name."""
    trials = {}
    for trial in rows(models.Trial).filter(**filters):
        with suppress(InvalidPolicy):
            limits = [limit_of(row, tiers) for row in trial.limits if not row["tier"] or row["tier"] in tiers]
            trials[trial.policy] = Trial(trial.code, Policy(name="checked", limits=tuple(limits)).limits)
    return trials
