from . import customers, dashboard, logs, policies, simulator, subjects, tiers  # noqa: F401 - each registers itself.
