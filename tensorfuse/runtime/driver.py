"""Generate the straight-line Python that runs a plan: host arithmetic, kernels, host nodes, then the commit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from tensorfuse.backend import integers, interrupts
from tensorfuse.backend.contract import Backend, Form, Kernel, Natives, Region
from tensorfuse.backend.integers import is_int, is_scalar_step
from tensorfuse.backend.source import Source, listed
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.traversal import Graph, frontier
from tensorfuse.graph.variable import Apply, Constant, Variable
from tensorfuse.ops.axes import Dim, with_pattern
from tensorfuse.ops.constants import tensor_type
from tensorfuse.ops.control import Cond, Loop
from tensorfuse.ops.evaluate import CheckFailed, run_node
from tensorfuse.ops.index import Wrap, pick
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.build import Plan
from tensorfuse.plan.check_flag import has_checks, with_flag
from tensorfuse.plan.memory import Aliases, partial_writes
from tensorfuse.runtime.schedule import Schedule

_NAMES = {"asarray": np.asarray, "CheckFailed": CheckFailed, "writing": interrupts.writing}
_NAMES |= {"hold": interrupts.hold, "release": interrupts.release}


@dataclass
class Report:
    """What ``explain`` tells."""

    kernels: list[tuple[Region, Kernel]] = field(default_factory=list)
    #: The shapes of a region's inputs, where the arguments' types give all of them.
    shapes: dict[Region, tuple[tuple[int, ...], ...]] = field(default_factory=dict)
    host_nodes: list[Apply] = field(default_factory=list)
    driven: list[Apply] = field(default_factory=list)
    scalar_steps: int = 0


def build(
    plan: Plan, storages: Sequence[Storage], backend: Backend, report: Report, natives: Natives
) -> Callable[..., list[Any]]:
    """A function from the arguments to the results that also commits the updates."""
    task, graph = plan.task, plan.graph
    arguments, states = graph.inputs[: task.n_arguments], graph.inputs[task.n_arguments :]
    results, new = graph.outputs[: task.n_results], graph.outputs[task.n_results :]
    forms = {x: Form.ENGINE if i in natives.arguments else Form.HOST for i, x in enumerate(arguments)}
    driver = _Driver(graph, backend, report, forms, task.as_written)
    driver.declared = {x: shape for x, shape in zip(arguments, task.declared, strict=False) if _is_whole(shape)}
    driver.storages = dict(zip(states, storages, strict=True))
    updates = {states[i]: value for i, value in zip(task.updated, new, strict=True)}
    driver.wants = dict.fromkeys(results, Form.HOST) | {x: Form.STATE if backend.holds(x) else Form.HOST for x in new}
    driver.wants |= {x: Form.ENGINE for x in results if natives.results and backend.holds(x)}
    driver.updates, driver.results = updates, results
    driver.in_place = {old: value for (old, value), same in zip(updates.items(), plan.keeps_shape, strict=True) if same}
    driver.in_place |= {arguments[i]: results[k] for k, i, _ in natives.overwrites}
    driver.in_part = {results[k] for k, _, in_part in natives.overwrites if in_part}
    code = driver.code
    with code.block(f"def run({', '.join(driver.parameters)})"):
        if not updates:
            driver.run_reading()
            if driver.writes:
                code.line("writing.last()")
            code.line(f"return {listed(map(driver.final, results))}")
        else:
            with code.block("try"):
                driver.run()
                values = code.let(listed(map(driver.final, results)))
                driver.commit(() if driver.committed else updates)
                code.line(f"return {values}")
            with code.block("finally"):
                code.line("release()" if driver.writes else "pass")
    return driver.only_kernel(results) or code.function("run")


def _is_whole(shape: tuple[int | None, ...] | None) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and None not in shape


class _Driver:
    def __init__(
        self, graph: Graph, backend: Backend, report: Report, forms: dict[Variable, Form], as_written: bool
    ) -> None:
        self.graph, self.backend, self.report, self.as_written = graph, backend, report, as_written
        self.code, self.raises = Source(_NAMES), backend.eager or backend.checks_first
        self.parameters = [self.code.fresh("a") for _ in forms]
        #: For each variable, its name in each form that has been needed; the form that it was made in comes first.
        self.names = {x: {form: name} for (x, form), name in zip(forms.items(), self.parameters, strict=True)}
        self.schedule = Schedule(graph, backend, [x for x, form in forms.items() if form in (Form.HOST, Form.INT)])
        self.storages: dict[Variable, Storage] = {}
        self.declared: dict[Variable, tuple[int, ...]] = {}
        self.wants: dict[Variable, Form] = {}
        self.in_place: dict[Variable, Variable] = {}
        self.in_part: set[Variable] = set()
        self.updates: dict[Variable, Variable] = {}
        self.results: list[Variable] = []
        self.writes = self.committed = False
        #: In a call that updates nothing, the statements that read shared variables.
        self.reads: list[str] | None = None
        self.last_kernel: tuple[Kernel, list[str], list[Variable]] | None = None
        self.checks = dict.fromkeys(graph.checks)

    # Forms of values.

    def home(self, x: Variable) -> Form:
        if x in self.storages:
            return Form.STATE if self.backend.holds(x) else Form.HOST
        if isinstance(x, Constant):
            return Form.INT if is_int(x) else Form.HOST
        return next(iter(self.names[x]))

    def get(self, x: Variable, form: Form) -> str:
        form = Form.INT if form is Form.SIZE else form
        if isinstance(x, Constant) and form is Form.INT:
            return f"({x.data.item()!r})"
        if isinstance(x, Constant) and form is Form.HOST:
            return self.code.ref(x.data)
        names = self.names.get(x, {})
        if form not in names:
            name = self.code.let(self._conversion(x, form))
            self.names.setdefault(x, {})[form] = name
        return self.names[x][form]

    def _conversion(self, x: Variable, form: Form) -> str:
        ref, backend, home = self.code.ref, self.backend, self.home(x)
        if x in self.storages and form in (Form.HOST, Form.STATE):
            value = f"{ref(self.storages[x])}.read({ref(None if form is Form.HOST else backend.place)})"
            if self.reads is None:
                return value
            self.reads.append(f"{(name := self.code.fresh())} = {value}")
            return name
        if form is Form.INT:
            return f"{self.get(x, Form.HOST)}.item()"
        if form is Form.HOST and home is Form.INT:
            return f"asarray({self.get(x, home)}, {ref(np.dtype(x.dtype))})"
        if form is Form.HOST:
            return f"{ref(backend.download)}({self.get(x, Form.ENGINE)})"
        if form is Form.STATE:
            return f"{ref(backend.to_state)}({self.get(x, Form.ENGINE)})"
        if home is Form.STATE:
            return f"{ref(backend.from_state)}({self.get(x, home)})"
        return f"{ref(backend.upload)}({self.get(x, Form.HOST)})"

    def result(self, x: Variable) -> str:
        name = self.get(x, Form.HOST)
        if not is_tensor(x):
            return f"{self.code.ref(copy.deepcopy)}({name})" if x.owner is None else name
        return name if x.ndim else f"asarray({name})"

    def final(self, x: Variable) -> str:
        """A result of the function."""
        if self.wants[x] is not Form.ENGINE:
            return self.result(x)
        return f"{self.code.ref(self.backend.to_native)}({self.get(x, Form.ENGINE)})"

    def _stored(self, old: Variable) -> str:
        """A shared variable's ``copies`` after the call."""
        new, place = self.updates[old], self.backend.place
        if place is None and self.home(new) is Form.STATE:
            self.names[new][Form.HOST] = self.names[new][Form.STATE]  # the host is this engine's place
        if place is None or not self.backend.holds(new) or self.home(new) not in (Form.ENGINE, Form.STATE):
            return f"{{None: {self.result(new)}}}"
        place.storages.add(self.storages[old])
        return f"{{{self.code.ref(place)}: {self.get(new, Form.STATE)}}}"

    def commit(self, variables: Collection[Variable]) -> None:
        """One statement, whose stores call nothing: no handler runs between them, and none of them can fail."""
        targets = [f"{self.code.ref(self.storages[old])}.copies" for old in variables]
        values = list(map(self._stored, variables))
        if targets and self.writes and self.backend.defers_writes:
            values = list(map(self.code.let, values))
            self.code.line("writing.last()")
        if targets and self.writes:
            targets, values = [*targets, "writing.undo", "writing.held"], [*values, "()", "False"]
        if targets:
            self.code.line(f"{', '.join(targets)}, = {', '.join(values)},")

    def only_kernel(self, results: list[Variable]) -> Any:
        """The kernel, if all that the generated code does is to pass the arguments to it and its results back."""
        if self.last_kernel is None or len(self.code.lines) != 3:
            return None
        kernel, operands, outputs = self.last_kernel
        direct = operands == self.parameters and outputs == results and all(x.ndim for x in results)
        return kernel if direct and self.raises and Form.ENGINE not in self.wants.values() else None

    # Steps.

    def run_reading(self) -> None:
        """Take the values under the lock, and work without it. A writer sees ``seen``, and leaves them as they are."""
        code, self.reads, start = self.code, [], len(self.code.lines)
        self.run()
        for x in self.results:
            self.get(x, self.wants[x])
        work, code.lines[start:] = code.lines[start:], []
        storages = list(map(code.ref, self.storages.values()))
        if self.reads:
            with code.block("while True"):
                code.line(f"group = {storages[0]}.group.root()")
                with code.block("with group.lock"), code.block("if group.merged is None"):
                    for line in (*self.reads, f"seen = {listed(f'{name}.copies' for name in storages)}", "break"):
                        code.line(line)
        code.lines += work

    def run(self) -> None:
        stages = self.schedule.stages
        last_use: dict[Variable, int] = {}
        self.engine_use = {x: len(stages) for x, form in self.wants.items() if form is Form.ENGINE}
        for level, (host, engine) in enumerate(stages):
            last_use.update((x, level) for node in (*host, *engine) for x in node.inputs)
            for node in (*engine, *(node for node in host if getattr(node.op, "bodies", ()))):
                self.engine_use.update((x, max(level, self.engine_use.get(x, 0))) for x in node.inputs)
        self._check([x for x in self.checks if x.owner is None])
        for level, (host, engine) in enumerate(stages):
            for node in host:
                self._host_step(node)
                self._check(node.outputs)
            if engine:
                made = [x for node in engine for x in node.outputs]
                self._region(engine, {x for x in made if last_use.get(x, level) > level}, level)

    def _check(self, variables: Sequence[Variable]) -> None:
        for x in variables:
            if x in self.checks:
                self.code.line(f"if not {self.get(x, Form.INT)}: raise CheckFailed")

    def _bind(self, outputs: Sequence[Variable], forms: Sequence[Form], expression: str) -> None:
        names = [self.code.fresh() for _ in outputs]
        self.code.line(f"{listed(names)} = {expression}")
        self.names.update((x, {form: name}) for x, form, name in zip(outputs, forms, names, strict=True))

    def _host_step(self, node: Apply) -> None:
        op, out = node.op, node.outputs[0]
        text = integers.template(node, out not in self.schedule.from_shapes) if is_scalar_step(node) else None
        if isinstance(op, Dim):
            (x,) = node.inputs
            form = Form.HOST if self.home(x) is Form.INT else self.home(x)
            length = f"{self.get(x, form)}.shape[{op.axis}]"
            self.names[out] = {Form.INT: self.code.let(f"int({length})" if form is Form.ENGINE else length)}
        elif text is not None:
            self.report.scalar_steps += 1
            self.names[out] = {Form.INT: self.code.let(text.format(*(self.get(x, Form.INT) for x in node.inputs)))}
        elif isinstance(op, (Loop, Cond)):
            self.report.driven.append(node)
            (self._driven_loop if isinstance(op, Loop) else self._driven_cond)(node)
        elif isinstance(op, Wrap):
            self.report.scalar_steps += 1
            index, n = self.get(node.inputs[0], Form.HOST), self.get(node.inputs[1], Form.INT)
            self.names[out] = {Form.HOST: self.code.let(f"{self.code.ref(op.compute)}({index}, {n})")}
        else:
            if is_scalar_step(node) and self.backend.supports(node):
                self.report.scalar_steps += 1
            else:
                self.report.host_nodes.append(node)
            operands = listed(self.result(x) if is_tensor(x) else self.get(x, Form.HOST) for x in node.inputs)
            may_not_fit = bool(self.checks) or not self.declared  # or else the plan has proved that the shapes do
            run = f"{self.code.ref(run_node)}({self.code.ref(node)}, {operands}, {may_not_fit})"
            self._bind(node.outputs, [Form.HOST] * node.nout, run)

    def _region(self, nodes: list[Apply], used_later: set[Variable], level: int) -> None:
        made = dict.fromkeys(x for node in nodes for x in node.outputs)
        outputs = [x for x in made if x in used_later or x in self.wants]
        checks = [x for x in self.checks if x in made]
        inputs = frontier([*outputs, *checks], made)
        writes = self._writes(made, inputs) if level == len(self.schedule.stages) - 1 else {}
        inputs = list(dict.fromkeys([*inputs, *writes]))
        sizes = {node.inputs[i] for node in nodes for i in node.op.sizes(node)} | self.schedule.from_shapes
        forms = [Form.SIZE if x in sizes else self.home(x) for x in inputs]
        wants = [self._want(x, x in used_later, level) for x in outputs]
        position = {x: i for group in (inputs, outputs) for i, x in enumerate(group)}
        held = [old for old in writes if old not in self.storages or forms[position[old]] is Form.STATE]
        pairs = {position[writes[old]]: position[old] for old in held}
        is_closed = all(x.owner is None and x.type.unsized is x.type for x in inputs)
        graph = (Graph if is_closed else Graph.cut)(inputs, outputs, checks)
        flagged = not self.raises and has_checks(graph)
        if flagged:
            graph, wants = with_flag(graph, pairs), [*wants, Form.HOST]
        in_part = frozenset(k for k in pairs if outputs[k] in self.in_part)
        region = Region(graph, forms, wants, pairs, self.as_written, in_part)
        kernel = self.backend.compile(region)
        self.report.kernels.append((region, kernel))
        self.report.host_nodes += filter(self.backend.calls_host, graph.all_nodes())
        if Form.SIZE not in forms and all(x in self.declared or not x.ndim for x in inputs):
            self.report.shapes[region] = tuple(self.declared.get(x, ()) for x in inputs)

        ref, written = self.code.ref, {inputs[i]: outputs[k] for k, i in pairs.items()}
        operands = [
            self.code.let(f"{ref(self.storages[x])}.writable({ref(self.backend.place)})")
            if x in written and x in self.storages
            else self.get(x, form)
            for x, form in zip(inputs, forms, strict=True)
        ]
        self.last_kernel = kernel, operands, outputs
        self.writes |= bool(written)
        if at_once := bool(written) and not self.backend.eager and not self.backend.defers_writes:
            # The old buffers will be gone, so all that could still fail comes first.
            for x in self.results:
                if x not in made:
                    self.get(x, self.wants[x])
            for old, new in self.updates.items():
                if new not in made:
                    self._stored(old)
            self.code.line("hold()")
        flag = tensor_type("bool", ())()
        self._bind([*outputs, flag] if flagged else outputs, wants, f"{ref(kernel)}({', '.join(operands)})")
        if flagged:
            with self.code.block(f"if not {self.get(flag, Form.HOST)}"):
                self.commit(written)  # their values are the old ones
                self.code.line("raise CheckFailed")
        if at_once:
            self.commit(self.updates)
            self.committed = True

    def _want(self, x: Variable, used_later: bool, level: int) -> Form:
        final = self.wants.get(x, Form.HOST)
        if self.engine_use.get(x, level) > level and not is_int(x) or used_later and final is Form.STATE:
            return Form.ENGINE
        return final

    def _writes(self, made: dict[Variable, None], inputs: list[Variable]) -> dict[Variable, Variable]:
        """The updates that the last region may make in place: nothing else can still see the old value."""
        aliases = Aliases(self.schedule.nodes)
        held = [x for x in (*inputs, *self.wants) if x.owner is not None and x not in made]
        seen = set().union(*(aliases[x] for x in held))
        whole = self.backend.writes_at_once or self.backend.defers_writes
        fit = {old: new for old, new in self.in_place.items() if whole or partial_writes(new, old)}
        return {old: new for old, new in fit.items() if new in made and old not in seen}

    # Loops and conditionals that the engine cannot run alone. Their bodies still run on it.

    def _moving(self, x: Variable) -> Form:
        return Form.INT if is_int(x) else Form.ENGINE if self.backend.holds(x) else Form.HOST

    def _body(self, graph: Graph, forms: Sequence[Form], wants: Sequence[Form]) -> Callable[..., list[Any]]:
        driver = _Driver(graph, self.backend, self.report, dict(zip(graph.inputs, forms, strict=True)), self.as_written)
        driver.wants = {
            x: Form.HOST if form is Form.INT else form for x, form in zip(graph.outputs, wants, strict=True)
        }
        with driver.code.block(f"def body({', '.join(driver.parameters)})"):
            driver.run()
            driver.code.line(f"return {listed(map(driver.get, graph.outputs, wants))}")
        return driver.code.function("body")

    def _passed(self, operands: Sequence[Variable]) -> tuple[list[Form], list[str]]:
        forms = [Form.STATE if self.home(x) is Form.STATE else self._moving(x) for x in operands]
        return forms, list(map(self.get, operands, forms))

    def _driven_cond(self, node: Apply) -> None:
        forms, operands = self._passed(node.inputs[1:])
        wants = list(map(self._moving, node.outputs))
        true, false = (self.code.ref(self._body(body, forms, wants)) for body in node.op.bodies)
        condition = self.get(node.inputs[0], Form.INT)
        self._bind(node.outputs, wants, f"({true} if {condition} else {false})({', '.join(operands)})")

    def _driven_loop(self, node: Apply) -> None:
        op: Loop = node.op
        firsts, outer = node.inputs[1 : 1 + op.n_carry], node.inputs[1 + op.n_carry :]
        carries, elements, constants = op.split(op.body.inputs)
        step, sequences = tensor_type("int64", ())(), [x.type() for x in outer[: op.n_seq]]
        picked = [with_pattern(pick(x, step), e.broadcastable) for x, e in zip(sequences, elements, strict=True)]
        graph = Graph([step, *carries, *sequences, *constants], *op.body.inline([*carries, *picked, *constants]))
        forms, operands = self._passed(outer)
        wants = list(map(self._moving, node.outputs))
        body = self._body(graph, [Form.INT, *wants[: op.n_carry], *forms], wants + [Form.INT] * op.until)
        runner = partial(_run_loop, op, body, self.backend, [*wants[: op.n_carry], *forms])
        first = listed(map(self.get, firsts, wants))
        n = self.get(node.inputs[0], Form.INT)
        self._bind(node.outputs, wants, f"{self.code.ref(runner)}({n}, {first}, {listed(operands)})")


