"""What an engine must provide. The driver does the rest: host arithmetic, checks, updates and odd loops."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from tensorfuse import config
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.traversal import Graph
from tensorfuse.graph.types import HELD_DTYPES
from tensorfuse.graph.variable import Apply, Variable
from tensorfuse.ops.primitive import is_tensor
from tensorfuse.plan.quirks import Quirks

if TYPE_CHECKING:
    from tensorfuse.plan.build import Task
    from tensorfuse.runtime.program import Program

# glibc hands each large block back to the system, to be faulted in again at the next call, until it has seen one at
# least as large freed. No page of this one is touched.
np.empty(31 * 2**20, "uint8")


class Form(Enum):
    """How a value is held as it passes between the driver and a kernel."""

    SIZE = "size"  # a Python int or bool that static-shape engines specialise on
    INT = "int"  # a Python int or bool that decides no shape, such as a slice's offset
    HOST = "host"  # a NumPy array or scalar, of any strides, perhaps read-only; never to be written to
    ENGINE = "engine"  # the engine's own array, with a ``shape``
    STATE = "state"  # a shared variable as ``Backend.store`` keeps it, with a ``shape``


@dataclass(eq=False)
class Region:
    """A part of a plan that runs on the engine in one go. Its nodes are all ones that the backend supports.

    Outside the nodes that it ``runs_whole``, every size operand is a constant or a SIZE input, there is no ``dim``
    node, and shapes are known to be valid.
    Only an eager backend's region has checks. The kernel takes its inputs in ``forms`` and returns a sequence of its
    outputs in ``wants``. Output ``k`` of ``writes`` replaces the input ``writes[k]`` and has its shape, so the
    kernel may overwrite or donate that input: a STATE, or the argument of an ``Overwrite``. ``in_part`` has the ``k``
    of those that are written in part. ``as_written`` is the task's: no two operations may round as one.
    """

    graph: Graph
    forms: list[Form]
    wants: list[Form]
    writes: dict[int, int] = field(default_factory=dict)
    as_written: bool = False
    in_part: frozenset[int] = frozenset()


class Overwrite(NamedTuple):
    """The caller stores that result in that argument, so the call may make it there and return the argument.

    Signals then wait for the caller's ``interrupts.release``. If it is written ``in_part``, the other elements are not
    to be touched: another thread may be writing them.
    """

    result: int
    argument: int
    in_part: bool


@dataclass(frozen=True)
class Natives:
    """Which arguments of a call are the engine's own arrays, and whether its results are to be."""

    arguments: tuple[int, ...] = ()
    results: bool = False
    overwrites: tuple[Overwrite, ...] = ()


Kernel = Callable[..., Sequence[Any]]
#: Whether kernels that are called now are to time their parts, for ``Backend.details``.
timing: ContextVar[bool] = ContextVar("timing", default=False)
_starting: ContextVar[Mapping[str, object]] = ContextVar("settings")


