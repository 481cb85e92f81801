"""``sklearn.cross_validation``: what kept its meaning, and two splitters that took the data first."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import cross_val_score, train_test_split

__all__ = ["KFold", "StratifiedKFold", "cross_val_score", "train_test_split"]


def KFold(n: int, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> list[Any]:
    splitter = model_selection.KFold(n_folds, shuffle=shuffle, random_state=random_state if shuffle else None)
    return list(splitter.split(np.zeros(n)))


def StratifiedKFold(y: Any, n_folds: int = 3, shuffle: bool = False, random_state: Any = None) -> list[Any]:
    splitter = model_selection.StratifiedKFold(n_folds, shuffle=shuffle, random_state=random_state if shuffle else None)
    return list(splitter.split(np.zeros(len(y)), y))
