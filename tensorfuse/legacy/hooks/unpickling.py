"""``pickle.load`` and ``pickle.loads`` under the hook: the usual ones, until a pickle names something of Theano's."""

from __future__ import annotations

import io
import pickle

from tensorfuse.legacy.upward import pickle_reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def extend(kind: Any) -> Any:
    """Let a class of unpicklers read Theano's names. joblib, for one, builds on the class that is written in Python."""
    find_usual, load_usual = kind.find_class, kind.load

    def find_class(self: Any, module: str, name: str) -> Any:
        if module.partition(".")[0] not in ("theano", "cuda_ndarray", "pygpu"):
            return find_usual(self, module, name)
        if self.reader is None:
            self.reader = pickle_reader()
        return self.reader.find_class(module, name)

    def load(self: Any) -> Any:
        result = load_usual(self)
        if self.reader is not None:
            self.reader.finish()
        return result

    # The reader holds what Theano's names stand for in one pickle. It is made when the first of them is met.
    kind.reader, kind.find_class, kind.load = None, find_class, load
    return kind


@extend
class Unpickler(pickle.Unpickler):
    pass


def load(file: Any, *, kind: Any = Unpickler, **options: Any) -> Any:
    """As ``pickle.load``. If no encoding is given and ASCII fails, as for Python 2's arrays, latin1 is used."""
    try:
        start = None if "encoding" in options else file.tell()
    except (AttributeError, OSError):
        start = None
    try:
        return kind(file, **options).load()
    except UnicodeDecodeError:
        if start is None:
            raise
    file.seek(start)
    return kind(file, encoding="latin1", **options).load()


def loads(data: Any, /, **options: Any) -> Any:
    return load(io.BytesIO(data), **options)
