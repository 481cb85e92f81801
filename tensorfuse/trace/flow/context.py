"""What one trace knows about its Python branches and loops."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import NamedTuple, cast

from tensorfuse.graph.handlers import tolerating
from tensorfuse.graph.variable import Variable
from tensorfuse.numpy._core.array import Array, entangle, new
from tensorfuse.numpy._core.operands import leaves, operand
from tensorfuse.numpy._core.progress import CHECKS, state_now
from tensorfuse.numpy._core.tracing import Scope, TracingError, current, located, users_line
from tensorfuse.ops.control import Check, Raise
from tensorfuse.trace.flow import values
from tensorfuse.trace.flow.identities import Identities
from tensorfuse.trace.flow.snapshot import Slot
from tensorfuse.trace.flow.tables import Tables
from tensorfuse.trace.flow.trees import RESULT
from tensorfuse.trace.flow.values import Kind, Maybe
from tensorfuse.trace.outside import containers
from tensorfuse.trace.outside.places import MISSING
from tensorfuse.trace.outside.world import World

_DEEPEST = 40
#: What a handler names; None if it is bare.
Caught = type | None


class Site(NamedTuple):
    """A branch or a loop in the source. One that is ``optional`` could also be run by Python, on known values."""

    code: CodeType
    kind: str
    optional: bool

    def __str__(self) -> str:
        return f"the {self.kind} on line {self.code.co_firstlineno}"


class Hint(NamedTuple):
    """What a loop carried when it was last traced: the names of arrays, and numbers."""

    arrays: set[str]
    numbers: dict[Slot, Kind]


def is_caught(error: Exception, kinds: Iterable[Caught]) -> bool:
    return any(kind is None or isinstance(error, kind) for kind in kinds)


def refusal(message: str, site: Site | None) -> TracingError:
    error = TracingError(message)
    error.blames = site and site.code
    return error


class Flow:
    def __init__(self, world: World) -> None:
        self.world, self.trace = world, world.trace
        #: The sites that are being traced, outermost first, and all the optional ones that have been.
        self.open: list[Site] = []
        self.optional: set[CodeType] = set()
        #: The codes of the other branches that have been traced, and of the outermost loops with traced counts.
        self.branched: set[CodeType] = set()
        #: The sites that are left to Python, each with the reason.
        self.plain: dict[CodeType, str] = dict.fromkeys(world.attempt.plain, "")
        #: By a loop's code and its arrays' dtypes. With them an inner loop is traced once in each outer pass.
        self.hints: dict[Hashable, Hint] = {}
        #: The product of the lengths of the loops that are being unrolled.
        self.copies = 1
        self.tables = Tables(world.attempt.tables)
        self.identities = Identities()
        #: Each makes an exception that the function may raise, from the values in it.
        self.errors: list[Callable[..., BaseException]] = []
        #: The variables that have been deleted since they could be two unlike things, each with the message.
        self._lost: dict[str, tuple[str, Site]] = {}
        self._unlike: dict[Slot, values.Unlike] = {}
        self._unsure: dict[int, tuple[object, Maybe]] = {}
        self._frozen: list[tuple[object, list[object], Site | None, str]] = []

    @contextmanager
    def inside(self, site: Site) -> Iterator[Scope]:
        """A scope that may write into older arrays, and notes which."""
        if len(self.open) > _DEEPEST:
            message = (
                f"Branches and loops on traced values are nested over {_DEEPEST} deep. Write a recursion as a loop."
            )
            raise refusal(message, next((x for x in self.open if x.optional), None))
        self.open.append(site)
        try:
            with self.trace.inside(str(site), site.kind == "loop", site.code) as scope:
                yield scope
        except NameError as error:
            raise self.explained(error) from None
        finally:
            self.open.pop()

    def gives_way(self, site: Site, error: Exception) -> bool:
        """Whether Python is to run the site, now that tracing it has failed."""
        blamed = getattr(error, "blames", None)
        if self.tables.must_restart:
            return False
        if not site.optional or blamed is not site.code and any(x.optional and x.code is blamed for x in self.open):
            return False
        self.plain[site.code], self.trace.refusal = str(error).partition("\n")[0], None
        return True

    def check(self, holds: Variable, make: Callable[..., BaseException], *shown: Variable) -> Variable:
        """A call in which it does not hold raises what ``make`` gives for the values of ``shown``."""
        self.errors.append(make)
        state = Raise(number=len(self.errors) - 1)(state_now(CHECKS) & holds, holds, *shown)
        self.trace.scope.states[CHECKS] = state
        return state

    def catches(self, error: Exception) -> bool:
        return is_caught(error, self.caught())

    def caught(self) -> Iterator[Caught]:
        """By the handlers that are open. Python looks their names up only after an error, so those may be missing."""
        for kinds in self.trace.handlers:
            with tolerating(NameError, AttributeError):
                yield from (self._real(kind) for kind in leaves(kinds()))

    def _real(self, kind: Caught) -> Caught:
        return kind if (place := self.world.origin(kind)) is None else cast(Caught, place.value)

    # Variables.

    def read(self, slot: Slot) -> object:
        return self.unchecked(slot.get())

    def unchecked(self, value: object) -> object:
        return self._unsure[id(value)][1] if id(value) in self._unsure else value

    def write(self, slot: Slot, value: object) -> None:
        slot.set(self._checked(slot, value))

    def _checked(self, slot: Slot, value: object) -> object:
        """A value that may not be there raises when it is used."""
        if type(value) is tuple and any(type(x) in (Maybe, tuple) for x in value):
            return tuple(self._checked(slot, x) for x in value)
        if type(value) is Maybe and value.is_set is not True:
            if not values.is_numeric(value.value):
                raise values.Unlike(f"{values.described(value.value)} or no value")
            a, is_set = values.as_array(value.value), operand(value.is_set)._value
            check = Check("UnboundLocalError", f"The variable '{slot.name}' has not been given a value")
            if value.otherwise is None:
                check = Check("TypeError", f"{_named(slot)} is None, and is used as a number or an array")
            checked = new(a._value, a.shape)
            checked._weak, checked._scalar, checked._memory.guard = a._weak, a._scalar, lambda x: check(x, is_set)
            if not a._scalar:
                entangle(checked, a)
            self._unsure[id(checked)], value = (checked, value), checked
        return value.value if type(value) is Maybe else value

    def lose(self, slot: Slot, why: values.Unlike, site: Site) -> None:
        """A variable is refused only if it is read."""
        why_so = f"after {site}, which depends on a traced value"
        message = f"{_named(slot)} may be {why} {why_so}. Give it one type and structure."
        if not slot.is_variable or slot.name == RESULT or site.optional and site.kind == "if":
            raise refusal(message, site)
        self._lost[slot.name], self._unlike[slot] = (message, site), why
        slot.set(MISSING)

    def check_unset(self, slot: Slot) -> None:
        """A variable that has no value here may have been lost, and would have one in Python."""
        if slot in self._unlike:
            raise values.Unlike(*self._unlike[slot].args)

    def is_chosen(self, x: object) -> bool:
        return any(x is container for container, *_ in self._frozen)

    def explained(self, error: Exception) -> Exception:
        found = re.search("'(.*?)'", str(error)) if isinstance(error, NameError) else None
        if found is None or found[1] not in self._lost:
            return error
        message, site = self._lost[found[1]]
        return refusal(located(message, users_line(error)), site).with_traceback(error.__traceback__)

    def freeze(self, container: object, site: Site | None, what: str = "") -> None:
        """It stands for another, or another for it, so a change would not reach both."""
        self._frozen.append((container, _flat(container), site, what or f"{site} chooses between two objects"))

    def check_frozen(self) -> None:
        for container, contents, site, what in self._frozen:
            if not containers.same(contents, _flat(container)):
                kind = container.__class__.__name__
                raise refusal(f"{what}, and that {kind} is then changed. Copy it first.", site)


def _named(slot: Slot) -> str:
    return "The result" if slot.name in (RESULT, "chosen") else slot.name


def _flat(container: object) -> list[object]:
    return list((values.parts_of(container) or {}).values())


def may_share(a: Array, b: Array) -> bool:
    return not (a._scalar or b._scalar) and (a._memory is b._memory or b._memory in a._memory.twins)


def flow_of() -> Flow:
    return cast(Flow, current().flow)  # type: ignore[attr-defined]
