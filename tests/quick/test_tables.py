"""A worker's copy of large tables. test_databases.py runs these on PostgreSQL and MariaDB too."""

import random

import pytest

from ratelimit_app import models
from ratelimit_app.policies import changes, packed_rows, tables
from ratelimit_app.policies.catalog import EVERYTHING
from ratelimit_app.policies.customers import Customers
from tests.harness.calls import policy

SUBJECTS = [f"{kind}:{number}" for kind in ("user", "User", "é", "\N{ROCKET}") for number in range(12)]


@pytest.fixture
def policy_id(limits, monkeypatch):
    monkeypatch.setattr(tables, "ROWS_IN_A_STEP", 7)
    monkeypatch.setattr(packed_rows, "_SUBJECTS_IN_A_PAGE", 3)
    limits.policies(policy())
    return models.Policy.objects.get().pk


def test_every_answer_is_right_while_a_table_is_read_and_edited(policy_id):
    chance, expected, customers = random.Random(1), {}, Customers()

    def edit(subject):
        models.Override.objects.filter(subject=subject).delete()
        expected[subject] = [chance.randrange(999) for _ in range(chance.choice([0, 1, 1, 3, 9]))]
        rows = [
            models.Override(subject=subject, policy_id=policy_id, rate=f"{n}/m") for n in expected[subject]
        ]
        models.Override.objects.bulk_create(rows)

    def found():
        return {one: [it.rate.amount for it in customers.overrides_for(one, policy_id)] for one in SUBJECTS}

    for subject in SUBJECTS:
        edit(subject)
    for read in (customers.read_anew, customers.read_all, customers.read_anew):
        for _ in read():
            edit(subject := chance.choice(SUBJECTS))
            customers.reload([subject])
            assert found() == expected
        assert customers.is_whole
    for subject in SUBJECTS:
        edit(subject)
    list(customers.read_all())
    assert found() == expected


def test_an_invented_key_costs_no_query_once_the_table_is_read(policy_id, django_assert_num_queries):
    rows = [models.Override(subject=subject, policy_id=policy_id, rate="5/m") for subject in SUBJECTS]
    models.Override.objects.bulk_create(rows)
    customers = Customers()
    rest = customers.read_anew()
    assert not customers.is_whole
    list(rest)
    with django_assert_num_queries(0):
        assert customers.overrides_for("zzz:invented", policy_id) == ()
        assert len(customers.overrides_for(SUBJECTS[-1], policy_id)) == 1


def test_a_bulk_edit_names_its_subjects_even_if_it_commits_late(db):
    def read():
        reader.mark(unread := reader.unread())
        return set(unread.values())

    reader = changes.ChangeReader()
    changes.write_changes(["first"])
    assert read() == {EVERYTHING}
    changes.write_changes(names := {f"org:{number}" for number in range(300)})
    changes.write_changes(["later"])
    uncommitted = list(models.Change.objects.filter(subject__in=names))
    models.Change.objects.filter(subject__in=names).delete()
    assert read() == {"later"}
    models.Change.objects.bulk_create(uncommitted)
    assert [read(), read()] == [names, set()]
