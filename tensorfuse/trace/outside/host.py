"""Calls of SciPy's and NumPy's code that has no traced form.

One that only computes becomes a node of the graph. A trial on stand-ins shows what it gives, and every call checks
that. If a call gives something else, nothing has been changed yet, so the function is traced again with what has been
learnt. Any other call is made at once, on real values: see ``foreign``.
"""

from __future__ import annotations

import inspect
import operator
import pickle
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tensorfuse.graph.handlers import raise_if_from_handler, tolerating
from tensorfuse.graph.hints import Array as NumpyArray
from tensorfuse.graph.types import Generic
from tensorfuse.graph.variable import Variable, user_line
from tensorfuse.numpy._core.array import Array, entangle, new, weak, wrap
from tensorfuse.numpy._core.numbers import Number, derive, pin
from tensorfuse.numpy._core.operands import is_differentiated, is_static, is_traced, operand, unwrapped
from tensorfuse.numpy._core.progress import CALLS, count_calls, in_first_steps, state_now
from tensorfuse.numpy._core.table import by_numpy, fill, xp
from tensorfuse.numpy._core.tracing import TracingError, current
from tensorfuse.ops.axes import Dim
from tensorfuse.ops.generators import state_of
from tensorfuse.ops.host import HostCall, Live, Result
from tensorfuse.trace.outside import foreign, libraries, sparse
from tensorfuse.trace.outside.crossing import Arguments, Form, Leaf, Made, Outcome, Unfit, assembled, filled, outcome_of
from tensorfuse.trace.outside.places import Place, is_plain
from tensorfuse.trace.outside.reach import Reach

if TYPE_CHECKING:
    from tensorfuse.trace.outside.world import World

#: For each call in the source and its operands' types: what it has given besides, or why no node can stand for it.
Seen = dict[Hashable, "list[Outcome] | Unfit"]
_SEEDS = {"rng", "seed", "random_state"}
#: They draw from ``np.random`` to estimate a norm.
_DRAWING = {"onenormest", "expm_multiply", "fractional_matrix_power", "logm"}
#: Methods of SciPy's objects that change nothing and draw nothing.
_COMPUTING = set(
    """
    __call__ __getitem__ __len__ __neg__ __abs__ cdf ccdf entropy expect fit icdf iccdf interval isf logcdf logccdf
    logpdf logpmf logsf mean median moment pdf pmf ppf sf stats std support var evaluate confidence_interval
    antiderivative derivative derivatives ev integral integrate roots find_simplex query apply inv magnitude solve
    convert copy cutdeg degree deriv integ linspace mapparms trim truncate
    dot matmat matvec rmatmat rmatvec multiply power sum diagonal trace transpose conj astype
    """.split()
)
_OPERATORS = [f"__{side}{name}__" for name in "add sub mul matmul truediv pow".split() for side in ("", "r")]


@dataclass
class Calls:
    """What one trace knows of its calls on the host."""

    #: Whether it rests on something that making the calls at once would not need.
    has_guessed: bool = False
    #: Whether it must start again, and make them so.
    is_abandoned: bool = False
    #: The keys in ``Seen`` of the nodes that are in no loop or branch.
    sites: list[Hashable] = field(default_factory=list)
    #: The real objects that each call uses.
    objects: list[tuple[str, list[Place]]] = field(default_factory=list)
    #: Those of them that are read only when the compiled work runs.
    nodes: list[tuple[str, list[Place]]] = field(default_factory=list)
    #: What it does that must not be done twice, and the first operands of the nodes that do.
    effects: list[str] = field(default_factory=list)
    callbacks: set[Variable] = field(default_factory=set)
    #: The copies that it has given to calls that were made at once.
    lent: list[tuple[weakref.ref[NumpyArray], NumpyArray]] = field(default_factory=list)


