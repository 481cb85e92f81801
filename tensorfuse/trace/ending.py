"""The code that ends a call. From the graph's results it makes what leaves the trace, and then it has the effects."""

from __future__ import annotations

import copy
import math
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorfuse.backend.source import listed
from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.types import to_numpy
from tensorfuse.graph.variable import Constant, SharedVariable, Variable
from tensorfuse.numpy._core import layout
from tensorfuse.numpy._core.array import Array, ViewStep
from tensorfuse.numpy._core.lifting import as_variable, lift
from tensorfuse.numpy._core.numbers import Number
from tensorfuse.numpy._core.operands import Literal, is_static
from tensorfuse.numpy._core.progress import CALLS, CHECKS
from tensorfuse.numpy._core.rows import Rows
from tensorfuse.numpy._core.texts import MARK
from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.ops.axes import dimshuffle
from tensorfuse.ops.generators import set_state
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.trace import writes
from tensorfuse.trace.flow import piles, tables
from tensorfuse.trace.flow.context import may_share
from tensorfuse.trace.flow.values import may_be_none
from tensorfuse.trace.outside import containers, libraries, mirrors
from tensorfuse.trace.outside.crossing import Made
from tensorfuse.trace.outside.places import MISSING, Place, is_plain
from tensorfuse.trace.outside.world import Later, Several
from tensorfuse.trace.recording import Recording
from tensorfuse.trace.wrapping import Decorated

_LARGE = 2**14  # elements


class Kept:
    """The value of a variable that is no tensor."""

    def __init__(self, state: object) -> None:
        self.state = state