def _stack(backend: Backend, y: Variable, values: list[Any]) -> Any:
    if len({tuple(map(int, value.shape)) for value in values}) > 1:
        raise CheckFailed
    return backend.stack(values) if backend.holds(y) else np.stack(values)


def _no_steps(op: Loop, backend: Backend, forms: list[Form], operands: list[Any]) -> list[Any]:
    """Empty results. Their other lengths may depend on values, so the interpreter is asked."""
    to_host = {Form.ENGINE: backend.download, Form.STATE: backend.fetch}
    values = [to_host[form](x) if form in to_host else x for form, x in zip(forms, operands, strict=True)]
    values = [np.asarray(x, y.dtype) if is_int(y) else x for x, y in zip(values, op.body.inputs, strict=True)]
    empty = op.compute(0, *values)[op.n_carry :]
    return [backend.upload(x) if backend.holds(y) else x for x, y in zip(empty, op.results, strict=True)]


def _run_loop(
    op: Loop,
    body: Callable[..., list[Any]],
    backend: Backend,
    forms: list[Form],
    n: int,
    carries: list[Any],
    fixed: list[Any],
) -> list[Any]:
    if not n:
        return carries + (_no_steps(op, backend, forms, carries + fixed) if op.results else [])
    columns: list[list[Any]] = [[] for _ in op.results]
    for t in range(n)[:: -1 if op.reverse else 1]:
        values = body(t, *carries, *fixed)
        carries = values[: op.n_carry]
        for column, value in zip(columns, values[op.n_carry :], strict=False):
            column.append(value)
        if op.until and values[-1]:
            break
    for column in columns:
        if op.reverse:
            column.reverse()
        if op.padded:
            column += column[-1:] * (n - len(column))
    return carries + [_stack(backend, y, column) for y, column in zip(op.results, columns, strict=True)]
