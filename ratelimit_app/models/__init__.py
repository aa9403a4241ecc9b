from .counters import CounterState
from .customers import AccessRule, Grant, KnownAccount, Override, Subject, TierAssignment
from .history import EditLock, Revision
from .policies import Change, Limit, Policy, Simulation, Tier, Trial
from .usage import (
    DailyUsage,
    HourlyUsage,
    Notice,
    PendingBatch,
    QuotaReset,
    QuotaUse,
    Receipt,
    RecentUsage,
    ReportDay,
    RequestLog,
)

__all__ = [
    "AccessRule",
    "Change",
    "CounterState",
    "DailyUsage",
    "EditLock",
    "Grant",
    "HourlyUsage",
    "KnownAccount",
    "Limit",
    "Notice",
    "Override",
    "PendingBatch",
    "Policy",
    "QuotaReset",
    "QuotaUse",
    "Receipt",
    "RecentUsage",
    "ReportDay",
    "RequestLog",
    "Revision",
    "Simulation",
    "Subject",
    "Tier",
    "TierAssignment",
    "Trial",
]
