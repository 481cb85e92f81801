"""Work inside a ``try`` that may fail when it runs, in a way that a handler would catch.

Compiled code cannot go to the handler. So the call, which has changed nothing, is traced again, and this time each such
step is computed when it is reached. The function then meets the exception where Python would raise it.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

from tensorfuse.graph.handlers import raise_if_from_handler
from tensorfuse.graph.traversal import toposort
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.numpy._core.progress import CHECKS, state_now
from tensorfuse.numpy._core.tracing import TracingError, located
from tensorfuse.ops import linalg
from tensorfuse.ops.control import Check, Raise, Raised
from tensorfuse.ops.elemwise import E, cast
from tensorfuse.ops.index import Wrap
from tensorfuse.ops.reduce import reduce
from tensorfuse.trace.flow.context import Caught, is_caught

if TYPE_CHECKING:
    from tensorfuse.trace.tracer import Tracer

#: An op as text, and the file and the line that made its node.
Step = tuple[str, str, int]
_FACTORISATIONS = (linalg.Cholesky, linalg.Solve, linalg.Iterative, linalg.Eig, linalg.PseudoInverse)
_MOST_COMPUTED = 64
_REFUSAL = (
    "This fails inside a try, at a place where compiled code cannot go to the handler. Test for the case beforehand."
)
_FAILED = "_tensorfuse_to_be_caught"


def _error_of(node: Apply) -> type[Exception] | None:
    """If it is the kind of step that is taken to see whether it fails."""
    if isinstance(node.op, Check):
        return getattr(builtins, node.op.error)
    return IndexError if isinstance(node.op, Wrap) else LinAlgError if isinstance(node.op, _FACTORISATIONS) else None


def _is_from(error: Exception, step: Step) -> bool:
    op, file, line = step
    return vars(error).get("_tensorfuse_node") == op and f'File "{file}", line {line}\n' in f"{error.args[-1]}"


class Failures:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._seen, self._computed = tracer, set[Apply](), 0
        #: All that has been traced in a ``try``, with what the handlers around it catch.
        self.steps: dict[Step, set[Caught]] = {}

    def watch(self, x: Variable) -> None:
        """Of each new value, while a ``try`` is open."""
        tracer = self._tracer
        for node in toposort([x], tracer.shapes):
            is_ours = isinstance(node.op, Raise) or isinstance(node.op, Check) and node.op.message in tracer.limits
            if node in self._seen or node.origin is None or is_ours:
                continue
            self._seen.add(node)
            step, kind = (str(node.op), *node.origin), _error_of(node)
            is_probe = kind is not None and tracer.flow.catches(kind())
            if step in tracer.world.attempt.failing or is_probe and self._is_last_chance:
                self._compute(node.outputs[0], step)
            else:
                self.steps.setdefault(step, set()).update(tracer.flow.caught())
            if is_probe:
                self._keep(node.outputs[0])

    @property
    def _is_last_chance(self) -> bool:
        """Something has really happened, so the call cannot start again."""
        tracer = self._tracer
        is_possible = tracer.scope is tracer.top and tracer.world.caller is None and self._computed < _MOST_COMPUTED
        return tracer.world.once is not None and is_possible

    def _keep(self, y: Variable) -> None:
        """It may be there only to see whether it fails. The plan would know that an integer equals itself."""
        y = y if y.type.numpy_dtype.kind in "fc" else cast(y, "float32")
        self._tracer.scope.states[CHECKS] = state_now(CHECKS) & reduce("all", E.eq(y, y) | E.neq(y, y))

    def _compute(self, y: Variable, step: Step) -> None:
        tracer = self._tracer
        self._computed += 1
        if tracer.scope is not tracer.top or max(self._computed, tracer.flow.copies) > _MOST_COMPUTED:
            raise TracingError(_REFUSAL)
        try:
            tracer.value_now(y)
        except Exception as error:
            raise_if_from_handler(error)
            if isinstance(error, Raised):  # the function's own, from before
                raise tracer.flow.errors[error.number](error.values) from None
            if not _is_from(error, step):
                raise TracingError(_REFUSAL) from error
            raise


def note(error: Exception, steps: Mapping[Step, Iterable[Caught]], can_repeat: bool) -> None:
    """Of an error of the compiled work."""
    step = next((step for step in steps if _is_from(error, step)), None)
    if step is not None and not isinstance(error, TracingError) and is_caught(error, steps[step]):
        if not can_repeat:
            raise TracingError(located(_REFUSAL, step[1:])) from error
        vars(error)[_FAILED] = step


def failed_step(error: Exception) -> Step | None:
    """If the call that raised it is to be traced again."""
    return vars(error).pop(_FAILED, None)
