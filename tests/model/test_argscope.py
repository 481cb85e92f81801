import asyncio
import logging
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorfuse.tensor as T
from tensorfuse import argscope, enable_argscope_for_function, enable_argscope_for_module, get_arg_scope


def make_layer():
    def dense(x, units=1, activation=None):
        return units, activation

    return enable_argscope_for_function(dense)


dense = make_layer()


def test_explicit_beats_inner_beats_outer():
    value = []
    with argscope([dense], units=2, activation=value):
        with argscope(dense, units=3):
            assert [dense(0)[0], dense(0, 4)[0], dense(0, units=5)[0]] == [3, 4, 5]
            assert get_arg_scope()[dense] == get_arg_scope()["dense"] == {"units": 3, "activation": value}
        assert dense(0)[0] == 2 and dense(0)[1] is value and make_layer()(0) == (1, None)
    assert dense(0) == (1, None) and not get_arg_scope()


def test_errors_and_unwinding():
    with pytest.raises(TypeError, match="dense has no keyword 'unit'"), argscope(dense, unit=2):
        pass
    with pytest.raises(TypeError, match="enable_argscope_for_function"), argscope(make_layer):
        pass
    with pytest.raises(KeyError), argscope(dense, units=2):
        raise KeyError
    assert dense(0) == (1, None)


def test_scopes_are_private_to_threads_and_tasks():
    async def task(units):
        with argscope(dense, units=units):
            await asyncio.sleep(0)
            return dense(0)[0]

    async def both():
        return await asyncio.gather(task(7), task(8))

    with argscope(dense, units=2), ThreadPoolExecutor(1) as pool:
        assert pool.submit(dense, 0).result() == (1, None) and asyncio.run(both()) == [7, 8]


def test_modules_and_logging(caplog):
    module = types.ModuleType("layers")
    module.widen = lambda x, times=1: np.tile(x, times)
    enable_argscope_for_module(module)
    enable_argscope_for_module(module)
    with caplog.at_level(logging.INFO), argscope(module.widen, times=2):
        module.widen(np.ones((2, 3)))
    assert [record.getMessage() for record in caplog.records] == ["<lambda>: (2, 3) -> (2, 6)"]


def test_our_layers_need_no_set_up():
    conv2d, pool_2d = T.nnet.conv2d, T.signal.pool.pool_2d
    with argscope(conv2d, border_mode="full"), argscope(pool_2d, ws=(2, 2), ignore_border=True):
        y = pool_2d(conv2d(T.ones((1, 1, 5, 5)), T.ones((1, 1, 3, 3))))
    assert y.eval().shape == (1, 1, 3, 3)