def before_an_effect(world: World, function: object, args: Sequence[object], label: str) -> None:
    """A wrong guess is mended by starting again, which is not possible once something has really happened."""
    if world.host.has_guessed and not (world.once or world.attempt.calls_at_once):
        world.learnt.seen.update(dict.fromkeys(world.host.sites, Unfit(label)))
        world.host.is_abandoned = True
        raise TracingError(f"{label} cannot be called here. Call it outside the function.")
    place = world.origin(args[0]) if function is setattr else None
    owner = getattr(function, "__self__", None) if place is None else place.value
    for user, places in world.host.nodes:
        if any(x.value is owner for x in places) and libraries.is_scipys(owner) and not only_computes(function):
            raise TracingError(f"{label} may change what {user} has yet to use. Do that outside the function.")
    if world.host.callbacks:  # those that have been reached come first
        world.trace.value_now(state_now(CALLS))


class Surprise(TracingError):
    """A call has given what the trace did not expect. The next trace will."""

    @classmethod
    def of(cls, what: str, effects: Sequence[str]) -> Surprise:
        why = f", and cannot start again, since it uses {effects[0]}" if effects else ""
        error = cls(f"The function was not traced for {what}{why}. Call it again.")
        vars(error)["_tensorfuse_repeatable"] = not effects
        return error


def is_repeatable(error: Exception) -> bool:
    """Whether it came from a call on the host, before anything had been changed."""
    return vars(error).pop("_tensorfuse_repeatable", False)


def only_computes(function: Any) -> bool:
    """Whether calling it again, or later, would make no difference."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if libraries.is_scipys(owner):
        return _is_computing_method(owner, name)
    if libraries.is_lapacks(function):
        return True
    if isinstance(function, np.ufunc):
        return any("O" not in types for types in function.types)
    module = libraries.module_of(function)
    if libraries.package_of(module) not in ("numpy", "scipy", "math", "cmath") or not libraries.is_pure(module, name):
        return False
    if name.startswith(("rand", "save", "load", "set", "use_", "show_", "register_")) or name.endswith("_plot_2d"):
        return False
    if name in _DRAWING:
        return False
    with suppress(TypeError, ValueError):
        return _SEEDS.isdisjoint(inspect.signature(function).parameters)
    return True


def _is_computing_method(owner: object, name: str) -> bool:
    if type(owner).__module__.startswith(("scipy.integrate._ode", "scipy.optimize")) and not isinstance(owner, dict):
        return False  # these step, or count their calls
    if name.endswith("cdf") and type(owner).__module__ == "scipy.stats._multivariate":
        return False  # by Monte Carlo
    converts = name.startswith(("as_", "get_", "to")) and name != "tofile"
    return name in _COMPUTING or name in _OPERATORS or converts


def call(world: World, function: Any, /, *args: object, **options: object) -> object:
    """Of a library's function or class."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "")
    module = ".".join(part for part in (libraries.module_of(function) or "").split(".") if not part.startswith("_"))
    label = libraries.lapack_name(function) or f"{module}.{name}".lstrip(".")
    if only_computes(function):
        with suppress(_AtOnce):
            return _computed(world, label, function, args, options)
    return foreign.call(world, function, args, options, label)


def method(world: World, owner: object, real: object, name: str, label: str, /, *args: Any, **options: Any) -> Any:
    """Of an object from outside, or one that the function has made. ``NotImplemented`` if it must be called at once."""
    has_parts = not _is_variable(owner) or any(is_differentiated(x._value) for x in args if type(x) is Array)
    if has_parts and libraries.is_sparse(real) and (product := sparse.product(owner, name, args, options)) is not None:
        return product
    if name == "__call__" and libraries.is_polynomial(type(real)) and len(args) == 1 and is_traced(args[0]):
        return libraries.polynomial_at(world, owner, type(real), args[0])
    is_maker = isinstance(real, type) and only_computes(real)
    is_maker = is_maker and (name.startswith("from_") or libraries.is_polynomial(cast(type, real)))
    if is_maker or libraries.can_be_made(real) and _is_computing_method(real, name):
        with suppress(_AtOnce):
            return _computed(world, label, foreign.call_method, (owner, name, *args), options)
    return NotImplemented


