"""This process's store and engine."""

from .. import signals
from ..conf import config
from ..core.engine import Engine
from ..stores.base import StoreError
from ..stores.failover import Failover
from .complaints import logger
from .process import per_process
from .store import configured_store


@per_process
def store() -> Failover:
    return Failover(configured_store(), _report_outage)


@per_process
def engine() -> Engine:
    return Engine(store(), config().MAX_WAITING)


def _report_outage(shard: str, error: StoreError | None) -> None:
    name = f"The rate limit store {shard}".strip()
    if error:
        logger.warning("%s is down, so policies follow on_store_failure (%s).", name, error)
        signals.store_failed.send_robust(Failover, shard=shard, error=error)
    else:
        logger.warning("%s is back.", name)
        signals.store_recovered.send_robust(Failover, shard=shard)
