from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

MAX_SUBJECT = 200
MAX_TIER = 50
MAX_ROUTE = 200
MAX_ACCOUNT_NAME = 200


class ExactCharField(models.CharField):
    """Text that is compared byte for byte, as counters are.

    MySQL would otherwise merge subjects that differ in case.
    """

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        collation = {"mysql": "utf8mb4_bin", "postgresql": "C"}.get(connection.vendor)
        return {**super().db_parameters(connection), "collation": collation}
