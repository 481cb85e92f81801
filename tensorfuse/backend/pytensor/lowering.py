"""PyTensor shares Theano's lowering."""

from tensorfuse.backend.theano.lowering import LOWERINGS

__all__ = ["LOWERINGS"]
