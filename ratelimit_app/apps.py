import traceback

from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class RateLimitConfig(AppConfig):
    name = "ratelimit_app"
    verbose_name = _("Rate limits")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django.contrib.auth.signals import user_login_failed

        from . import checks  # noqa: F401 - importing the checks registers them.
        from .conf import config
        from .http.logins import note_failed_login
        from .runtime import receivers
        from .runtime.limiter import exits, limiter

        receivers.connect(self)
        user_login_failed.connect(note_failed_login)
        if _starting_a_server() and config().ENABLED:
            limiter()  # Refuse to start without a store, even if only decorators are used.
            exits.watch()  # Requests may never run on the main thread.


def _starting_a_server() -> bool:
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
    return not callers.isdisjoint({"get_wsgi_application", "get_asgi_application"})
