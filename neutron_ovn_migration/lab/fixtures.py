"""pytest fixtures. Load them in your top conftest.py with

    pytest_plugins = ["neutron_ovn_migration.lab.fixtures"]

A missing OVN program fails the test; nothing is skipped.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from neutron_ovn_migration.lab.lab import Lab


@pytest.fixture
def ovn_lab_factory() -> Iterator[Callable[..., Lab]]:
    """A function that takes `Lab`'s arguments, and starts a lab that ends with the test."""
    with contextlib.ExitStack() as stack:

        def start(*args: Any, **kwargs: Any) -> Lab:
            return stack.enter_context(Lab(*args, **kwargs))

        yield start


@pytest.fixture
def ovn_lab(ovn_lab_factory: Callable[..., Lab]) -> Lab:
    """A running lab with the real chassis "src", "dst" and "peer"."""
    return ovn_lab_factory()