class Ending:
    """``lines`` and then ``last_lines`` follow the call, whose results are ``r``.

    They read the names in ``used``, now of those values. With ``in_place``, the engine can write into arguments.
    """

    def __init__(self, recording: Recording[Ending], native: bool, in_place: bool) -> None:
        self._tracer, self._world, self._native = recording.tracer, recording.world, native
        self._code, tracer, world = recording.world.code, recording.tracer, recording.world
        self.outputs: list[Variable] = []
        self.used: dict[str, object] = {}
        self.numbers: dict[int, str] = {}
        self._made: dict[int, tuple[object, str]] = {}
        self.arrays: dict[str, Array] = {}
        self._lines: list[str] = []
        self._rows: list[str] = []  # lines that take arrays apart
        #: For each array that is written somewhere, the name of what the graph is given in its stead.
        self.steadied: dict[str, str] = {}
        #: For each input that the call may overwrite, the output that is its new value, and whether only a part is new.
        self.overwritten: dict[Variable, tuple[int, bool]] = {}
        self._in_place = in_place and not tracer.shared  # whose updates end the wait of signals

        #: Another framework's arrays are results of their own, which are neither views nor Python's numbers.
        self._caller = world.caller
        self.can_raise = CHECKS in tracer.top.states
        if self.can_raise:  # first, so that the function's own exception comes before any that it averts
            self._output(tracer.top.states.pop(CHECKS))
        result = self._text(recording.result)
        calls, stores = [], []
        for place, key, value, _, function in recording.changes:
            if function is None:
                stores.append((f"{self.name(place)}[{self._text(key)}]", self._text(value)))
            else:
                calls.append(self._call(function, self.name(place), self._text(key), self._text(value)))
        self.written = [place for place, a, _ in world.arrays if a._memory.writes]
        stores += [pair for place, a, x in world.arrays if a._memory.writes for pair in self._stores(place, a, x)]
        later = list(self._later(world.later))
        if not tracer.shown.issuperset(tracer.texts):
            raise TracingError(
                "The function uses the text of a traced value, which is not known until it runs. Such text can only be "
                "printed, logged, stored or returned."
            )
        #: For each generator from outside that was drawn from, its new state.
        states = {g: self._output(state) for g, state in tracer.top.states.items() if g not in tracer.seeded}
        self.drawn = {g: state for g, state in states.items() if g is not CALLS}
        self.updates = {x: as_variable(y, x) for key, (x, y) in tracer.shared.items() if key in tracer.updated}
        self.lines = [*self._array_lines(), *self._lines, *calls]
        if stores:  # in one statement, so that no signal's handler comes between two
            self.lines.append(f"{listed(target for target, _ in stores)} = {listed(value for _, value in stores)}")
        self.last_lines = [*later, f"return {result}"]
        outliving = {a._memory for a in self.arrays.values()} | {a._memory for _, a, _ in world.arrays}
        if any(len(outliving & {memory, *memory.twins}) > 1 for memory in tracer.doubted):
            tracer.fix_lengths()  # the caller could tell a view from a copy

    def name(self, x: Place | Number) -> str:
        if type(x) is Place:
            name, value = x.name, x.value
        else:
            name, value = self.number_name(x), x._value  # type: ignore[arg-type, union-attr]
        if name not in self._code.namespace:
            self.used[name] = value
        return name

    def number_name(self, x: Number) -> str:
        if (place := self._world.origin(x)) is not None:
            return place.name
        return self.numbers.get(id(x)) or self.numbers.setdefault(id(x), self._code.fresh())

    def _call(self, function: Callable[..., object], *operands: str) -> str:
        return f"{self._code.ref(function)}({', '.join(operands)})"

    def _let(self, expression: str) -> str:
        self._lines.append(f"{(name := self._code.fresh())} = {expression}")
        return name

    def _output(self, value: Variable) -> str:
        self.outputs.append(value)
        return f"r[{len(self.outputs) - 1}]"

    def _later(self, calls: Sequence[Later | Several]) -> Iterator[str]:
        for item in calls:
            if isinstance(item, Later):
                args = [self._text(x) for x in item.args]
                named = ", ".join(f"{self._code.ref(key)}: {self._text(x)}" for key, x in item.options.items())
                yield self._call(item.function, *args, f"**{{{named}}}")
                continue
            is_loop, step = item.times.dtype != bool, self._code.fresh()
            outer = list(map(self._text, item.outer))
            yield f"for {step} in range({self._text(item.times)}):" if is_loop else f"if {self._text(item.times)}:"
            for a, text in zip(item.inner, outer, strict=True):
                self._made[id(a)] = a, (name := self._code.fresh())
                yield f"    {name} = {text}" + (f"[{step}]" + (".item()" if a._weak else "") if is_loop else "")
            yield from (f"    {line}" for line in self._later(item.calls))

    # Arrays.

    def _on_host(self, value: Variable) -> str:
        if isinstance(value, Constant):
            return self._code.ref(value.data)
        if value in self._tracer.feeds:
            return self.name(self._tracer.feeds[value])
        if self._caller is not None:
            return self._call(self._caller.on_host(), self._output(value))
        return self._call(to_numpy, self._output(value)) if self._native else self._output(value)

    def _laid_out(self, value: Variable, a: Array) -> str:
        """A large result has its axes in memory as NumPy would have those of ``a``. That saves a transposing copy."""
        if not self._is_large(a) or a._strides is None or layout.is_row_major(a.shape, a._strides) or 0 in a._strides:
            return self._output(value)
        order = layout.order_of(a._strides)
        # Then arguments in C's order get a trace of their own, and results in that order.
        self._tracer.read_layout |= any(not layout.is_row_major(x.shape, x._strides) for _, x, _ in self._world.arrays)
        return f"{self._output(dimshuffle(value, order))}.transpose({np.argsort(order).tolist()})"

    def _is_large(self, a: Array) -> bool:
        return not self._native and self._caller is None and math.prod(layout.nominal(a.shape)) >= _LARGE

    def _repeats(self, a: Array) -> bool:
        """Whether it is a view with far more elements than it looks at, such as sliding windows."""
        is_fixed = all(type(n) is int for n in (*a.shape, *a._root.shape))
        return self._is_large(a) and is_fixed and a.size > 2 * a._root.size and a._replay is not None

    def _viewed(self, root: str, steps: Iterable[ViewStep]) -> str:
        for function, where in steps:
            root = self._call(function, root, *map(self._on_host, where))
        return root

    def _stores(self, place: Place, a: Array, given: Variable) -> Iterable[tuple[str, str]]:
        parts, final = writes.writes_of(a), None
        if self._in_place and self._is_large(a) and writes.suit_engine(parts, a, given, place.value):
            self.overwritten[given] = len(self.outputs), parts[0].view is not a or parts[0].mask is not None
            final = self._output(a._value)  # if it is the array itself, NumPy sees that there is nothing to store
        for view, value, mask, axes, indices, somewhere in parts:
            target = self._viewed(self.name(place), view._steps or ())
            if final is not None:
                text = self._viewed(final, view._steps or ())
            elif value.owner is not None and not indices and self._is_large(view):
                text = self._laid_out(value, view)
            else:
                text = self._on_host(value)
            if somewhere:
                before = self.steadied[target] = self._code.fresh()
                found = self._let(self._call(writes.changed, target, before, text))
                yield f"{target}[{found}[0]]", f"{found}[1]"
            elif mask is not None:
                where = self._code.ref(mask._known) if mask._concrete else self._let(self._on_host(mask._value))
                where = where if final is None else self._let(f"... if {final} is {self.name(place)} else {where}")
                yield f"{self._let(target)}[{where}]", f"{text}[{where}]"
            elif indices:
                key = self._let(f"tuple({listed(self._on_host(index._value) for index in indices)})")
                yield f"{self._let(f'{target}.transpose({axes})')}[{key}]", text
            else:
                yield f"{self._let(target) if view._steps else target}[...]", text

    def _array_lines(self) -> list[str]:
        """Arrays that share memory in the trace share it afterwards."""
        sharers: dict[int, int] = {}
        for a in self.arrays.values():
            sharers[id(a._memory)] = sharers.get(id(a._memory), 0) + 1
        lines, roots, parents = [], dict[int, str](), dict[int, str]()
        for name, a in self.arrays.items():
            root, steps, place = a._root, a._steps, self._world.origin(a._root)
            if self._caller is not None and (place is None or not isinstance(place.value, np.ndarray) or steps is None):
                text = self._output(a._value)
            elif steps is None or place is None and sharers[id(a._memory)] < 2 and not self._repeats(a):
                text = self._laid_out(a._value, a)
                text += ".item()" if a._weak else "[()]" if a._scalar and not self._native else ""
            else:
                if id(root) not in roots:
                    roots[id(root)] = self._laid_out(root._value, root) if place is None else self.name(place)
                text = roots[id(root)]
                if steps:  # many views may have one parent, as an array's rows do
                    if (parent := parents.get(id(a._parent))) is None:
                        parent = parents[id(a._parent)] = self._code.fresh()
                        lines.append(f"{parent} = {self._viewed(self._call(_as_numpys, text), steps[:-1])}")
                    text = self._viewed(parent, steps[-1:])
            lines.append(f"{name} = {text}")
        if self._caller is not None:
            return lines
        return lines + self._rows + [line for name, a in self.arrays.items() for line in self._as_original(a, name)]

    def _as_original(self, chosen: object, name: str) -> Iterator[str]:
        """What a branch or a loop has chosen is the object itself, if that outlives the call too."""
        flag = None
        for x, number, k in self._tracer.flow.identities.originals(chosen):
            outlives = self._world.origin(x) is not None or type(x) is Array and id(x) in self._made
            if outlives and (may_share(x, chosen) if type(x) is type(chosen) is Array else type(x) is not Array):
                flag = flag or self._output(number._value)
                yield f"{name} = {self._text(x)} if {flag} == {k} else {name}"

    # Everything else.

    def _text(self, x: Any) -> str:
        """An expression for what ``x`` stands for."""
        if (place := self._world.origin(x)) is not None:
            return self.name(place)
        if type(x) is Number or type(x) is Literal:
            return self.name(x) if type(x) is Number else self._text(x._number)
        if type(x) is Array and may_be_none(maybe := self._tracer.flow.unchecked(x)):
            return f"({self._text(maybe.value)} if {self._text(maybe.is_set)} else None)"
        if type(x) is tuple:
            return self._all_rows(x) or f"({''.join(f'{self._text(item)}, ' for item in x)})"
        if type(x) is str and MARK.search(x):
            return f"''.join({listed(map(self._filled, MARK.split(x)))})"
        if is_plain(x):
            return self._code.ref(x)
        if id(x) not in self._made:
            self._made[id(x)] = x, self._code.fresh()
            self._make(x, name := self._made[id(x)][1])
            self._lines += [] if type(x) is Array else self._as_original(x, name)
        return self._made[id(x)][1]

    def _all_rows(self, items: Sequence[object]) -> str | None:
        """If they are those of one large array, in order: NumPy makes them several times as fast as a line for each."""
        rows = [x for x in items if type(x) is Array and id(x) not in self._made and self._world.origin(x) is None]
        whole = rows[0]._parent if rows and len(rows) == len(items) else None
        if whole is None or not is_static(whole.shape) or whole.ndim < 2 or not self._is_large(whole):
            return None
        if len(whole) != len(rows) or any(x._parent is not whole or x._view.row != k for k, x in enumerate(rows)):
            return None
        self._rows.append(f"{(name := self._code.fresh())} = tuple({self._call(_as_numpys, self._text(whole))})")
        self._made.update((id(x), (x, f"{name}[{k}]")) for k, x in enumerate(rows))
        return name

    def _filled(self, piece: str) -> str:
        if piece not in self._tracer.texts:
            return self._code.ref(piece)
        self._tracer.shown.add(piece)
        how, value, spec = self._tracer.texts[piece]
        return self._call(how, self._text(value), *map(self._code.ref, spec))

    def _make(self, x: Any, name: str) -> None:
        """An object that the function has made. What can be in a circle is named first, and filled afterwards."""
        kind, lines = type(x), self._lines
        if kind is Array:
            self.arrays[name] = x
        elif isinstance(x, Variable) and not isinstance(x, SharedVariable):
            lines.append(f"{name} = {self._text(lift([x])[0]) if is_tensor(x) else self._call(Kept, self._output(x))}")
        elif issubclass(kind, Made):
            lines.append(f"{name} = {self._made_by_scipy(x)}")
        elif kind is list or kind is containers.Items:
            lines.append(f"{name} = []")
            items = list(list.__iter__(x))
            lines.append(f"{name} += {self._all_rows(items) or listed(map(self._item, items))}")
        elif kind is tables.Table:
            lines.append(f"{name} = {self._call(tables.as_lists, self._on_host(x.numbers._value), str(x.cell.weak))}")
        elif issubclass(kind, piles.Held):
            lines.append(f"{name} = {self._held(x)}")
        elif kind is dict:
            lines.append(f"{name} = {{}}")
            lines.append(f"{name} |= {{{', '.join(f'{self._text(k)}: {self._text(y)}' for k, y in x.items())}}}")
        elif self._world.is_mirrored(x) and not isinstance(x, type):
            self._instance(x, name)
        elif kind is types.FunctionType and (x.__closure__ or self._world.is_users_method(x)):
            self._function(x, name)
        else:
            lines.append(f"{name} = {self._other(x)}")

    def _held(self, x: piles.Held) -> str:
        if type(x) is piles.Bucket:
            raise _cannot_leave("One of the lists that a traced index has chosen among")
        columns = [self._on_host(column._value) for column in x.in_order().values()]
        if isinstance(x, piles.Pile):
            return self._call(x.__class__, self._call(x.holds.items, *columns))
        return self._call(x.holds.rows, str(len(x)), *columns)

    def _made_by_scipy(self, x: Made) -> str:
        if x._recipe is None:
            is_constant = x._variable is None
            return self._call(copy.deepcopy, self._code.ref(x._sample)) if is_constant else self._output(x._variable)  # type: ignore[arg-type]
        make, groups = x._recipe
        return self._call(
            make, *(listed(self.name(y) if type(y) is Place else self._text(y) for y in g) for g in groups)
        )

    def _item(self, x: object) -> str:
        if type(x) is not Rows:
            return self._text(x)
        if self._caller is not None and x.form is None:
            return f"*{self._output(x.stack._value)}" + ("" if x.mask is None else f"[{self._on_host(x.mask._value)}]")
        stack = self._on_host(x.stack._value)
        stack += "" if x.mask is None else f"[{self._on_host(x.mask._value)}]"
        if x.form is not None:
            return f"*{self._call(x.form.items_of, stack)}"
        return f"*{stack}.tolist()" if x.weak else f"*{stack}"

    def _instance(self, x: object, name: str) -> None:
        if (real := mirrors.real_class(type(x))) is type(x):
            raise _cannot_leave(f"A {real.__name__}, whose class is defined inside the function,")
        base = containers.base_of(real)
        items = "()" if base is object else listed(map(self._text, containers.contents(base, x)))
        self._lines.append(f"{name} = {self._call(mirrors.blank, self._code.ref(real), items)}")
        if base not in (object, tuple):
            self._lines.append(self._call(containers.fill, name, self._code.ref(base), items))
        if (fields := mirrors.fields_of(real)) is not None and vars(x):
            self._lines.append(f"{self._call(fields, name)}.update({self._text(dict(vars(x)))})")

    def _function(self, x: types.FunctionType, name: str) -> None:
        ref, cells = self._code.ref, x.__closure__ or ()
        fresh = [cell for cell in cells if id(cell) not in self._made and self._world.origin(cell) is None]
        for cell in fresh:
            self._made[id(cell)] = cell, self._let(self._call(types.CellType))
        names = x.__globals__ if (place := self._world.origin(x.__globals__)) is None else place.value
        operands = ref(x.__code__), ref(names), ref(x.__name__), self._text(x.__defaults__), self._text(cells)
        self._lines.append(f"{name} = {self._call(types.FunctionType, *operands)}")
        self._lines.append(f"{name}.__kwdefaults__ = {self._text(x.__kwdefaults__)}")
        self._lines.append(f"{name}.__dict__ = {self._text(dict(vars(x)))}")
        for cell in fresh:
            if (value := mirrors.held(cell)) is not MISSING:
                self._lines.append(f"{self._made[id(cell)][1]}.cell_contents = {self._text(value)}")

    def _other(self, x: Any) -> str:
        ref, tracer = self._code.ref, self._tracer
        if isinstance(x, np.ndarray):
            if x.dtype.hasobject and not all(map(is_plain, x.flat)):
                raise _cannot_leave("An array of objects")
            return f"{ref(x)}.copy('K')"
        if isinstance(x, (np.random.Generator, np.random.RandomState)) and x in tracer.seeded:
            state = self._output(tracer.top.states[x]) if x in tracer.top.states else self.name(tracer.seeded[x])
            return self._call(_generator, ref(x), state)
        if isinstance(x, type) and mirrors.is_users_class(x) and x.__bases__ != (tuple,):
            raise _cannot_leave(f"The class {x.__name__}, which is defined inside the function,")
        if isinstance(x, types.ModuleType) and sys.modules.get(x.__name__) is not x:
            return self._call(_rebuilt, *map(self._text, (types.ModuleType, (x.__name__,), vars(x), [], [])))
        if isinstance(x, (type, types.FunctionType, types.ModuleType, np.ufunc)):
            return ref(x)
        if type(x).__module__.startswith("tensorfuse.numpy._methods"):
            raise _cannot_leave("An array's .flat or .flags")
        if libraries.is_constant(x) and not isinstance(x, (Decorated, tuple)):
            return ref(x)
        try:
            recipe = x.__reduce_ex__(4)
        except TypeError:
            raise _cannot_leave(f"A {type(x).__name__}") from None
        if isinstance(recipe, str):
            return ref(x)
        if not any(part is not None for part in recipe[2:]):  # as of a named tuple: there is nothing to fill in
            return f"{self._text(recipe[0])}(*{self._text(recipe[1])})"
        parts: list[Any] = [*recipe, None, None, None]
        return self._call(_rebuilt, *map(self._text, (*parts[:3], list(parts[3] or ()), list(parts[4] or ()))))


def _cannot_leave(what: str) -> TracingError:
    return TracingError(
        f"{what} cannot be returned from a traced function, or kept by it. Use arrays, numbers, lists, dicts, and "
        "objects of classes that are defined outside it."
    )


def _as_numpys(x: object) -> object:
    return np.asarray(to_numpy(x))


def _generator(model: np.random.Generator | np.random.RandomState, state: NumpyArray) -> object:
    set_state(generator := copy.deepcopy(model), state)
    return generator


def _rebuilt(
    make: Callable[..., Any],
    args: Sequence[object],
    state: Any,
    items: list[object],
    pairs: list[tuple[object, object]],
) -> object:
    """As a pickle would be loaded."""
    return copy.copy(_Recipe((make, args, state, iter(items) if items else None, iter(pairs) if pairs else None)))


class _Recipe(NamedTuple):
    parts: tuple[object, ...]

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return self.parts
