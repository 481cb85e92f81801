from importlib import import_module
from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("pytensor") else ["test_*.py"]


@pytest.fixture(autouse=True)
def without_compilers():
    """Or the reference would compile its inner graphs, which takes seconds."""
    with import_module("pytensor").config.change_flags(mode="FAST_COMPILE", cxx="", on_opt_error="raise"):
        yield
