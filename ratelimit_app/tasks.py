"""Celery tasks. Importing this module, as autodiscovery does, also schedules them."""

from importlib.util import find_spec

if find_spec("celery"):  # Other task queues import every app's tasks module too.
    from celery import Celery, current_app, shared_task

    from .runtime.limiter import flush_log, limiter
    from .usage import retention, rollups

    @shared_task(ignore_result=True)
    def aggregate_usage() -> int:
        flush_log()
        return rollups.aggregate()

    @shared_task(ignore_result=True)
    def prune_request_logs() -> tuple[int, int]:
        return retention.prune(limiter().catalog())

    def _schedule(sender: Celery, **kwargs: object) -> None:
        scheduled = {entry["task"] for entry in sender.conf.beat_schedule.values()}
        for task, seconds in (("aggregate_usage", 60), ("prune_request_logs", 3600)):
            name = f"{__name__}.{task}"
            if name not in scheduled:  # The project's own entry wins.
                # So that runs do not pile up with no worker. The second is django-celery-beat's name.
                expiry = {"expires": seconds, "expire_seconds": seconds}
                sender.add_periodic_task(seconds, sender.signature(name), name=name, **expiry)

    if current_app.finalized:
        _schedule(current_app)
    else:
        current_app.on_after_finalize.connect(_schedule)
