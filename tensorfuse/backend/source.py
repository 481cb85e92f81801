"""A builder of Python source. Objects are passed in by name, so no text of the user's ever becomes code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, pairwise
from typing import Any


class Source:
    def __init__(self, namespace: dict[str, Any] | None = None) -> None:
        self.namespace = dict(namespace or {})
        self.lines: list[str] = []
        self._indent = ""
        self._numbers = count()
        self._names: dict[int, str] = {}

    def fresh(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def ref(self, value: Any) -> str:
        """The name under which generated code finds ``value``."""
        if id(value) not in self._names:
            self._names[id(value)] = name = self.fresh("k")
            self.namespace[name] = value
        return self._names[id(value)]

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def let(self, expression: str) -> str:
        """A name for the expression's value."""
        if expression.isidentifier():
            return expression
        name = self.fresh()
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        self._indent += "    "
        size = len(self.lines)
        yield
        if len(self.lines) == size:
            self.line("pass")
        self._indent = self._indent[:-4]

    def in_pieces(self, starts: Sequence[int], result: str) -> str:
        """Compile the lines from ``starts[0]`` on in pieces that begin there, and give ``result`` after them.

        Python takes three times as long over one function of 100,000 lines, and hundreds of megabytes.
        """
        lines, depth = self.lines, len(self._indent)
        texts = ("\n".join(line[depth:] for line in lines[a:b]) for a, b in pairwise([*starts, len(lines)]))
        pieces = self.ref([compile(text, "<tensorfuse piece>", "exec") for text in texts])
        del lines[starts[0] :]
        scope = self.let("globals() | locals()")
        self.line(f"for piece in {pieces}: exec(piece, {scope})")
        return f"eval({self.ref(compile(result, '<tensorfuse piece>', 'eval'))}, {scope})"

    def function(self, name: str) -> Callable[..., Any]:
        exec(compile("\n".join(self.lines), f"<tensorfuse {name}>", "exec"), self.namespace)
        # Left in its own globals, the function would be freed only by the cycle collector.
        return self.namespace.pop(name)


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"
