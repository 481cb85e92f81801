"""Open a file of pickles however it was saved, and find the arrays in it."""

from __future__ import annotations

import bz2
import gzip
import io
import itertools
import os
import pickle
import zipfile
from collections.abc import Container, Iterator
from typing import IO, Any, NoReturn

import numpy as np

from tensorfuse.legacy.dialect.shims.stored import GpuArray_unpickler
from tensorfuse.legacy.hooks import unpickling
from tensorfuse.legacy.pickles.reader import Reader, Stored, stand_in

File = str | os.PathLike[str] | IO[bytes]

# What load_arrays builds for real. Every other name in the pickle becomes bare data, and is not imported.
_DATA = {
    "numpy": "ndarray dtype matrix _reconstruct scalar _frombuffer",
    "builtins": "object dict list tuple set frozenset slice complex bytes bytearray",
    "__builtin__": "object dict list tuple set frozenset slice complex bytes bytearray",
    "copyreg": "_reconstructor",
    "copy_reg": "_reconstructor",
    "collections": "OrderedDict deque",
    "_codecs": "encode",
}


class _BareUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in ("CudaNdarray_unpickler", "GpuArray_unpickler"):
            return GpuArray_unpickler
        if name == "_reconstructor":
            return lambda cls, base, state: cls(state) if issubclass(cls, Stored) else base(state)
        if name in _DATA.get(module.partition(".")[0], "").split():
            return super().find_class(module, name)
        return stand_in(f"{module}.{name}")


class PersistentNdarrayLoad:
    """Gives a pickle the arrays that lie beside it in a zip file."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self.zip_file = zip_file
        self.cache: dict[str, np.ndarray] = {}

    def __call__(self, persid: str) -> np.ndarray:
        where, _, name = persid.partition(".")
        if name not in self.cache:
            with self.zip_file.open(name) as member:
                if where == "gpuarray":
                    _BareUnpickler(member).load()  # the name of its device
                self.cache[name] = np.lib.format.read_array(member)
        return self.cache[name]


def _refuse(persid: str) -> NoReturn:
    raise pickle.UnpicklingError(f"This pickle refers to {persid}, which was stored outside it.")


def _unpickle(file: File, kind: Any, strict: bool = True, persistent_load: type | None = None) -> Iterator[Any]:
    """Each object in the file, which may be compressed, or a zip file from ``pkl_utils.dump``."""
    if isinstance(file, (str, os.PathLike)):
        with open(file, "rb") as opened:
            data = opened.read()
    else:
        data = getattr(file, "buffer", file).read()
    if data.startswith((b"\x1f\x8b", b"BZh")):
        data = (bz2 if data.startswith(b"BZh") else gzip).decompress(data)
    archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK\x03\x04") else None
    if archive is not None and "pkl" not in archive.namelist():  # from numpy.savez
        yield dict(np.load(io.BytesIO(data)))
        return
    if archive is not None:
        data = archive.read("pkl")
    if not data.startswith(b"\x80") and data.count(b"\n") == data.count(b"\r\n"):
        data = data.replace(b"\r\n", b"\n")  # written in text mode on Windows
    stream = io.BytesIO(data)
    stored_array = _refuse if archive is None else (persistent_load or PersistentNdarrayLoad)(archive)
    while True:
        unpickler = kind(stream, encoding="latin1")
        unpickler.reader, unpickler.persistent_load = Reader(strict), stored_array
        yield unpickler.load()
        if not data[stream.tell() : stream.tell() + 8].strip():
            return


def load(file: File, strict: bool = True) -> Any:
    """Read a pickle that the real Theano wrote, from a path or a binary file. A pickle can run code: trust it first.

    Unless ``strict``, a compiled function in it becomes a placeholder, not an error.
    """
    return next(_unpickle(file, unpickling.Unpickler, strict))


def load_zip(f: File, persistent_load: type = PersistentNdarrayLoad) -> Any:
    """``pkl_utils.load``."""
    return next(_unpickle(f, unpickling.Unpickler, persistent_load=persistent_load))


def load_arrays(file: File) -> dict[str, np.ndarray]:
    """The values of a pickle's shared variables, and its other arrays, by name. None of its classes need exist."""
    objects = list(_unpickle(file, _BareUnpickler))
    arrays: dict[str, np.ndarray] = {}
    for name, array in _arrays(objects[0] if len(objects) == 1 else objects):
        arrays[unused_name(name, arrays)] = array
    return arrays


def unused_name(name: str, taken: Container[str]) -> str:
    spellings = itertools.chain([name], (f"{name}_{count}" for count in itertools.count(2)))
    return next(spelling for spelling in spellings if spelling not in taken)


def _arrays(root: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Depth first, so that a list of parameters keeps its order. Graphs and functions come after everything else."""
    seen: set[int] = set()
    stack: list[tuple[str, Any, bool]] = [("", root, False)]
    later: list[tuple[str, Any, bool]] = []
    while stack or later:
        if not stack:
            stack, later = later[::-1], []
        path, item, internal = stack.pop()
        if id(item) in seen:
            continue
        theirs = isinstance(item, Stored) and item._path.startswith("theano.")
        if theirs and not internal and not hasattr(item, "container"):
            later.append((path, item, True))  # only shared variables are wanted from it, not its constants
            continue
        seen.add(id(item))
        if theirs and hasattr(item, "container"):
            value = item.container.storage[0]
            if isinstance(value, np.ndarray) and id(value) not in seen:
                seen.add(id(value))
                yield item.name or ("shared" if internal else path) or "shared", value
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            if not internal:
                yield path or "array", item
        else:
            children = [(path if key is None else f"{path}.{key}".lstrip("."), x, internal) for key, x in _parts(item)]
            stack += children[::-1]


def _parts(item: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(item, Stored):
        yield from ((None if key in ("_items", "_arguments") else key, value) for key, value in vars(item).items())
    elif isinstance(item, dict):
        for index, (key, value) in enumerate(item.items()):
            yield from [(key, value)] if isinstance(key, (str, int)) else [(index, key), (index, value)]
    elif isinstance(item, np.ndarray):
        yield from enumerate(item.flat)
    elif hasattr(item, "__iter__") and not isinstance(item, (str, bytes, bytearray, type)):
        yield from enumerate(item)
