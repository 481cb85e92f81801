"""Draws from NumPy's generators inside a loop, by NumPy's own functions in C, so that they are the same numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from tensorfuse.codegen.arrays import Array, Buffer, apply, cast, number
from tensorfuse.codegen.builder import Builder, Value
from tensorfuse.codegen.kernels.frames import Given, Routine
from tensorfuse.codegen.lengths import Length
from tensorfuse.codegen.lower import host
from tensorfuse.codegen.lower.graphs import Lowering
from tensorfuse.codegen.lower.writer import Steps
from tensorfuse.codegen.steps import Branch, Call
from tensorfuse.graph.variable import Apply
from tensorfuse.ops.generators import GeneratorDraw, GeneratorState

#: The bit generators for which the host has ``next64``, ``next32`` and ``double``.
BITS = ("PCG64", "MT19937")
#: Each parameter's default, and the values with which it surely draws: from the first, and below the second.
_ANY, _POSITIVE = (-1e300, 1e300), (1e-300, 1e300)
_SHIFTED = {"loc": (0.0, _ANY), "scale": (1.0, _POSITIVE)}


class _Recipe(NamedTuple):
    function: str
    parameters: dict[str, tuple[float, tuple[float, float]]] = {}  # noqa: RUF012


_BOTH = {
    "uniform": _Recipe("uniform", {"low": (0.0, _ANY), "high": (1.0, _ANY)}),
    "poisson": _Recipe("poisson", {"lam": (1.0, (0.0, 1e18))}),
    **{name: _Recipe(name, _SHIFTED) for name in ("laplace", "gumbel", "logistic")},
}
_INTEGERS = _Recipe("bounded_uint64_fill", {"low": (0, _ANY), "high": (0, _ANY)})
_GENERATOR = _BOTH | {
    "random": _Recipe("standard_uniform"),
    "integers": _INTEGERS,
    "normal": _Recipe("normal", _SHIFTED),
    "lognormal": _Recipe("lognormal", {"mean": (0.0, _ANY), "sigma": (1.0, _POSITIVE)}),
    "exponential": _Recipe("exponential", {"scale": (1.0, _POSITIVE)}),
    "gamma": _Recipe("gamma", {"shape": (1.0, _POSITIVE), "scale": (1.0, _POSITIVE)}),
    "standard_gamma": _Recipe("standard_gamma", {"shape": (1.0, _POSITIVE)}),
    "beta": _Recipe("beta", {"a": (1.0, _POSITIVE), "b": (1.0, _POSITIVE)}),
    "binomial": _Recipe("binomial", {"p": (0.0, (0.0, 1 + 2**-52)), "n": (0, (0, 2**62))}),
    **{name: _Recipe(name, {"df": (1.0, _POSITIVE)}) for name in ("chisquare", "standard_t")},
    **{name: _Recipe(name) for name in ("standard_normal", "standard_exponential", "standard_cauchy")},
}
#: ``RandomState`` keeps older methods, which NumPy does not export. Those that start with "old" are written below.
_LEGACY = _BOTH | {
    **dict.fromkeys(("random", "random_sample"), _Recipe("standard_uniform")),
    **dict.fromkeys(("normal", "standard_normal"), _Recipe("old normal", _SHIFTED)),
    **dict.fromkeys(("exponential", "standard_exponential"), _Recipe("old exponential", {"scale": (1.0, _POSITIVE)})),
    "randint": _INTEGERS,
}
_WEIGHTED = _Recipe("old choice")


def recipe_for(node: Apply) -> _Recipe | None:
    if not isinstance(op := node.op, GeneratorDraw) or op.kind.bits not in BITS:
        return None
    dtypes = {name: x.dtype for name, x in zip(op.names, node.inputs[1:], strict=False)}
    usual = dict(dtype=op.dtype, method="zig", endpoint=False, replace=True)
    if op.dtype not in ("float64", "int64") or not usual.items() >= dict(op.options).items():
        return None
    if op.method == "choice" and "p" in dtypes:
        return _WEIGHTED if dtypes["p"] == "float64" and op.size_rank is None else None
    found = _INTEGERS if op.method == "choice" else (_LEGACY if op.kind.legacy else _GENERATOR).get(op.method)
    whole = dtypes if found is _INTEGERS else dtypes.keys() & {"n"}
    fits = all(dtype[0] == "i" or dtype[0] == "f" and name not in whole for name, dtype in dtypes.items())
    return found if fits else None


class DrawKernel(NamedTuple):
    """Its arguments are the routines, the state, the count, each parameter with its stride, and the result."""

    function: str
    legacy: bool
    parameters: tuple[str, ...]  # their dtypes
    dtype: str

    def write(self, code: Builder, given: Given) -> None:
        function, *nexts = (given.routine() for _ in range(4))
        spare, count = given.buffer(), given.number()
        state = spare.at(4 * self.legacy)
        columns = [(given.buffer(), given.number(), dtype) for dtype in self.parameters]
        result, bits = given.buffer(), code.alloc("int64", 5)  # NumPy's bitgen_t
        for k, word in enumerate([state, *nexts, nexts[0]]):
            bits.at(k).store(word)

        def uniform() -> Value:
            return code.call(nexts[2], "float64", [state])

        if self.function == "old choice":
            result.store(_weighted(code, uniform(), columns[0][0], count))
            return
        with code.when(count > 0), code.loop(0, count) as step:
            values = [x.at(step.index * stride, dtype).load(dtype) for x, stride, dtype in columns]
            self._one(code, result.at(step.index), function, bits, values, uniform, spare)

    def _one(
        self,
        code: Builder,
        target: Value,
        function: Value,
        bits: Value,
        values: list[Value],
        uniform: Callable[[], Value],
        spare: Value,
    ) -> None:
        if self.function == "bounded_uint64_fill":
            (low, high), is_masked = values, code.constant(self.legacy, "int32")
            code.run(function, [bits, low, high - low - 1, code.integer(1), is_masked, target])
        elif self.function == "old normal":
            target.store(values[0] + values[1] * _polar(code, uniform, spare))
        elif self.function == "old exponential":
            target.store(values[0] * -code.call("log", "float64", [-uniform() + 1]))
        else:
            if self.function == "uniform":
                values[1] -= values[0]
            if self.function == "binomial":  # it keeps its constants there, unless the first word is 0
                values.append(memory := code.alloc("int64", 32))
                memory.store(code.integer(0))
            target.store(code.call(function, self.dtype, [bits, *values]))


def _polar(code: Builder, uniform: Callable[[], Value], kept: Value) -> Value:
    """Marsaglia's method gives two. One may be ``kept``, as the word two further on says."""
    result, spare = code.alloc("float64"), kept.at(2)
    with code.when(spare.load().differs(0)) as otherwise:
        result.store(kept.load("float64"))
        kept.store(code.integer(0))
        spare.store(code.integer(0))
    with code.inside(otherwise):
        zero = code.constant(0, "float64")
        with code.loop(0, code.integer(2**62), [zero] * 3) as trial:
            x, y = (uniform() * 2 - 1 for _ in range(2))
            square = x * x + y * y
            trial.carried, trial.until = [x, y, square], (square < 1) & square.differs(0)
        x, y, square = trial.carried
        factor = (code.call("log", "float64", [square]) * -2 / square).intrinsic("sqrt")
        result.store(factor * y)
        kept.store(factor * x)
        spare.store(code.integer(1))
    return result.load("float64")


