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
from typing import IO, Any

import numpy as np

from tensorfuse import pickling
from tensorfuse.graph.storage import Storage
from tensorfuse.graph.variable import SharedVariable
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


def _unpickle(file: File, kind: Any, strict: bool = True) -> Iterator[Any]:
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
    arrays: dict[str, Any] = {}

    def stored_array(key: str) -> Any:
        where, _, name = key.partition(".")
        if archive is None:
            raise pickle.UnpicklingError(f"This pickle refers to {key}, which was stored outside it.")
        if name not in arrays:
            with archive.open(name) as member:
                if where == "gpuarray":
                    _BareUnpickler(member).load()  # the name of its device
                arrays[name] = np.lib.format.read_array(member)
        return arrays[name]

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


def load_zip(f: File) -> Any:
    return load(f)


def dump(obj: object, file_handler: str | IO[bytes], protocol: int = pickle.DEFAULT_PROTOCOL) -> None:
    """``pkl_utils.dump``: a zip file of the pickle, and of each array as a member that ``numpy.load`` can read."""
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:
        keys: dict[int, tuple[str, Any]] = {}
        names: dict[int, tuple[str | None, object]] = {}  # of storages, and of their values

        class Pickler(pickle.Pickler):
            def reducer_override(self, item: object) -> Any:
                if isinstance(item, SharedVariable):
                    names[id(item.container)] = item.name, item
                if not isinstance(item, Storage) or type(value := item.get()) is not np.ndarray:
                    return NotImplemented
                names[id(value)] = names.get(id(item), (None,))[0], value
                return pickling._reduce_storage(item, value)

            def persistent_id(self, value: Any) -> str | None:
                if type(value) is not np.ndarray or value.dtype.hasobject:
                    return None
                if id(value) not in keys:
                    name = names.get(id(value), (None,))[0] or f"array_{len(keys)}"
                    keys[id(value)] = (_unused(name, ["pkl", *archive.namelist()]), value)
                    with archive.open(keys[id(value)][0], "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, value)
                return f"ndarray.{keys[id(value)][0]}"

        stream = io.BytesIO()
        Pickler(stream, protocol).dump(obj)
        archive.writestr("pkl", stream.getvalue())


def load_arrays(file: File) -> dict[str, np.ndarray]:
    """The values of a pickle's shared variables, and its other arrays, by name. None of its classes need exist."""
    objects = list(_unpickle(file, _BareUnpickler))
    arrays: dict[str, np.ndarray] = {}
    for name, array in _arrays(objects[0] if len(objects) == 1 else objects):
        arrays[_unused(name, arrays)] = array
    return arrays


def _unused(name: str, taken: Container[str]) -> str:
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
