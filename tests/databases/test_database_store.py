"""Counters in PostgreSQL and MariaDB: the stores' contract, and then real workers."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pymysql
import pytest
from django.db.utils import ConnectionHandler

from ratelimit_app.core.charges import charges_for
from ratelimit_app.core.counters import DECIDE
from ratelimit_app.models import CounterState
from ratelimit_app.runtime import database_store
from ratelimit_app.stores import database as database_module
from ratelimit_app.stores.base import StoreError
from tests.harness.calls import policy
from tests.harness.desk import rule
from tests.harness.servers import PgBouncer, eventually
from tests.harness.store_contract import *  # noqa: F403

pymysql.install_as_MySQLdb()
TABLE = CounterState._meta.db_table
slow = pytest.mark.chaos


@pytest.fixture(scope="module", params=["postgres", "mariadb"])
def databases(request, django_db_blocker):
    handler = ConnectionHandler({"default": request.getfixturevalue(request.param).new_database()})
    with (
        django_db_blocker.unblock(),
        closing(handler["default"]),
        handler["default"].schema_editor(atomic=False) as editor,
    ):
        editor.create_model(CounterState)
    return handler


@pytest.fixture
def store_url(databases, monkeypatch, django_db_blocker):
    monkeypatch.setattr(database_store, "connections", databases)
    with django_db_blocker.unblock(), closing(databases["default"]):
        yield lambda timeout, prefix: database_store.database_store("default", timeout, prefix)


def query(databases, sql):
    with databases["default"].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def test_stores_that_take_the_same_counters_in_any_order_are_exact(store_url, stack):
    stores = [stack.enter_context(closing(store_url(5, "order:"))) for _ in range(4)]
    counters = rule("100/month").counters("")

    def hit(number):
        subjects = "abc" if number % 3 else "cba"
        charges = [charge for subject in subjects for charge in charges_for(counters, subject, 1)]
        return stores[number % 4].run(DECIDE, charges)[0].taken

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(hit, range(300))) == 100


def test_expired_counters_leave_the_table(desk, databases, monkeypatch):
    monkeypatch.setattr(database_module, "_WRITES_PER_SWEEP", 20)
    query(databases, f"DELETE FROM {TABLE}")
    for number in range(200):
        desk.at(number / 10).run(rule("1/s"), subject=f"ip:{number}")
    eventually(lambda: query(databases, f"SELECT count(*) FROM {TABLE}") <= 30)


def test_waiting_for_another_worker_is_no_outage_but_a_locked_table_is(store_url, databases, stack):
    store, charges = (
        stack.enter_context(closing(store_url(0.25, "wait:"))),
        charges_for(rule("9/h").counters(""), "a", 1),
    )
    store.run(DECIDE, charges)
    other = stack.enter_context(closing(database_store._connect("default")))
    other.lock([store._id(charges[0].key)])
    store._heard_at = 0  # Past the allowance for its first connections.
    threading.Timer(0.6, other.commit, [{}]).start()
    assert store.run(DECIDE, charges)[0].used == 1

    is_mysql = databases["default"].vendor == "mysql"
    query(databases, f"LOCK TABLES {TABLE} WRITE" if is_mysql else f"BEGIN; LOCK TABLE {TABLE}")
    began = time.monotonic()
    with pytest.raises(StoreError, match="did not answer"):
        store.run(DECIDE, charges)
    assert time.monotonic() - began < 1
    databases["default"].close()
    assert store.run(DECIDE, charges)[0].used == 2  # The call that was given up is not charged later.


@pytest.mark.parametrize(
    "kind", ["postgres", pytest.param("pgbouncer", marks=slow), pytest.param("mariadb", marks=slow)]
)
def test_six_workers_admit_exactly_100_of_800_with_no_setting(site, stack, request, kind):
    server = request.getfixturevalue("postgres" if kind == "pgbouncer" else kind)
    settings = site.settings["DATABASES"]["default"] = server.new_database()
    site.manage("migrate")
    if kind == "pgbouncer":
        settings["PORT"] = stack.enter_context(PgBouncer(server)).port
    site.policies(policy(limits='{ rate = "100/h" }, { rate = "500/month" }', key="ip"))
    servers = [site.serve("gunicorn", 4), site.serve("uvicorn", 2)]
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda web: web.passes("/api/plain/", 400), servers)) == 100
    assert [line for web in servers for line in web.output.splitlines() if "is down" in line] == []
    printed = site.run("""
        from django.db import transaction
        with transaction.atomic():
            api.hit("api", "job")
            transaction.set_rollback(True)
        print(api.peek("api", "job").remaining)
    """)
    assert printed.strip() == "99"
