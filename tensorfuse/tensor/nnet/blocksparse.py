"""Products with chosen blocks of a weight tensor."""

from __future__ import annotations

from typing import Any

from tensorfuse.graph.hints import Size, TensorLike
from tensorfuse.graph.variable import Variable
from tensorfuse.ops.axes import dims, dimshuffle, pad_left
from tensorfuse.ops.constants import as_tensor
from tensorfuse.ops.elemwise import cast
from tensorfuse.ops.matmul import MatMul
from tensorfuse.ops.shape import reshape
from tensorfuse.ops.subtensor import update_subtensor
from tensorfuse.scopes import scoped
from tensorfuse.tensor.nnet._common import ranked
from tensorfuse.tensor.theano_op import TheanoOp

__all__ = [
    "SparseBlockGemv", "SparseBlockOuter", "sparse_block_dot", "sparse_block_gemv", "sparse_block_gemv_inplace",
    "sparse_block_outer", "sparse_block_outer_inplace",
]  # fmt: skip


def _blocks(weights: Variable, rows: Size, columns: Size) -> Variable:
    """Axes: batch, input block, output block, input, output."""
    rows, columns = ranked(rows, 2, "The input indices"), ranked(columns, 2, "The output indices")
    return weights[dimshuffle(rows, (0, 1, "x")), dimshuffle(columns, (0, "x", 1))]


class _BlockOp(TheanoOp):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace  # the plan decides what is done in place


class SparseBlockGemv(_BlockOp):
    def build(self, o: Any, W: TensorLike, h: Any, inputIdx: Any, outputIdx: Any) -> Variable:
        """``o[b, j] + sum over i of h[b, i] @ W[inputIdx[b, i], outputIdx[b, j]]``."""
        o, h, blocks = ranked(o, 3, "o"), ranked(h, 3, "h"), _blocks(ranked(W, 4, "W"), inputIdx, outputIdx)
        batch, i, j, rows, columns = dims(blocks)
        matrices = reshape(dimshuffle(blocks, (0, 1, 3, 2, 4)), [batch, i * rows, j * columns])
        return cast(o + reshape(MatMul()(reshape(h, [batch, 1, i * rows]), matrices), [batch, j, columns]), o.dtype)


class SparseBlockOuter(_BlockOp):
    def build(
        self, o: Any, x: TensorLike, y: TensorLike, xIdx: Any, yIdx: Any, alpha: TensorLike | None = None
    ) -> Variable:
        """``o``, with ``alpha * outer(x[b, i], y[b, j])`` added to each block ``xIdx[b, i], yIdx[b, j]``."""
        outer = dimshuffle(ranked(x, 3, "x"), (0, 1, "x", 2, "x")) * dimshuffle(ranked(y, 3, "y"), (0, "x", 1, "x", 2))
        return update_subtensor(
            _blocks(ranked(o, 4, "o"), xIdx, yIdx), outer if alpha is None else alpha * outer, "add"
        )


sparse_block_gemv, sparse_block_gemv_inplace = SparseBlockGemv(), SparseBlockGemv(True)
sparse_block_outer, sparse_block_outer_inplace = SparseBlockOuter(), SparseBlockOuter(True)


@scoped
def sparse_block_dot(W: TensorLike, h: Any, inputIdx: Any, b: TensorLike, outputIdx: Any) -> Variable:
    """``b[outputIdx[n, j]] + sum over i of h[n, i] @ W[inputIdx[n, i], outputIdx[n, j]]``."""
    h, inputIdx, outputIdx = as_tensor(h), as_tensor(inputIdx), as_tensor(outputIdx)
    if h.ndim == 2:
        h, inputIdx, outputIdx = (pad_left(x, x.ndim + 1) for x in (h, inputIdx, outputIdx))
    return sparse_block_gemv(as_tensor(b)[outputIdx], W, h, inputIdx, outputIdx)