def _weighted(code: Builder, u: Value, weights: Value, n: Value) -> Value:
    """The count of the running totals that are at most ``u``, once the last of them is 1."""
    with code.loop(0, n, [u.like(0)]) as step:
        step.carried = [step.carried[0] + weights.at(step.index).load("float64")]
    (whole,) = step.carried
    with code.loop(0, n, [u.like(0), code.integer(0)]) as step:
        total = step.carried[0] + weights.at(step.index).load("float64")
        step.carried, step.until = [total, step.index], total / whole > u
    return step.carried[1]


def _parameters(recipe: _Recipe, given: dict[str, Array]) -> list[Array]:
    if recipe is _WEIGHTED:
        return [given["p"]]
    if recipe is _INTEGERS and "high" not in given:
        given = {"high": next(iter(given.values()))}
    dtypes = {name: "int64" if type(default) is int else "float64" for name, (default, _) in recipe.parameters.items()}
    return [cast(given.get(name) or number(recipe.parameters[name][0], d), d) for name, d in dtypes.items()]


def _tests(steps: Steps, recipe: _Recipe, values: Sequence[Array], given: dict[str, Array]) -> list[Array]:
    """If these hold, NumPy raises no error."""

    def within(x: Array, low: float, high: float) -> Array:
        x = cast(x, "float64")
        ends = (apply(op, "bool", x, number(end, "float64")) for op, end in (("ge", low), ("lt", high)))
        return apply("and", "bool", *ends)

    if recipe is _WEIGHTED:
        (p,), n = values, cast(given["a"], "int64")
        length = steps.reduced("add", number(1, "int64").stretched(p.shape), [0])
        return [
            within(p, 0, 2),
            within(steps.reduced("add", p, [0]), 1 - 1e-9, 1 + 1e-9),
            apply("eq", "bool", n, length),
        ]
    tests = [within(x, *ends) for x, (_, ends) in zip(values, recipe.parameters.values(), strict=True)]
    return tests + ([apply("lt", "bool", *values)] if "high" in recipe.parameters else [])


