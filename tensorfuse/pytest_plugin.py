"""For library authors: a ``tensorfuse_backend`` fixture that runs a test once on each installed backend.

Opt in with ``pytest_plugins = ["tensorfuse.pytest_plugin"]`` in conftest.py, or ``-p tensorfuse.pytest_plugin``.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest

from tensorfuse import Session, available_backends, config


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--tensorfuse-backends",
        help="comma-separated backends for tensorfuse_backend; a missing one fails (default: all installed)",
    )


def pytest_generate_tests(metafunc: Any) -> None:
    if "tensorfuse_backend" in metafunc.fixturenames:
        asked = metafunc.config.getoption("--tensorfuse-backends")
        names = [config.backend_name(name) for name in asked.split(",")] if asked else available_backends()
        metafunc.parametrize("tensorfuse_backend", names, indirect=True)


@pytest.fixture
def tensorfuse_backend(request: Any) -> Iterator[str]:
    """The backend's name. Every ``function`` and ``eval`` in the test runs on it."""
    session = Session(request.param)
    with session:
        yield session.backend
    session.close()
