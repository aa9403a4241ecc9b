from . import customers, dashboard, history, logs, policies, right_now, simulator, subjects, tiers  # noqa: F401 - each registers itself.
