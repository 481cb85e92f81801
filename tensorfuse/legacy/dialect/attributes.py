"""What programs read from the ops and containers of a graph, under Theano's names."""

from __future__ import annotations

from operator import attrgetter

from tensorfuse import lazy
from tensorfuse.graph.storage import Storage
from tensorfuse.ops.control import Identity, Loop
from tensorfuse.ops.conv import Conv, ConvFilterGrad, ConvInputGrad
from tensorfuse.ops.elemwise import Elemwise
from tensorfuse.ops.reduce import Reduce


def _renamed(**paths: str) -> dict[str, object]:
    return {name: property(attrgetter(path)) for name, path in paths.items()}


_CONVOLUTION = _renamed(subsample="stride", filter_dilation="dilation", num_groups="groups")

#: ``tensorfuse.assembly`` attaches these.
THEANO_NAMES: dict[type, dict[str, object]] = {
    Storage: {"data": Storage.value, "storage": property(lambda storage: [storage.get(borrow=True)])},
    Reduce: _renamed(axis="axes"),
    Loop: _renamed(inputs="body.inputs", outputs="body.outputs"),
    **dict.fromkeys((Conv, ConvInputGrad, ConvFilterGrad), _CONVOLUTION),
    # An elementwise primitive is its own scalar form.
    Elemwise: {"scalar_op": property(lambda op: op)},
    Identity: {"scalar_op": property(lambda op: lazy.source("legacy.dialect.scalar").identity)},
}
