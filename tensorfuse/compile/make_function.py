"""``function``: from symbolic outputs to a callable."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tensorfuse import config
from tensorfuse.backend.session import get_session
from tensorfuse.compile.collect import collect
from tensorfuse.compile.compiled_function import Function
from tensorfuse.compile.io import In, Out
from tensorfuse.compile.mode import get_mode
from tensorfuse.compile.profiling import ProfileStats
from tensorfuse.graph.errors import UnusedInputError
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.ops.constants import as_tensor
from tensorfuse.plan.build import rewriting


@rewriting()
def function(
    inputs: Sequence[Any],
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
    backend: str | None = None,
    native_outputs: bool = False,
) -> Function:
    """Compile ``outputs`` (a variable, a list or a dict of them) as a function of ``inputs``.

    ``updates`` pairs shared variables with their next values, and ``givens`` pairs variables with what replaces them.
    ``backend`` overrides the session's. With ``native_outputs`` the results are the engine's own arrays.
    Theano's optimiser modes and ``accept_inplace`` cannot change a result here.
    """
    specs = _input_specs(inputs, allow_input_downcast)
    keys = None
    if isinstance(outputs, Mapping):
        keys = list(outputs)
        outputs = [outputs[key] for key in keys]
    single = outputs is not None and not isinstance(outputs, (list, tuple))
    results = [_output(item) for item in ([outputs] if single else outputs or ())]
    carried = [spec for spec in specs if spec.update is not None]
    variables, extra = [spec.variable for spec in specs], [spec.update for spec in carried]
    task, states, unused = collect(variables, results + extra, updates, givens, no_default_updates, rebuild_strict)
    _report_unused(unused, variables, on_unused_input or config.on_unused_input)
    options = {"backend": backend, "native_outputs": native_outputs}
    f = Function(task, states, specs, keys if keys is not None else single, options, get_session(backend))
    f.name, f._mode = name, get_mode(mode)
    profile = getattr(f._mode, "profile", None) if profile is None else profile
    if profile or profile is None and config.profile:
        message = profile if isinstance(profile, str) else name
        f.profile = profile if isinstance(profile, ProfileStats) else ProfileStats(message=message)
    f._call = f._compile()
    return f


def _input_specs(inputs: Any, allow_downcast: bool | None) -> list[In]:
    if isinstance(inputs, (Variable, In, str, Mapping)) or not hasattr(inputs, "__iter__"):
        raise TypeError(f"The inputs of a function must be a list, even of one variable; got {inputs!r}.")
    specs = [item if isinstance(item, In) else In(item, allow_downcast=allow_downcast) for item in inputs]
    seen: set[Variable] = set()
    for spec in specs:
        x = spec.variable
        if isinstance(x, (SharedVariable, Constant)):
            kind = "shared variable" if isinstance(x, SharedVariable) else "constant"
            raise TypeError(f"The {kind} '{x}' cannot be an input. Leave it out, or replace it with givens.")
        if x in seen:
            raise UnusedInputError(f"The variable '{x}' is given twice as an input. Keep one.")
        seen.add(x)
    return specs


def _output(item: Any) -> Variable:
    item = item.variable if isinstance(item, Out) else item
    if not isinstance(item, Variable) and not hasattr(item, "_as_TensorVariable"):
        raise TypeError(f"An output must be a symbolic variable; got {item!r}. Wrap a number in T.constant.")
    return item if isinstance(item, Variable) else as_tensor(item)


def _report_unused(unused: list[Variable], inputs: list[Variable], policy: str) -> None:
    if policy not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input must be 'raise', 'warn' or 'ignore'; got {policy!r}.")
    for x in unused if policy != "ignore" else ():
        message = (
            f"Input {inputs.index(x)}, '{x}', is not used by the outputs or updates. "
            "Take it out, or pass on_unused_input='ignore'."
        )
        if policy == "raise":
            raise UnusedInputError(message)
        warnings.warn(message, stacklevel=4)
