import pytest

from tests.harness.store_contract import *  # noqa: F403


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store_url(request, tmp_path):
    return (
        request.getfixturevalue("redis").url
        if request.param == "redis"
        else f"{request.param}://{tmp_path}/counters"
    )