def draw(t: Lowering, node: Apply, old: Array, *operands: Array) -> list[Array]:
    """The state moves on in place. Parameters that NumPy may refuse are left to it."""
    steps, recipe, kind = t.steps, recipe_for(node), node.op.kind
    state = old if t.claim(node, node.inputs[0], old.whole_buffer) else steps.stored(old)
    result = host.room_for(node.outputs[1], t.sizes(node.inputs[1 + len(node.op.names) :]))
    given = dict(zip(node.op.names, operands, strict=False))
    values = [] if recipe is None else _parameters(recipe, given)
    if recipe is None or recipe is not _WEIGHTED and any(x.shape not in ((), result.shape) for x in values):
        host.call(steps, node, [state, *operands], [state, result])
        return [state, result]
    usual, unusual = Steps(t.schedule, steps.lines), Steps(t.schedule, steps.lines)
    _call(usual, recipe, kind, state, values, result)
    if not (tests := _tests(steps, recipe, values, given)):
        steps.items += usual.items
        return [state, result]
    host.call(unusual, node, [state, *operands], [state, result])
    each = [steps.reduced("and", x, range(len(x.shape))) if x.shape else x for x in tests]
    valid = steps.buffer(reduce(lambda a, b: apply("and", "bool", a, b), each))
    steps.items.append(Branch(valid, usual.items, unusual.items, is_rare=True))
    return [state, result]


def _call(
    steps: Steps, recipe: _Recipe, kind: GeneratorState, state: Array, values: Sequence[Array], result: Array
) -> None:
    function = "standard_uniform" if recipe.function.startswith("old") else recipe.function
    count = values[0].size if recipe is _WEIGHTED else result.size
    arguments: list[Length | Buffer | Routine] = [Routine("random", function)]
    arguments += [Routine("bits", f"{kind.bits}.{name}") for name in ("next64", "next32", "double")]
    arguments += [steps.buffer(state), count]
    for x in values:
        arguments += [steps.buffer(x), int(bool(x.shape))]
    arguments.append(steps.buffer(result))
    kernel = DrawKernel(recipe.function, kind.legacy, tuple(x.dtype for x in values), result.dtype)
    reads = {x for x in arguments[:-1] if isinstance(x, Buffer)}
    writes, cost = {steps.buffer(state), steps.buffer(result)}, 5 * count if count != 1 else 0
    steps.items.append(Call(kernel, arguments, 1, cost, False, reads, writes, steps.lines, 20))
