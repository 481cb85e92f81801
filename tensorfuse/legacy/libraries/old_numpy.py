"""What NumPy once accepted and now refuses, for old code only.

An array's methods cannot be replaced, so the expressions concerned are rewritten into calls of this module, which they
know as ``__old_numpy__``. Nearly all of them try today's meaning first.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: Functions, and the positions of the arguments that were truncated if they were floats. All of a method's were.
_SIZES = {
    **dict.fromkeys("zeros ones empty full ndarray identity random random_sample standard_normal".split(), slice(1)),
    **dict.fromkeys("reshape resize tile pad choice".split(), slice(1, 2)),
    **dict.fromkeys("linspace logspace normal uniform binomial randint".split(), slice(2, 3)),
    **dict.fromkeys("eye tri rand randn".split(), slice(2**31)),
}
_SIZE_NAMES = ("shape", "size", "num", "reps", "pad_width", "N", "M")
_STACKS = ("stack", "vstack", "hstack", "dstack", "column_stack")


def _is_array(x: object) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and isinstance(x, np.ndarray)


def _whole(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_whole, x))
    if type(x) is slice:
        return slice(_whole(x.start), _whole(x.stop), _whole(x.step))
    is_float = isinstance(x, float) or getattr(x, "shape", None) == () and x.dtype.kind == "f"
    return int(x) if is_float else x


def _listed(key: list[Any]) -> Any:
    """A short list that holds more than numbers was taken for a tuple."""
    nested = len(key) < 32 and any(
        x is None or x is ... or type(x) in (slice, list, tuple) or _has_axes(x) for x in key
    )
    return tuple(key) if nested else key


def _has_axes(x: Any) -> bool:
    return _is_array(x) and x.ndim > 0


def item(x: Any, key: Any) -> Any:
    try:
        return x[_listed(key) if type(key) is list and _is_array(x) else key]
    except (IndexError, TypeError):
        if not _is_array(x):
            raise
    return x[_whole(_listed(key) if type(key) is list else key)]


class _Target:
    """Stands for an array that is being assigned to."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, key: Any) -> Any:
        return item(self.array, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        key = _listed(key) if type(key) is list else key
        try:
            self.array[key] = value
            return
        except (IndexError, TypeError, ValueError):
            pass
        self.array[_whole(key)] = _single(value)


def target(x: Any) -> Any:
    return _Target(x) if _is_array(x) else x


def _single(x: Any) -> Any:
    return x.reshape(()) if _is_array(x) and x.size == 1 else x


def number(x: Any) -> Any:
    """An array of one element served as that element."""
    return _single(x) if getattr(x, "ndim", 0) else x


def call(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    try:
        return function(*args, **options)
    except TypeError:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        modules = (str(getattr(function, "__module__", "")), type(owner).__module__)
        if not (name in _SIZES or name in _STACKS) or not any(module.startswith("numpy") for module in modules):
            raise
    given = list(args)
    if name in _STACKS:
        given[:1] = map(list, given[:1])  # a generator, or a dictionary's values
    else:
        where = slice(None) if _is_array(owner) else _SIZES[name]
        given[where] = _whole(given[where])
    if "newshape" in options:
        given.append(_whole(options.pop("newshape")))
    return function(*given, **{key: _whole(x) if key in _SIZE_NAMES else x for key, x in options.items()})


def compared(x: Any, literal: object) -> Any:
    """In a condition, an array was simply unequal to None, to an empty list, and to text if it held numbers."""
    if _is_array(x) and (literal is None or x.size and x.dtype.kind not in "OSU"):
        return NotImplemented  # which equals nothing
    return x


def truth(x: Any) -> object:
    """An empty array was false."""
    return False if _is_array(x) and not x.size else x


def _helper(name: str, like: ast.expr, *args: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.expr:
    function = ast.Attribute(ast.Name("__old_numpy__", ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(function, list(args), keywords or []), like)


def _is_plain(key: ast.expr | None) -> bool:
    """Whether an index is seen to hold no float and to be no list."""
    if isinstance(key, (ast.Tuple, ast.Slice, ast.UnaryOp)):
        return all(_is_plain(part) for part in ast.iter_child_nodes(key) if isinstance(part, ast.expr))
    return isinstance(key, ast.Constant) and not isinstance(key.value, float)


def _tested(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.BoolOp):
        test.values = list(map(_tested, test.values))
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test.operand = _tested(test.operand)
    return _helper("truth", test, test) if isinstance(test, (ast.Name, ast.Attribute)) else test


class _Rewriter(ast.NodeTransformer):
    def generic_visit(self, node: Any) -> Any:
        kept = {name: getattr(node, name) for name in ("annotation", "returns") if hasattr(node, name)}
        vars(node).update(dict.fromkeys(kept))  # an annotation may be kept as text
        super().generic_visit(node)
        vars(node).update(kept)
        if isinstance(node, (ast.If, ast.IfExp, ast.While, ast.Assert)):
            self._condition(node.test)
            node.test = _tested(node.test)
        elif isinstance(node, ast.BoolOp) or isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            for part in ast.iter_child_nodes(node):
                self._condition(part)
        return node

    def _condition(self, test: ast.AST) -> None:
        if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], (ast.Eq, ast.NotEq)):
            sides = [test.left, test.comparators[0]]
            for i, (x, other) in enumerate([sides, sides[::-1]]):
                literal = isinstance(other, ast.Constant) and isinstance(other.value, (str, type(None)))
                if literal or isinstance(other, ast.List) and not other.elts:
                    sides[i] = _helper("compared", x, x, other)
            test.left, test.comparators[0] = sides

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return node if _is_plain(node.slice) else _helper("item", node, node.value, node.slice)
        is_key = isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)
        if isinstance(node.ctx, ast.Store) and not is_key:
            node.value = _helper("target", node.value, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if name in _SIZES or name in _STACKS:
            return _helper("call", node, node.func, *node.args, keywords=node.keywords)
        if name in ("float", "int") and len(node.args) == 1 and not isinstance(node.args[0], ast.Starred):
            node.args = [_helper("number", node.args[0], node.args[0])]
        return node


def rewrite(module: ast.Module) -> ast.Module:
    imports = [node for node in ast.walk(module) if isinstance(node, (ast.Import, ast.ImportFrom))]
    names = [getattr(node, "module", None) or name.name for node in imports for name in node.names]
    if any(name.partition(".")[0] == "numba" for name in names):  # it compiles from bytecode, and knows no such calls
        return module
    return ast.fix_missing_locations(_Rewriter().visit(module))
