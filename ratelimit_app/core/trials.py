"""What a trial's counters need, beyond being charged beside the real ones, to say what adopting would do."""

from collections.abc import Sequence

from .charges import charges_for, once_each
from .counters import Charge, Reading
from .decision import Decision
from .rules import Claim, without_slots


def second_opinion(refusal: Decision, claims: Sequence[Claim], earlier: Sequence[Reading]) -> list[Charge]:
    """A use that only the limits under trial refused might pass their trials, so it is put to those alone."""
    trials = [claim for claim in claims if claim.rule.trial_of]
    under_trial = {claim.rule.trial_of for claim in trials}
    if not trials or refusal.unavailable or not under_trial.issuperset(refusal.violated):
        return []
    charges = []
    for claim in trials:
        charges += charges_for(without_slots(claim.counters), claim.subject, claim.cost)
    return once_each(charges, earlier)


def openings(tried: Sequence[Reading], real: Sequence[Reading]) -> list[tuple[Reading, int]]:
    """A trial's window that has just begun starts from what the real one holds, as it would if adopted."""
    found = []
    for reading in tried:
        counter, subject = reading.charge.counter, reading.charge.subject
        is_new = reading.taken and not reading.used and reading.details[1] == reading.now
        if counter.stands_for and counter.algorithm.follows_calendar and is_new:
            for other in real:
                stands_for_it = other.charge.counter.name == counter.stands_for
                if other.used and stands_for_it and other.charge.subject == subject:
                    found.append((reading, other.used))
                    break
    return found
