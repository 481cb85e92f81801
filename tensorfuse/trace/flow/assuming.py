"""The last resort where Python needs a traced bool or integer: take its value now, and check it at each call.

A call that fails the check changes nothing, and goes to another trace. So rare cases that differ in structure, such as
an early ``return None``, cost nothing until they come.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorfuse.graph.hints import Array
from tensorfuse.graph.variable import Variable, user_line
from tensorfuse.numpy._core.progress import CHECKS
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.constants import constant
from tensorfuse.ops.control import Raised
from tensorfuse.ops.elemwise import E
from tensorfuse.ops.reduce import reduce

if TYPE_CHECKING:
    from tensorfuse.trace.tracer import Tracer

#: In one trace. Each is computed from the start, and a path with more would hardly be taken twice.
MOST = 64


class Assumptions:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._values = tracer, dict[Variable, Array]()
        #: Their numbers among the errors that the function may raise.
        self.errors: set[int] = set()
        #: Whether one would have helped.
        self.is_wanted = False
        self._checked: Variable | None = None

    @property
    def are_possible(self) -> bool:
        """A call must be free to start again, on values that are known."""
        world = self._tracer.world
        return not (world.attempt.for_export or world.caller or world.host.effects or world.host.callbacks)

    def value(self, x: Variable, is_needed: bool) -> Array | None:
        """One that ``is_needed`` is assumed only once all else has failed."""
        tracer, attempt = self._tracer, self._tracer.world.attempt
        self.is_wanted |= is_needed
        is_allowed = attempt.assumed is not None if is_needed else attempt.assumes_dtypes
        if x in self._values or not is_allowed or tracer.scope is not tracer.top:
            return self._values.get(x)
        if len(self._values) == MOST or not self.are_possible or (now := self._now(x)) is None:
            return None
        self._values[x] = value = np.asarray(now)
        holds, number = reduce("all", E.eq(x, constant(value))), len(tracer.flow.errors)
        line = (user_line() or (None, "?"))[1]
        self._checked = tracer.flow.check(holds, partial(_unsteady, line))
        self.errors.add(number)
        tracer.world.learnt.described[f"the value that line {line} needs"] = str(value)
        return value

    def _now(self, x: Variable) -> Array | None:
        """What the function would have raised by now, it raises."""
        tracer = self._tracer
        try:
            if (checks := tracer.top.states.get(CHECKS)) is not self._checked and checks is not None:
                tracer.value_now(checks)
            return tracer.value_now(x)
        except Exception as error:
            tracer.world.serves_once("an exception that depends on a traced value")  # the function may catch it
            if isinstance(error, Raised):
                raise tracer.flow.errors[error.number](error.values) from None
            raise


def _unsteady(line: object, values: object) -> TracingError:
    """The very call that was traced has failed its check."""
    return TracingError(
        f"Python needs a value on line {line}, and rounding decides it. Compare with a tolerance, or keep it an array."
    )
