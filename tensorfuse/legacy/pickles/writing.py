"""``pkl_utils.dump``: a zip file of a pickle, and of each array as a member that ``numpy.load`` can read."""

from __future__ import annotations

import io
import pickle
import zipfile
from collections.abc import Callable
from typing import IO

import numpy as np

from tensorfuse.graph.storage import Storage
from tensorfuse.graph.variable import SharedVariable
from tensorfuse.legacy.pickles.files import unused_name
from tensorfuse.pickling import _Value


def zipadd(func: Callable[[IO[bytes]], object], zip_file: zipfile.ZipFile, name: str) -> None:
    """Add what ``func`` writes as a member. Meanwhile it may add others."""
    stream = io.BytesIO()
    func(stream)
    zip_file.writestr(name, stream.getbuffer())


def _content(storage: Storage) -> object:
    """The very array, which is how subclasses know it. It is only read."""
    with storage.group.held():
        return storage.read(None)


class PersistentNdarrayID:
    """A pickler's ``persistent_id`` that moves each array into the zip file."""

    def __init__(self, zip_file: zipfile.ZipFile) -> None:
        self.zip_file = zip_file
        #: Each array's member, by its id. The array is kept so that no other gets the id.
        self.seen: dict[int, tuple[str, np.ndarray]] = {}

    def _resolve_name(self, obj: np.ndarray) -> str:
        return f"array_{len(self.seen)}"

    def __call__(self, obj: object) -> str | None:
        if isinstance(obj, Storage):  # Blocks passes on only what has a name, which the storage has
            self._stored(_content(obj))
            return None
        if isinstance(obj, _Value):
            obj = obj.value if obj.storage is None else _content(obj.storage)
        return self._stored(obj)

    def _stored(self, array: object) -> str | None:
        if type(array) is not np.ndarray or array.dtype.hasobject:
            return None
        if id(array) not in self.seen:
            name = unused_name(self._resolve_name(array), ["pkl", *self.zip_file.namelist()])
            self.seen[id(array)] = name, array
            with self.zip_file.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
        return f"ndarray.{self.seen[id(array)][0]}"


class PersistentSharedVariableID(PersistentNdarrayID):
    """Names a shared variable's array after the variable."""

    def __init__(self, zip_file: zipfile.ZipFile, allow_unnamed: bool = True, allow_duplicates: bool = True) -> None:
        super().__init__(zip_file)
        self.allow_unnamed, self.allow_duplicates = allow_unnamed, allow_duplicates
        self.ndarray_names: dict[int, str | None] = {}

    def _resolve_name(self, obj: np.ndarray) -> str:
        name = self.ndarray_names.get(id(obj))
        if name in self.zip_file.namelist() and not self.allow_duplicates:
            raise ValueError(f"Two shared variables are named {name!r}. Rename one, or set allow_duplicates.")
        return name or super()._resolve_name(obj)

    def __call__(self, obj: object) -> str | None:
        if isinstance(obj, SharedVariable):
            if not (obj.name or self.allow_unnamed):
                raise ValueError(f"The shared variable {obj} has no name. Give it one, or set allow_unnamed.")
            for part in (obj.container, _content(obj.container)):
                self.ndarray_names[id(part)] = obj.name
        return super().__call__(obj)


def dump(
    obj: object,
    file_handler: str | IO[bytes],
    protocol: int = pickle.DEFAULT_PROTOCOL,
    persistent_id: Callable[[zipfile.ZipFile], PersistentNdarrayID] = PersistentSharedVariableID,
) -> None:
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:
        kind = type("Pickler", (pickle.Pickler,), {"persistent_id": persistent_id(archive)})
        zipadd(lambda stream: kind(stream, protocol).dump(obj), archive, "pkl")
