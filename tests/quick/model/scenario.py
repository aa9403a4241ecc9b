"""Policies and traffic drawn from a seed."""

import random
from dataclasses import dataclass

DAY = 86_400


@dataclass(frozen=True)
class Plan:
    """A policy. A limit that is 0 is left out."""

    name: str
    key: str
    daily: int
    per_minute: int
    in_flight: int
    cost: int
    counts_only_2xx: bool
    penalty: int
    shadow: bool

    def limits(self):
        found = [{"rate": f"{self.daily}/d"}]
        if self.per_minute:
            found.append({"rate": f"{self.per_minute}/m"})
        if self.in_flight:
            found.append({"in_flight": self.in_flight})
        return found

    def options(self):
        return {
            "key": self.key,
            "cost": self.cost,
            "count": ["2xx"] if self.counts_only_2xx else [],
            "penalty": f"{self.penalty}s" if self.penalty else "",
        }


@dataclass(frozen=True)
class Step:
    """A pause, then a request. A stream is left open for some steps."""

    pause: int
    user: int
    address: str
    status: int  # 500 is an exception.
    true_cost: int | None
    open_for: int

    def subject(self, key):
        return {"ip": f"ip:{self.address}", "user": f"user:{self.user}", "global": "global"}[key]


def draw(seed):
    dice = random.Random(seed)
    plans = [
        Plan(
            name=f"p{number}",
            key=key,
            daily=dice.choice([8, 20, 40]),
            per_minute=dice.choice([0, 3, 5, 8]),
            in_flight=dice.choice([0, 0, 0, 2]),
            cost=dice.choice([1, 1, 2]),
            counts_only_2xx=dice.random() < 0.5,
            penalty=dice.choice([0, 90]),
            shadow=number > 0 and dice.random() < 0.25,
        )
        for number, key in enumerate(dice.sample(["ip", "user", "global"], dice.randint(2, 3)))
    ]
    steps = []
    for _ in range(30):
        status = dice.choice([200, 200, 200, 404, 500])
        steps.append(
            Step(
                pause=dice.choice([0, 0, 1, 1, 2, 5, 30, 70, DAY // 3]),
                user=dice.randint(1, 2),
                address=f"192.0.2.{dice.randint(1, 2)}",
                status=status,
                true_cost=dice.choice([None, None, None, 0, 4]),
                open_for=dice.choice([0, 0, 2, 4]) if status != 500 else 0,
            )
        )
    return plans, steps
