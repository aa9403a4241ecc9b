from .customers import AccessRule, KnownAccount, Override, Subject, TierAssignment
from .policies import Change, Limit, Policy, Simulation, Tier
from .usage import DailyUsage, HourlyUsage, Notice, PendingBatch, QuotaReset, ReportDay, RequestLog

__all__ = [
    "AccessRule",
    "Change",
    "DailyUsage",
    "HourlyUsage",
    "KnownAccount",
    "Limit",
    "Notice",
    "Override",
    "PendingBatch",
    "Policy",
    "QuotaReset",
    "ReportDay",
    "RequestLog",
    "Simulation",
    "Subject",
    "Tier",
    "TierAssignment",
]
