"""The one table of what the runner restores from older Python, NumPy, SciPy and their companions.

A module is patched when the program imports it, and a name that it still has is left alone.
"""

from __future__ import annotations

import sys
from collections import namedtuple
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from tensorfuse.legacy.process.importing import Provide, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: ``names`` of ``module`` come from the module ``source``; ``old=new`` where the name there is another.
Names = namedtuple("Names", "module names source")
#: The function ``patch`` of ``replacements.py`` changes how something in ``module`` behaves.
Behaviour = namedtuple("Behaviour", "module patch description")
#: If ``module`` is not installed, importing it gives the module ``source``.
Module = namedtuple("Module", "module source description")

_OURS = "tensorfuse.legacy.libraries.replacements"
_IMAGES = "tensorfuse.legacy.libraries.images"
_PACKAGING = "tensorfuse.legacy.libraries.versions"

TABLE: list[Any] = [
    Names(
        "collections",
        "Callable Container Hashable ItemsView Iterable Iterator KeysView Mapping MappingView MutableMapping "
        "MutableSequence MutableSet Sequence Set Sized ValuesView",
        "collections.abc",
    ),
    Names("inspect", "getargspec ArgSpec", _OURS),
    Names("_ast", "Num=Constant Str=Constant", "_ast"),
    Names("time", "clock=process_time", "time"),
    Names("fractions", "gcd", "math"),
    Names("base64", "encodestring=encodebytes decodestring=decodebytes", "base64"),
    Names("configparser", "SafeConfigParser=ConfigParser", "configparser"),
    Names("locale", "format=format_string", "locale"),
    Module("imp", _OURS, "load_source, new_module and reload."),
    Module("pkg_resources", _PACKAGING, "get_distribution, require, parse_version and the resource functions."),
    Module("distutils", _PACKAGING, "Only the module below."),
    Module("distutils.version", _PACKAGING, "LooseVersion and StrictVersion."),
    Names("numpy", "bool complex float int object str long=int unicode=str", "builtins"),
    Names(
        "numpy",
        "Inf=inf Infinity=inf infty=inf PINF=inf NaN=nan NAN=nan float_=float64 complex_=complex128 cfloat=complex128 "
        "longfloat=longdouble string_=bytes_ unicode_=str_ bool8=bool_ int0=intp uint0=uintp product=prod "
        "cumproduct=cumprod alltrue=all sometrue=any round_=round row_stack=vstack trapz=trapezoid mat=asmatrix "
        "rank=ndim",
        "numpy",
    ),
    Names("numpy", "NINF PZERO NZERO cast asscalar asfarray alen msort in1d typeDict sctypes math warnings", _OURS),
    Names("numpy", "AxisError ComplexWarning VisibleDeprecationWarning", "numpy.exceptions"),
    Names("numpy", "MachAr find_common_type", _OURS),
    Names("numpy.testing", "Tester", _OURS),
    Module("numpy.distutils", None, "An empty module, where NumPy no longer has it."),
    Behaviour("numpy", "numpy_array", "array makes an object array of unlike rows, and copy=False copies if it must."),
    Behaviour("numpy", "numpy_load", "load reads object arrays, and Python 2's, by default. They are pickles."),
    Behaviour("numpy", "numpy_save", "save and savez store a list of arrays of unlike shapes as an object array."),
    Behaviour("numpy", "numpy_fromstring", "fromstring reads binary data."),
    Behaviour("numpy", "numpy_printing", "Scalars show as 0.5, not np.float64(0.5)."),
    Module("scipy.misc", None, "The module, where SciPy no longer has it."),
    Names("scipy.misc", "imread imresize imsave imrotate toimage fromimage bytescale", _IMAGES),
    Names("scipy.misc", "comb factorial logsumexp", "scipy.special"),
    Names("scipy.linalg", "kron tri tril triu", "numpy"),
    Names("scipy.ndimage", "imread", _IMAGES),
    Names("scipy.signal", "blackman boxcar gaussian hamming hann hanning=hann kaiser triang", "scipy.signal.windows"),
    Behaviour("scipy", "scipy_names", "NumPy's functions are found in scipy too, and scipy.misc without an import."),
    Module(
        "sklearn.cross_validation",
        "tensorfuse.legacy.libraries.cross_validation",
        "train_test_split, cross_val_score, KFold and StratifiedKFold.",
    ),
    Module("sklearn.grid_search", "sklearn.model_selection", "It is model_selection."),
    Module("sklearn.learning_curve", "sklearn.model_selection", "It is model_selection."),
    Module("sklearn.datasets.base", "sklearn.datasets._base", "Like each module of scikit-learn that became private."),
    Module("sklearn.externals.joblib", "joblib", "It is joblib, with its submodules."),
    Module("sklearn.externals.six", "six", "It is six."),
    Names("joblib.pool", "MemmapingPool=MemmappingPool", "joblib.pool"),
    Behaviour("joblib", "joblib_load", "load reads the files of Python 2."),
    Names("matplotlib.pyplot", "register_cmap", _OURS),
    Names("matplotlib.style", "core=style", "matplotlib"),
    Names("matplotlib.cm", "register_cmap get_cmap", _OURS),
    Behaviour("yaml", "yaml_load", "load needs no Loader, and then uses FullLoader."),
    Behaviour("h5py", "h5py_2", "Dataset.value exists, and attributes that were written as bytes are read as bytes."),
]


def _restore_names(row: Any, module: ModuleType) -> None:
    """Old names are looked up when first used: their sources may be slow to import, or not installed."""
    pairs = {old: new or old for old, _, new in (word.partition("=") for word in row.names.split())}
    pairs = {old: new for old, new in pairs.items() if old not in vars(module)}
    earlier = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        if name in pairs:
            value = vars(module)[name] = getattr(import_module(row.source), pairs[name])
            return value
        if earlier is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return earlier(name)

    if pairs:
        vars(module)["__getattr__"] = __getattr__
    if row.module == row.source == "numpy":  # for `from numpy import *`
        module.__all__.extend(name for name in ("Inf", "NaN", "product", "mat", "float_") if name in pairs)


def _restore_behaviour(row: Any, module: ModuleType) -> None:
    getattr(import_module(_OURS), row.patch)(module)


class _MissingModules:
    """Comes last among the finders, so that whatever is installed wins."""

    sources = {row.module: row.source for row in TABLE if isinstance(row, Module)}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        source, hidden = self.sources.get(name), "._".join(name.rsplit(".", 1))
        if source is None and name.startswith("sklearn.") and PathFinder.find_spec(hidden, path):
            source = hidden
        if source is None:
            return None
        return Provide(lambda: import_module(source) if source else sys.modules[name]).spec(name)


class _Submodules:
    """Comes first: the usual finder would load a second copy, whose classes the first would not know."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        real = getattr(sys.modules.get(parent), "__name__", parent)
        if real == parent or not parent.startswith("sklearn.externals."):
            return None
        return Provide(lambda: import_module(f"{real}.{child}")).spec(name)


def install() -> None:
    if any(isinstance(finder, _MissingModules) for finder in sys.meta_path):
        return
    sys.meta_path.append(_MissingModules())
    sys.meta_path.insert(0, _Submodules())
    for row in TABLE:
        if not isinstance(row, Module):
            when_imported(row.module, partial(_restore_names if isinstance(row, Names) else _restore_behaviour, row))
