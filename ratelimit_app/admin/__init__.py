"""Our pages. They are on Django's default admin site, and `register` puts them on another."""

from django.contrib import admin

from .. import models
from . import customers, dashboard, history, logs, policies, right_now, simulator, subjects, tiers

__all__ = ["register"]

_PAGES = (
    (models.Policy, policies.PolicyAdmin),
    (models.Tier, tiers.TierAdmin),
    (models.TierAssignment, customers.AssignmentAdmin),
    (models.Override, customers.OverrideAdmin),
    (models.AccessRule, customers.AccessAdmin),
    (models.Subject, subjects.SubjectAdmin),
    (models.RecentUsage, right_now.RightNowAdmin),
    (models.DailyUsage, dashboard.DashboardAdmin),
    (models.RequestLog, logs.RequestLogAdmin),
    (models.Revision, history.HistoryAdmin),
    (models.Simulation, simulator.SimulatorAdmin),
)


def register(site: admin.AdminSite) -> None:
    for model, page in _PAGES:
        if not site.is_registered(model):
            site.register(model, page)


register(admin.site)
