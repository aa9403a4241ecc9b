"""Loaded by pytest before Django is set up, so it imports nothing of the app until it is used."""

from collections.abc import Iterator
from types import ModuleType

import pytest


@pytest.fixture
def ratelimits() -> Iterator[ModuleType]:
    """Fresh, private counters for this test. Its value is ratelimit_app.testing."""
    from . import testing

    testing.reset_all()
    yield testing
    testing.reset_all()
