"""What each policy made of a use, as the log stores it."""

from .values import Value

REFUSED = 1
DELAYED = 2
ALLOWED = 3
SHADOWED = 4  # A shadow policy would have refused.
STOPPED = 5  # Another policy refused.
DENIED = 6  # A deny entry refused. This verdict names no policy.


class Verdict(Value, frozen=True):
    """One policy's part in a use, for one subject."""

    outcome: int
    cost: int  # What was paid in the end.
    asked: int
    policy: str  # The name that it is recorded under.
    subject: str
    tier: str
    store_failed: bool
    units: tuple[tuple[str, int, int], ...] = ()  # Each unit but requests, with its own cost and asked.

    def merged_with(self, other: "Verdict") -> "Verdict":
        """For a policy that two stages met: the more telling outcome, and the higher of each cost."""
        highest = {amounts[0]: amounts for amounts in sorted(self.units + other.units)}
        return self.replace(
            outcome=min(self.outcome, other.outcome),
            cost=max(self.cost, other.cost),
            asked=max(self.asked, other.asked),
            units=tuple(highest.values()),
        )
