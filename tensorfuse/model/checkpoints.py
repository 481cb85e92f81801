"""Checkpoint files: safetensors, with a format version and a checksum in the metadata. NumPy's .npz is read too."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tensorfuse.files import write_atomically
from tensorfuse.graph.types import BFLOAT16, dtype_name
from tensorfuse.model import state

VERSION = 2  # it differs from 1 only in escaping a name, and a file that needs no escape is written as 1
_RESERVED = re.compile(r"__metadata__+")  # safetensors keeps the shortest for itself, so each gets one more "_"
Path = str | os.PathLike[str]
Renaming = Mapping[str, str | None] | Callable[[str], str | None]


def _kept(names: Iterable[str], exclude_scopes: str | Iterable[str] | None) -> list[str]:
    scopes = [
        scope.strip("/") for scope in ([exclude_scopes] if isinstance(exclude_scopes, str) else exclude_scopes or ())
    ]
    return [name for name in names if not any(f"{name}/".startswith(f"{scope}/") for scope in scopes)]


def save(path: Path, variables: Mapping[str, Any], sess: Any, exclude_scopes: Any = None) -> None:
    write_file(path, state.read({key: variables[key] for key in _kept(variables, exclude_scopes)}, sess))


def load(
    path: Path,
    variables: Mapping[str, Any],
    sess: Any,
    exclude_scopes: Any = None,
    rename: Renaming | None = None,
    partial: bool = False,
) -> list[str]:
    stored = _renamed(read_file(path), rename or {})
    have, need = _kept(stored, exclude_scopes), _kept(variables, exclude_scopes)
    missing, extra = [key for key in need if key not in stored], [key for key in have if key not in variables]
    common = [key for key in need if key in stored]
    if (missing or extra) and not (partial and common):
        raise ValueError(
            f"The file {os.fspath(path)!r} does not match the model. It lacks: {state.listing(missing)}. "
            f"The model lacks: {state.listing(extra)}. Nothing was set; rename= maps the file's names to the "
            "model's, partial=True loads those that match, and exclude_scopes= leaves parts out."
        )
    try:
        state.write(variables, {key: stored[key] for key in common}, sess)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The file {os.fspath(path)!r} does not match the model. {error}") from None
    return common


def _renamed(stored: Mapping[str, np.ndarray], rename: Renaming) -> dict[str, np.ndarray]:
    if isinstance(rename, Mapping) and (unknown := [key for key in rename if key not in stored]):
        raise ValueError(
            f"rename has {state.listing(unknown)}, but the file has {state.listing(list(stored))}. Nothing was set; "
            "its keys are the file's names, and its values the model's."
        )
    sources: dict[str, str] = {}
    for key in stored:
        new = rename.get(key, key) if isinstance(rename, Mapping) else rename(key)
        if new is not None and sources.setdefault(new, key) != key:
            raise ValueError(f"rename gives both {sources[new]!r} and {key!r} the name {new!r}. Map one to None.")
    return {new: stored[key] for new, key in sources.items()}


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    total = 0
    for key in sorted(arrays):
        total = zlib.crc32(arrays[key].reshape(-1).view("uint8").data, total)
    return str(total)


def write_file(path: Path, values: Mapping[str, np.ndarray]) -> None:
    """The old file stays whole until the new one is."""
    from safetensors.numpy import save as serialise

    pairs = [key for key, value in values.items() if value.dtype.kind == "c"]  # safetensors has no complex128
    arrays = {k: np.stack([v.real, v.imag]) if k in pairs else np.asarray(v, order="C") for k, v in values.items()}
    if escaping := "__metadata__" in arrays:
        arrays = {f"{key}_" if _RESERVED.fullmatch(key) else key: value for key, value in arrays.items()}
    metadata = {
        "format": "tensorfuse",
        "version": str(VERSION if escaping else 1),
        "complex": json.dumps(pairs),
        "crc32": _checksum(arrays),
    }
    data, target = serialise(arrays, metadata), os.path.realpath(path)
    if not os.path.isdir(folder := os.path.dirname(target)):
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)!r}: there is no folder {folder!r}. Make it first.")
    write_atomically(target, data)


def read_file(path: Path) -> dict[str, np.ndarray]:
    from safetensors import safe_open

    name = os.fspath(path)
    with open(name, "rb") as file:
        is_npz = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    try:
        if is_npz:
            with np.load(name, allow_pickle=False) as archive:
                return {key: archive[key] for key in archive.files}
        with safe_open(name, "np") as stored:
            metadata, kinds = stored.metadata() or {}, {key: stored.get_slice(key).get_dtype() for key in stored.keys()}
            arrays = {key: stored.get_tensor(key) for key, kind in kinds.items() if kind[:2] not in ("BF", "F8")}
        ours = metadata.get("format") == "tensorfuse"
        if "BF16" in kinds.values():
            arrays |= {key: x.astype(dtype_name(BFLOAT16)) if ours else x for key, x in _from_bfloat16(name).items()}
        version, pairs = (int(metadata["version"]), json.loads(metadata["complex"])) if ours else (0, [])
    except MemoryError:
        raise
    except Exception as error:  # each library has its own kinds
        raise ValueError(f"The file {name!r} is truncated, damaged, or not safetensors or .npz: {error}") from None
    if unread := [f"{key} ({kind})" for key, kind in kinds.items() if key not in arrays]:
        raise ValueError(f"NumPy has no dtype for {state.listing(unread)} in {name!r}. Save them as float32.")
    if version > VERSION:
        raise ValueError(
            f"The file {name!r} has format version {version}; we read up to {VERSION}. Upgrade tensorfuse."
        )
    if ours and metadata.get("crc32") != _checksum(arrays):
        raise ValueError(f"The file {name!r} is damaged: its checksum is wrong. Use an earlier checkpoint.")
    arrays = {key[:-1] if version > 1 and _RESERVED.fullmatch(key) else key: value for key, value in arrays.items()}
    return {key: _complex(value) if key in pairs else value for key, value in arrays.items()}


def _complex(parts: np.ndarray) -> np.ndarray:
    """Multiplying by 1j would spoil an infinity."""
    value = np.empty(parts.shape[1:], np.promote_types(parts.dtype, "complex64"))
    value.real, value.imag = parts
    return value


def _from_bfloat16(name: str) -> dict[str, np.ndarray]:
    """Such a number is the upper half of a float32."""
    from safetensors import deserialize

    with open(name, "rb") as file:
        halves = {key: entry for key, entry in deserialize(file.read()) if entry["dtype"] == "BF16"}
    wide = {key: np.frombuffer(entry["data"], "<u2").astype("uint32") << 16 for key, entry in halves.items()}
    return {key: bits.view("float32").reshape(halves[key]["shape"]) for key, bits in wide.items()}
