import traceback
from typing import Any

from django.apps import AppConfig
from django.core.signals import setting_changed
from django.utils.translation import gettext_lazy as _


class RateLimitConfig(AppConfig):
    name = "ratelimit_app"
    verbose_name = _("Rate limits")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django.contrib.auth.signals import user_login_failed

        from . import checks, signals  # noqa: F401 - importing the checks registers them.
        from .conf import config
        from .http.ledger import note_failed_login
        from .policies import receivers
        from .runtime.store import configured_store
        from .usage.recorder import note_outage

        receivers.connect(self)
        user_login_failed.connect(note_failed_login)
        signals.store_failed.connect(note_outage)
        setting_changed.connect(_setting_changed)
        if _starting_a_server() and config().ENABLED:
            configured_store()  # Refuse to start without one, even if only decorators are used.


def _starting_a_server() -> bool:
    callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
    return not callers.isdisjoint({"get_wsgi_application", "get_asgi_application"})


def _setting_changed(setting: str, **kwargs: Any) -> None:
    from .runtime.process import start_afresh

    if setting in ("RATELIMIT", "CACHES", "TIME_ZONE", "ROOT_URLCONF", "MIDDLEWARE"):
        start_afresh()