class _AtOnce(Exception):
    """No node can stand for the call."""


def _computed(
    world: World, label: str, function: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> object:
    flat = list(_leaves([*args, *options.values()]))
    values = [operand(x)._value for x in flat if is_traced(x)]
    if (world.attempt.calls_at_once or world.once) and world.trace.scope is world.trace.top:
        if not any(map(is_differentiated, [*values, *(x._tie for x in flat if _is_variable(x))])):
            raise _AtOnce
    try:
        given = Arguments(world, (tuple(args), dict(options)))
    except Unfit:
        if values or isinstance(function, type) or not all(map(_can_be_traced, flat)):
            raise _AtOnce from None
        world.host.has_guessed = True  # that a function among the arguments needs no traced value
        return _constant(world, label, function, args, options, calls_back=True)
    places = [x for x in given.fed if type(x) is Place]
    if not (given.made or any(map(is_traced, given.arrays))):
        if not places:
            return _constant(world, label, function, *filled(given.template, given.arrays, [], given.fed))
        if not given.arrays and any(libraries.is_sparse(x.value) for x in places):
            return _looked_up(world, label, function, given)
    try:
        return _node(world, label, function, given)
    except Unfit:
        raise _AtOnce from None


def _leaves(x: Any) -> Iterator[Any]:
    """By type, since an object that stands for a tuple is one leaf."""
    if issubclass(type(x), (list, tuple)):
        for item in x:
            yield from _leaves(item)
    else:
        yield x


def _looked_up(world: World, label: str, function: Callable[..., object], given: Arguments) -> object:
    """Each call computes it before the compiled work, which can then read a sparse result's parts in place."""
    template = given.template

    def run(*fed: object) -> object:
        args, options = filled(template, [], [], fed)
        return function(*args, **options)

    world.host.objects.append((label, [x for x in given.fed if type(x) is Place]))
    return world.shadow(foreign.look(world, run, list(map(pin, given.fed)), f"{label}()"))


def _is_variable(x: object) -> bool:
    return issubclass(type(x), Made) and x._variable is not None  # type: ignore[attr-defined]


def _can_be_traced(x: object) -> bool:
    return is_plain(x) or type(x) in (Array, Number, np.ndarray, dict, FunctionType, MethodType, partial)


def _constant(
    world: World,
    label: str,
    function: Callable[..., object],
    args: Sequence[object],
    options: Mapping[str, object],
    calls_back: bool = False,
) -> object:
    """A call on known values, which is made once."""

    def boxed(y: Any) -> object:
        if type(y) in (tuple, list):
            return type(y)(map(boxed, y))
        is_object = libraries.can_be_made(y) and (hasattr(y, "__dict__") or not isinstance(y, tuple))
        return SimpleNamespace(boxed=y) if is_object or libraries.is_lapacks(y) else y

    def opened(y: Any) -> object:
        if type(y) in (tuple, list):
            return type(y)(map(opened, y))
        if type(y) is not SimpleNamespace:
            return y
        if calls_back and not isinstance(y.boxed, dict):  # it may keep the function
            raise TracingError(f"The result of {label} cannot be used here. Give that work to tensorfuse.callback.")
        arrays = [x for x in _leaves([*args, *options.values()]) if type(x) is Array]
        found = _known(world, y.boxed, label)
        if issubclass(type(found), Made):
            _kept_by(cast(Made, found), [(a, a._known) for a in arrays if a._concrete])
        return found

    def run(*args: object, **options: object) -> object:
        with world.paused(not calls_back):
            return boxed(function(*args, **options))

    before, result = _global_draws(), by_numpy(run, args, options)
    if _global_draws() != before:
        world.serves_once(label)
    return opened(result)


def _global_draws() -> bytes:
    """Changes with a draw from ``np.random``, which a few of SciPy's functions make without saying so."""
    return pickle.dumps(state_of(np.random.mtrand._rand))


def _known(world: World, y: object, label: str) -> object:
    if libraries.is_lapacks(y):
        return world.shadow(world.constant(y, label))
    return _made(y, label) if libraries.can_be_made(y) else y


# The node.


@dataclass(eq=False)
class Site:
    """Makes one call of the source, at each call of ours."""

    label: str
    function: Callable[..., object]
    template: object
    forms: Sequence[Form]
    seen: Seen
    key: Hashable
    #: What the whole call does that cannot be done again.
    effects: Sequence[str]
    #: Whether the function could catch an error if the call were made at once.
    may_be_caught: bool
    expected: Outcome = Outcome(None, (), frozenset())

    def made_of(self, *groups: Sequence[object]) -> object:
        args, options = filled(self.template, *groups)
        return self.function(*args, **options)

    def tried(self, fed: Sequence[object], values: Sequence[Any]) -> tuple[Outcome, list[Any], list[Any]]:
        count = len(self.forms)
        copies = [form.copy(x) for form, x in zip(self.forms, values, strict=False)]
        return *outcome_of(self.made_of(copies, values[count:], fed), copies, values), copies

    def __call__(self, fed: Sequence[object], values: Sequence[Any]) -> list[object]:
        expected = self.expected
        try:
            found, results, copies = self.tried(fed, values)
            fits = found == expected or expected.widened(found) == expected
        except Unfit as unfit:
            self.seen[self.key] = Unfit(*unfit.args)
            raise self._surprise(str(unfit)) from None
        except Exception as error:
            raise_if_from_handler(error)
            vars(error)["_tensorfuse_repeatable"] = self.may_be_caught and not self.effects
            raise
        if not fits:
            earlier = self.seen.get(self.key)
            self.seen[self.key] = [*earlier, found] if isinstance(earlier, list) else [found]
            raise self._surprise("a result of another shape")
        return [*results, *(copies[i] for i in sorted(expected.written)), *[0.0] * expected.has_objects]

    def _surprise(self, what: str) -> Surprise:
        return Surprise.of(f"{what}, which {self.label} gives", self.effects)


def _node(world: World, label: str, function: Callable[..., object], given: Arguments) -> object:
    kinds = [(a.dtype, *(n if type(n) is int else None for n in a.shape)) for a in given.arrays]
    seen, key = world.learnt.seen, (label, user_line(), *kinds)
    if isinstance(others := seen.get(key, []), Unfit):
        raise Unfit(*others.args)
    forms, is_top = list(map(Form.of, given.arrays)), world.trace.scope is world.trace.top
    catches = is_top and not world.attempt.calls_at_once
    site = Site(label, function, given.template, forms, seen, key, world.host.effects, catches)
    expected, samples, copies = _trial(world, site, given, 5)
    if not all(is_static(a.shape) for a in given.arrays):
        others = [*others, _trial(world, site, given, 8)[0]]
    for other in others:
        expected = expected.widened(other)
    site.expected, world.host.has_guessed = expected, True
    world.host.sites += [key] if is_top else []
    written = [given.arrays[i] for i in sorted(expected.written)]
    changed = (Result(a.dtype.name, tuple(n if type(n) is int else None for n in a.shape)) for a in written)
    ties = [Result("float64")] if expected.has_objects else []
    outputs = called(world, HostCall(label, (*expected.results, *changed, *ties)), site, given)
    for a, y in zip(written, outputs[len(samples) :], strict=False):
        fill(a, new(y, a.shape, scalar=False))
    found = iter(zip(outputs, expected.results, samples, strict=False))

    def leaf(leaf: Any) -> object:
        if type(leaf) is not Leaf:
            return _known(world, leaf, label)
        y, result, sample = next(found)
        if result.dtype is None:
            return _object(_made(sample, label, y, outputs[-1]), site, given, copies)
        a = as_array(y, result, leaf)
        if function is getattr:
            a._memory.locked = f"{label} belongs to its object, and cannot be written here. Write into a .copy()."
        for i in leaf.shares:
            entangle(a, given.arrays[i])
        return a

    return assembled(expected.structure, leaf, given.arrays)


def called(world: World, op: HostCall, run: object, given: Arguments, has_effects: bool = False) -> list[Variable]:
    """The results of a new node. ``run`` is a ``Site``, or a ``Number`` that gives something like one."""
    trace, places = world.trace, [x for x in given.fed if type(x) is Place]
    world.host.objects += [(op.label, [*places, *given.functions])] if places or given.functions else []
    world.host.nodes.append((op.label, places))
    bound = (Live if places or type(run) is Number else Generic)()()
    trace.feeds[bound] = derive(_together, run, *(world.number_at(x) if type(x) is Place else x for x in given.fed))
    operands = [*(a._value for a in given.arrays), *(x._variable for x in given.made), *(x._tie for x in given.made)]
    if has_effects:
        world.host.callbacks.add(bound)
        world.host.effects.append(f"the {op.label}")
    if has_effects or trace.scope is not trace.top:  # so it stays in its place, even in a loop that takes no step
        operands.append(state_now(CALLS))
    *outputs, one = op(bound, *operands, return_list=True)
    count_calls(one)
    return outputs


def _together(*items: object) -> tuple[object, ...]:
    return items


def as_array(y: Variable, result: Result, leaf: Leaf) -> Array:
    shape = tuple(weak(Dim(axis)(y)) if n is None else n for axis, n in enumerate(result.shape))
    a = new(y, shape, True if len(shape) < 2 else None, scalar=leaf.kind is not np.ndarray)
    a._weak = leaf.kind in (bool, int, float, complex)
    return a


def _trial(world: World, site: Site, given: Arguments, length: int) -> tuple[Outcome, list[Any], list[Any]]:
    """``length`` stands for those that depend on data."""
    fed, made = [x._value if type(x) is Number else x.value for x in given.fed], [x._sample for x in given.made]
    failure: Exception | None = None
    for values in _stand_ins(world, given.arrays, length):
        try:
            with world.paused(), warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                before, found = _global_draws(), site.tried(fed, [*values, *made])
            if _global_draws() != before:
                raise Unfit("a random result")
            return found
        except Unfit:
            raise
        except Exception as error:
            raise_if_from_handler(error)
            failure = error
    if world.trace.scope is world.trace.top:
        raise Unfit("an error")
    raise TracingError(
        f"{site.label} is tried on made-up values to learn the shapes of its results, and it raises {failure!r}. "
        "If its arguments are right, state those shapes with tensorfuse.callback."
    )


def _stand_ins(world: World, arrays: Sequence[Array], length: int) -> Iterator[list[NumpyArray]]:
    """First those that cost no work."""
    outside = {x: place.value for place, _, x in world.arrays if type(place.value) is np.ndarray}
    real = [a._known if a._concrete else outside.get(a._value) for a in arrays]

    def completed(fill: int) -> list[NumpyArray]:
        return [_plausible(a, length, fill) if x is None else x for a, x in zip(arrays, real, strict=True)]

    yield completed(0)
    if any(x is None for x in real):
        real = [_early_value(world, a) if x is None else x for a, x in zip(arrays, real, strict=True)]
        yield completed(1)


def _early_value(world: World, a: Array) -> NumpyArray | None:
    """In a loop, that of its first step, which may never be taken."""
    if (x := in_first_steps(a._value)) is not a._value:
        with tolerating(Exception):
            return world.trace.value_now(x, idle=True)
        return None
    return world.trace.value_now(x, idle=True)


def _plausible(a: Array, length: int, fill: int) -> NumpyArray:
    """Floats rise from 0 to 1, and a square matrix is positive definite. Integers may be indices."""
    shape = [n if type(n) is int else length for n in a.shape]
    if a.dtype.kind not in "fc":
        return np.full(shape, fill, a.dtype)
    values = np.random.default_rng(0).uniform(0.05, 0.95, shape)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        values = (values + values.swapaxes(-1, -2)) / 2 + shape[-1] * np.eye(shape[-1])
    return np.asarray(np.sort(values) if len(shape) == 1 else values, a.dtype)


# Objects that such calls make.


class _Made(Made):
    """Only what changes nothing can be done with it. If more is asked, the calls are made at once instead."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._sample)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__array") or name in ("_is_traced", "_as_type"):
            raise AttributeError(name)
        if inspect.isroutine(getattr(self._sample, name)):
            return partial(_use, self, name)
        if self._variable is not None:
            with suppress(_AtOnce):
                return _computed(_world(), f"{self._label}.{name}", getattr, (self, name), {})
            raise _cannot(self, name)
        found = getattr(self._sample, name)
        if type(found) is np.ndarray:
            return wrap(found, f"{self._label}.{name} cannot be written here. Write into a .copy().")
        if not (is_plain(found) or libraries.can_be_made(found)):
            raise _cannot(self, name)
        return _known(_world(), found, f"{self._label}.{name}")

    def __setattr__(self, name: str, value: object) -> None:
        raise _cannot(self, "__setattr__")


def _kept_by(made: Made, arrays: Iterable[tuple[Array, Any]]) -> list[Array]:
    """Each array comes with what the call was given for it. The object would miss a write into one that it keeps."""
    held = [x for x in Reach(made._sample).whole.values() if isinstance(x, np.ndarray)]
    kept = [a for a, given in arrays if any(np.may_share_memory(x, given) for x in held)]
    for a in kept:
        a._memory.holders.append(weakref.ref(made))
    return kept


def _object(made: Made, site: Site, given: Arguments, copies: Sequence[object]) -> Made:
    kept = [a for a in _kept_by(made, zip(given.arrays, copies, strict=True)) if not a._memory.writes]
    vars(made)["_parents"] = given.made  # which it may keep in turn
    if kept and type(site.expected.structure) is Leaf:
        arrays = [a if a._scalar or any(a is b for b in kept) else xp.copy(a) for a in given.arrays]
        vars(made)["_recipe"] = site.made_of, (arrays, given.made, given.fed)
    return made


def _world() -> World:
    return current().world  # type: ignore[attr-defined]


def _cannot(made: Made, name: str) -> TracingError:
    kind = type(made._sample).__name__
    return TracingError(
        f"The {kind} that {made._label} gives exists only while the function runs, so its {name} cannot be used here. "
        "Do that work in a function that you give to tensorfuse.callback."
    )


def _use(self: Made, name: str, /, *args: object, **options: object) -> object:
    sample = self._sample
    if isinstance(sample, tuple) and name in ("__len__", "__iter__"):
        return len(sample) if name == "__len__" else (_use(self, "__getitem__", i) for i in range(len(sample)))
    found = method(_world(), self, sample, name, f"{self._label}.{name}", *args, **options)
    if found is NotImplemented:
        raise _cannot(self, name)
    return operator.index(unwrapped(found)) if name == "__len__" else found


@cache
def _made_type(kind: type) -> type[_Made]:
    def special(name: str) -> Callable[..., object]:
        return lambda self, *args, **options: _use(self, name, *args, **options)

    names = [*foreign.SPECIAL, "__call__", "__array__", "__copy__", "__deepcopy__", "__reduce_ex__"]
    members = {name: special(name) for name in names if any(name in vars(base) for base in kind.__mro__)}
    return type("Made", (_Made,), {**members, "__hash__": object.__hash__, "__array_ufunc__": None})


def _made(sample: object, label: str, variable: Variable | None = None, tie: Variable | None = None) -> Made:
    _world().host.has_guessed = True  # that it will be left as it is
    made = _made_type(type(sample))()  # type: ignore[arg-type]
    vars(made).update(_sample=sample, _label=label, _variable=variable, _tie=tie)
    return made
