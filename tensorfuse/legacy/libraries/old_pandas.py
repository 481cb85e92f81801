"""What pandas dropped, and has under no other name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tensorfuse.legacy.libraries.replacements import wrap

if TYPE_CHECKING:
    from pandas import DataFrame, Series

    Table: TypeAlias = DataFrame | Series


def _as_table(values: object) -> Table:
    import pandas

    if isinstance(values, (pandas.DataFrame, pandas.Series)):
        return values
    return pandas.DataFrame(values) if np.ndim(values) == 2 else pandas.Series(values)  # type: ignore[arg-type]


def _like(given: object, result: Table) -> Table | np.ndarray:
    return result if type(result) is type(given) else result.to_numpy()


def _rolling(statistic: str) -> Callable[..., Table | np.ndarray]:
    def rolling(
        arg: object, window: int, min_periods: int | None = None, *, center: bool = False
    ) -> Table | np.ndarray:
        return _like(arg, getattr(_as_table(arg).rolling(window, min_periods, center), statistic)())

    return rolling


rolling_max, rolling_mean, rolling_median, rolling_min, rolling_std, rolling_sum, rolling_var = map(
    _rolling, ("max", "mean", "median", "min", "std", "sum", "var")
)


def ewma(arg: object, com: float | None = None, span: float | None = None, **options: object) -> Table | np.ndarray:
    return _like(arg, _as_table(arg).ewm(com, span, **options).mean())


def value_counts(values: object, *args: object, **options: object) -> Series:
    return _as_table(values).value_counts(*args, **options)


def as_matrix(self: Table, columns: Sequence[object] | None = None) -> np.ndarray:
    return (self if columns is None else self[list(columns)]).to_numpy(copy=True)


def append(self: Table, other: object, ignore_index: bool = False, **options: object) -> Table:
    import pandas

    parts = list(other) if isinstance(other, (list, tuple)) else [other]
    if isinstance(self, pandas.DataFrame) and not all(isinstance(part, pandas.DataFrame) for part in parts):
        parts = [pandas.DataFrame(parts)]  # they are rows
    return pandas.concat([self, *parts], ignore_index=ignore_index, **options)


def readers(pandas: ModuleType) -> None:
    def read(
        original: Callable[..., DataFrame],
        /,
        *args: object,
        squeeze: bool = False,
        delim_whitespace: bool = False,
        error_bad_lines: bool = True,
        warn_bad_lines: bool = True,
        **options: object,
    ) -> Table:
        if delim_whitespace:
            options["sep"] = r"\s+"
        if not error_bad_lines:
            options["on_bad_lines"] = "warn" if warn_bad_lines else "skip"
        table = original(*args, **options)
        return table.squeeze("columns") if squeeze else table

    wrap(pandas, "read_csv", read)
    wrap(pandas, "read_table", read)


def axis_by_position(pandas: ModuleType) -> None:
    def axis_at(position: int) -> Callable[..., object]:
        def call(original: Callable[..., object], /, *args: object, **options: object) -> object:
            if len(args) == position + 1:
                return original(*args[:position], axis=args[position], **options)
            return original(*args, **options)

        return call

    wrap(pandas, "concat", axis_at(1))
    wrap(pandas.DataFrame, "drop", axis_at(2))


def fillna(function: MethodType, /, *args: object, method: str | None, **options: object) -> Table:
    if method is None:
        return function(*args, **options)
    return getattr(function.__self__, {"pad": "ffill", "backfill": "bfill"}.get(method, method))(**options)
