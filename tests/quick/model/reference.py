"""What the docs promise, written the obvious way. Times are seconds since a midnight."""

from collections import defaultdict

from .scenario import DAY


class Reference:
    def __init__(self):
        self.now = 0
        self.hits = defaultdict(list)  # By plan and subject: [time, cost], as charged and then as settled.
        self.kept = defaultdict(list)  # The same, but only once a request has ended and kept its charge.
        self.running = defaultdict(int)
        self.penalty_ends = defaultdict(int)

    def used_today(self, hits):
        return sum(cost for time, cost in hits if time // DAY == self.now // DAY)

    def is_over(self, plan, hits):
        last_minute = sum(cost for time, cost in hits if time > self.now - 60)
        over_rate = plan.per_minute and last_minute + plan.cost > plan.per_minute
        return over_rate or self.used_today(hits) + plan.cost > plan.daily

    def objects(self, plan, who):
        if self.now < self.penalty_ends[who]:
            return True
        is_full = plan.in_flight and self.running[who] >= plan.in_flight
        if not is_full and not self.is_over(plan, self.hits[who]):
            return False
        if is_full or not plan.counts_only_2xx or self.is_over(plan, self.kept[who]):
            self.penalty_ends[who] = self.now + plan.penalty
        return True

    def begin(self, stages, step):
        """What was charged, or None if the request is refused. A stage is a list of plans."""
        admitting = []
        for plans in stages:
            objecting = [plan for plan in plans if self.objects(plan, (plan, step.subject(plan.key)))]
            if any(not plan.shadow for plan in objecting):
                return None
            admitting += [plan for plan in plans if plan not in objecting]
        charged = [(plan, (plan, step.subject(plan.key)), [self.now, plan.cost]) for plan in admitting]
        for _, who, hit in charged:
            self.hits[who].append(hit)
            self.running[who] += 1
        return charged

    def end(self, charged, step):
        for plan, who, hit in charged:
            self.running[who] -= 1
            owed = plan.cost if step.true_cost is None else step.true_cost
            if plan.counts_only_2xx and step.status != 200:
                owed = 0
            hit[1] = min(owed, plan.cost)
            self.hits[who].append([self.now, owed - hit[1]])
            self.kept[who].append([self.now, owed])
