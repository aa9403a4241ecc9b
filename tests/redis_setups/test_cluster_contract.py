import pytest

from tests.harness.store_contract import *  # noqa: F403


@pytest.fixture
def store_url(cluster):
    _nodes, url = cluster
    return url
