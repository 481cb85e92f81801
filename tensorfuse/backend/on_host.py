"""The base of the engines that compute on NumPy's own arrays, and leave shared variables on the host."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorfuse.backend.contract import Backend, cpu_only
from tensorfuse.graph.hints import Array


class HostBackend(Backend):
    def __init__(self, device: str) -> None:
        cpu_only(self.name, device)
        super().__init__(device)

    @property
    def place(self) -> None:
        return None

    def upload(self, array: Array) -> Array:
        return array

    def download(self, value: Array) -> Array:
        return np.asarray(value)

    def stack(self, values: Sequence[Array]) -> Array:
        return np.array(values)