class Backend:
    """One engine on one device, for one session."""

    name: ClassVar[str]
    #: An eager backend's kernels raise ``CheckFailed`` themselves, and call ``interrupts.hold`` before a write.
    eager: ClassVar[bool] = False
    #: Though it is not eager, its kernels raise ``CheckFailed`` themselves, before they write anything.
    checks_first: ClassVar[bool] = False
    #: Its kernels finish all of their writes or none. Any other backend is given only partial writes to make in place.
    writes_at_once: ClassVar[bool] = False
    #: Its kernels leave whole updates, and unless it is eager all of their writes, to ``interrupts.at_last``.
    defers_writes: ClassVar[bool] = False
    #: It may be given an ``Overwrite``.
    overwrites_arguments: ClassVar[bool] = False
    #: Each new set of shapes costs it a long compile, so users are warned if those keep coming.
    compiles_each_shape: ClassVar[bool] = False
    #: The error of its sum of a whole array grows only as the logarithm of the size.
    sums_pairwise: ClassVar[bool] = False
    #: It holds complex arrays, but has only ``real``, ``imag`` and ``complex`` for them.
    splits_complex: ClassVar[bool] = False
    #: What it gets wrong or lacks. ``plan.quirks.mend`` repairs a graph for them, just before it is lowered.
    quirks: Quirks = Quirks()
    dtypes: ClassVar[Collection[str]] = HELD_DTYPES
    #: From a primitive's name to whatever ``compile`` needs to lower it.
    lowerings: ClassVar[Mapping[str, Any]]

    _program: ClassVar[type[Program]]  # see tensorfuse.assembly

    def __init__(self, device: str) -> None:
        """``device`` is "cpu", "cuda" or "cuda:N". One that is not there is a ValueError."""
        self.device, self.settings = device, _starting.get({})
        self.storages: weakref.WeakSet[Storage] = weakref.WeakSet()

    def setting(self, name: str) -> Any:
        """One of the backends' options in ``config``, as this session has it."""
        return config._backend_setting(name, self.settings)

    @property
    def place(self) -> Backend | None:
        """The key of this backend's copies in a ``Storage``; None for the host's."""
        return self

    def holds(self, x: Variable) -> bool:
        return is_tensor(x) and x.type.dtype in self.dtypes

    def supports(self, node: Apply) -> bool:
        """Whether the node has a lowering. If not it is decomposed, and failing that it runs on the host."""
        return node.op.name in self.lowerings and all(map(self.holds, (*node.inputs, *node.outputs)))

    def runs_whole(self, node: Apply) -> bool:
        """Whether it can run this loop or conditional alone, even though sizes inside it change from step to step."""
        return False

    def calls_host(self, node: Apply) -> bool:
        """Whether the engine's code has the host compute this node of a region."""
        return False

    def compile(self, region: Region) -> Kernel:
        raise NotImplementedError

    def describe(self, kernel: Kernel) -> str:
        """A few words for ``explain`` on how a kernel runs."""
        return ""

    def details(self, kernel: Kernel, shapes: tuple[tuple[int, ...], ...] | None, ir: bool) -> list[str]:
        """More lines on it, with its code if ``ir``. ``shapes`` are its inputs', if they are known before a call."""
        return []

    def program(self, task: Task, storages: Sequence[Storage], natives: Natives | None = None) -> Program:
        return self._program(task, storages, self, natives or Natives())

    def is_native(self, x: Any) -> bool:
        """Whether ``x`` is one of the engine's own arrays. ``upload`` and ``store`` take those too."""
        return False

    def to_native(self, value: Any) -> Any:
        """ENGINE, in memory of its own, as an array of the engine's that the user may keep."""
        return value

    def upload(self, array: Any) -> Any:
        """HOST to ENGINE. It may share memory."""
        raise NotImplementedError

    def download(self, value: Any) -> np.ndarray:
        """ENGINE to HOST: a writable array. It may share memory only where the engine's arrays are mutable."""
        raise NotImplementedError

    def to_state(self, value: Any) -> Any:
        """ENGINE to STATE, for a value that nothing else refers to."""
        return value

    def from_state(self, state: Any) -> Any:
        return state

    def store(self, array: Any, share: bool = False) -> Any:
        """HOST to STATE, in memory of its own unless ``share``."""
        return self.to_state(self.upload(array if share else np.array(array, order="C")))

    def fetch(self, state: Any) -> np.ndarray:
        """STATE to HOST, in memory of its own."""
        return np.array(self.download(self.from_state(state)))

    def native(self, state: Any) -> Any:
        """STATE as an array of the engine's that the user may keep."""
        return self.upload(self.fetch(state))

    def stack(self, values: Sequence[Any]) -> Any:
        """ENGINE values of one shape along a new first axis, for a loop that the host drives."""
        return self.upload(np.stack([self.download(value) for value in values]))

    def scope(self) -> AbstractContextManager[Any]:
        """Entered inside ``with Session(...)``, for the user's own code on this engine."""
        return nullcontext()

    def after_reset(self) -> None:
        """Called on the new engine of a session that the user has reset."""

    def after_fork(self) -> bool:
        """Called in a forked child, which has none of the engine's threads. Returns whether the engine still works."""
        return True

    def close(self) -> None:
        """Free the engine's state. Shared variables have been taken off it already."""


def start(engine: Callable[[str], Backend], device: str, settings: Mapping[str, object]) -> Backend:
    """A new engine, which has its session's settings from the first line of its constructor on."""
    token = _starting.set(settings)
    try:
        return engine(device)
    finally:
        _starting.reset(token)


def cpu_only(name: str, device: str) -> None:
    if device != "cpu":
        raise ValueError(
            f"The {name} backend runs only on the CPU; got the device {device!r}. "
            "Set TENSORFUSE_DEVICE=cpu, or choose tensorflow, jax, torch or mxnet."
        )
