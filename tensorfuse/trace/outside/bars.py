"""What stands for tqdm's progress bars in a trace. A bar would show the tracing, and keep its loop from compiling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorfuse.numpy._core.texts import MARK
from tensorfuse.numpy._core.tracing import TracingError, current


class Bar:
    """It goes over its iterable, and shows nothing."""

    def __init__(self, iterable: Any = None, *args: object, **options: object) -> None:
        self.iterable = iterable
        self._nothing(*args, **options)

    def __iter__(self) -> Iterator[object]:
        return iter(self.iterable)

    def __len__(self) -> int:
        return len(self.iterable)

    def __enter__(self) -> Bar:
        return self

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TracingError(f"A progress bar is not kept while tracing, so it has no {name}. Count in a variable.")

    @staticmethod
    def write(s: object, file: object = None, end: str = "\n") -> None:
        current().world.put_off(print, [str(s)], {"file": file, "end": end})  # type: ignore[attr-defined]

    def _nothing(self, *args: object, **options: object) -> None:
        """The text of a traced value may end here."""
        current().shown.update(MARK.findall(" ".join(_texts([args, options]))))

    __exit__ = update = refresh = reset = clear = close = _nothing
    set_description = set_description_str = set_postfix = set_postfix_str = _nothing


def _texts(x: object) -> Iterator[str]:
    if isinstance(x, str):
        yield x
    elif isinstance(x, (list, tuple, dict)):
        for item in x.values() if isinstance(x, dict) else x:
            yield from _texts(item)


def trange(*args: Any, **options: object) -> Bar:
    return Bar(range(*args), **options)


STAND_INS = {"tqdm": Bar, "tqdm_asyncio": Bar, "tqdm_notebook": Bar, "trange": trange, "tnrange": trange}
