"""``--backends=a,b`` picks the backends that tests with the ``backend`` fixture run on; all installed by default.

A backend that is asked for and cannot be imported fails its tests. Tests marked ``engine(name, ...)`` are about those
engines, and are collected only when all of them are among the backends. The rest run with numpy. Tests marked
``extras`` need more than ``pip install ".[test]"`` gives, such as Graphviz, Ray or ONNX: ``--extras`` collects them.
"""

import os
import random

import numpy as np
import pytest

# Theano and PyTensor take seconds to compile each graph. TENSORFUSE_THEANO_MODE=tuned runs everything compiled.
os.environ.setdefault("TENSORFUSE_THEANO_MODE", "quick")
os.environ.setdefault("TENSORFUSE_MODE", "numpy")  # for the tests that name no backend

import tensorfuse  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--backends", default=None, help="comma-separated backends to test (default: all installed)")
    parser.addoption("--device", default=None, help="for the sessions of the backend fixture, such as cuda")
    parser.addoption("--meaning", action="store_true", help="only the tests that every backend shares")
    parser.addoption("--slice", metavar="N:SEED", help="one in N of the tests, chosen by SEED, such as a commit")
    parser.addoption("--seed", type=int, default=0, help="for the tests that compare traced arrays with NumPy")
    parser.addoption("--interruptions", type=int, default=40, help="signals to send in the test of SIGTERM")
    parser.addoption("--extras", action="store_true", help="also the tests that need Graphviz, Ray, ONNX or tf-keras")


def pytest_configure(config):
    config.addinivalue_line("markers", "engine(*names): needs these backends, and is collected only with them")
    config.addinivalue_line("markers", "extras: needs a program or package that is not an engine")
    config.addinivalue_line("markers", "slow: left out of the quick subset, -m 'not slow'")


def chosen(config):
    option = config.getoption("--backends")
    return [tensorfuse.config.backend_name(n) for n in option.split(",")] if option else tensorfuse.available_backends()


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", chosen(metafunc.config), indirect=True)


def pytest_collection_modifyitems(config, items):
    backends = set(chosen(config))

    def wanted(item):
        if item.get_closest_marker("extras") and not config.getoption("--extras"):
            return False
        if config.getoption("--meaning") and "backend" not in item.fixturenames:
            return False
        if share := config.getoption("--slice"):
            count, _, seed = share.partition(":")
            if random.Random(seed + item.nodeid).randrange(int(count)):
                return False
        needed = {name for mark in item.iter_markers("engine") for name in mark.args}
        return backends.issuperset(needed or (() if "backend" in item.fixturenames else ("numpy",)))

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture
def backend(request):
    """The backend's name. Every function and eval in the test runs on it."""
    session = tensorfuse.Session(request.param, device=request.config.getoption("--device"))
    with session:
        yield request.param
    session.close()


@pytest.fixture(autouse=True)
def restore_floatx():
    before = tensorfuse.config.floatX
    yield
    tensorfuse.config.floatX = before


@pytest.fixture(autouse=True)
def same_draws(request):
    """What a test draws from its module's generator does not depend on which tests ran before it, as in a slice."""
    for value in vars(request.module).values():
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = np.random.PCG64(1).state
