"""The database that holds the configuration."""

from typing import Any

from django.db import router
from django.db.models import Model, QuerySet

from .. import models


def policy_database() -> str:
    return router.db_for_write(models.Policy)


def rows(model: type[Model]) -> QuerySet[Any]:
    """From the primary: a replica may not have the edit yet."""
    return model._default_manager.using(policy_database())
