"""The engines that run one operation at a time compile a very long kernel in pieces."""

import numpy as np
import pytest

import tensorfuse
import tensorfuse.tensor as T
from tensorfuse.backend import eager


@pytest.mark.parametrize("engine", [pytest.param(name, marks=pytest.mark.engine(name)) for name in ("numpy", "torch")])
def test_pieces_share_their_values(engine, monkeypatch):
    def results():
        x, i, table = T.dvector("x"), T.lvector("i"), tensorfuse.shared(np.arange(12.0).reshape(4, 3))
        y = x
        for k in range(12):
            y = T.sin(y[::-1]) + x / x.shape[0] + table[i].sum(0) * k
            y = tensorfuse.scan(lambda v: v * 0.9, outputs_info=y, n_steps=2)[0][-1] if k == 5 else y
        update = T.inc_subtensor(table[i], y)
        f = tensorfuse.function([x, i], [y, T.grad(y.sum(), x)], updates=[(table, update)], backend=engine)
        with pytest.raises(IndexError):
            f([1.0, 2, 3], [4])
        return [*f([1.0, 2, 3], [0, 2]), *f([3.0, 1, 0], [1]), table.get_value()]

    expected = results()
    monkeypatch.setattr(eager, "_PIECE", 2)
    for got, wanted in zip(results(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
