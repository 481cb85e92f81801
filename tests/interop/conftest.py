import pytest

import tensorfuse
from tests.conftest import chosen


def pytest_ignore_collect(collection_path, config):
    """Each file imports its framework, which takes seconds."""
    engine = collection_path.stem.split("_")[1] if collection_path.stem.startswith("test_") else None
    return True if engine is not None and engine not in chosen(config) else None


@pytest.fixture(autouse=True)
def on_numpy():
    with tensorfuse.Session("numpy"):
        yield


@pytest.fixture(params=["llvm", "engine"])
def other_backend(request):
    """Our compiler, and the calling framework itself."""
    name = request.module.__name__.rpartition("_")[2] if request.param == "engine" else request.param
    if name not in tensorfuse.available_backends():
        pytest.skip(f"{name} is not installed")
    return name
