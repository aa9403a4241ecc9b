from .counters import CounterState
from .customers import AccessRule, KnownAccount, Override, Subject, TierAssignment
from .policies import Change, Limit, Policy, Simulation, Tier
from .usage import DailyUsage, HourlyUsage, Notice, PendingBatch, QuotaReset, QuotaUse, ReportDay, RequestLog

__all__ = [
    "AccessRule",
    "Change",
    "CounterState",
    "DailyUsage",
    "HourlyUsage",
    "KnownAccount",
    "Limit",
    "Notice",
    "Override",
    "PendingBatch",
    "Policy",
    "QuotaReset",
    "QuotaUse",
    "ReportDay",
    "RequestLog",
    "Simulation",
    "Subject",
    "Tier",
    "TierAssignment",
]
