from importlib import import_module

from django.apps import AppConfig
from django.conf import settings


class SiteConfig(AppConfig):
    name = "tests.site"

    def ready(self):
        """CONSTANTS shortens the waits of a real server, which a test's clock does not reach."""
        for path, value in getattr(settings, "CONSTANTS", {}).items():
            module_name, _, name = path.rpartition(".")
            module = import_module(f"ratelimit_app.{module_name}")
            assert hasattr(module, name), path
            setattr(module, name, value)
