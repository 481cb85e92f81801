"""Choose between Theano and PyTensor, and get Theano 1.0.5 started on today's Python and NumPy."""

from __future__ import annotations

import configparser
import logging
import os
import shutil
import sys
import sysconfig
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tensorfuse.backend import oldnumpy
from tensorfuse.backend.registry import install_hint
from tensorfuse.backend.theano.dialects import Dialect, PyTensorDialect, TheanoDialect
from tensorfuse.graph.handlers import raise_if_from_handler

#: Held while an engine is imported or builds a function: its settings and its caches are global.
building = threading.RLock()

_REMOVED = {"bool": np.bool_, "complex": complex, "float": float, "int": int, "object": object}
_started: ModuleType | None = None


@contextmanager
def silenced(package: str) -> Iterator[None]:
    """Neither warnings nor the engine's log reach the user. For a holder of ``building``."""
    logger = logging.getLogger(package)
    # With a handler of ours in place Theano adds none on import; Python's own then shows its later warnings.
    handlers, propagate = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate


def pytensor_dialect(tuned: bool) -> Dialect:
    with building, silenced("pytensor"):
        if find_spec("pytensor") is None:
            raise ImportError(f"The pytensor backend needs pytensor. {install_hint('pytensor')}")
        return PyTensorDialect(import_module("pytensor"), tuned)


def theano_dialect(tuned: bool) -> Dialect:
    """The real Theano if it can be used, else PyTensor."""
    global _started
    with building:
        obstacle = None if _started else _obstacle()
        if obstacle is None:
            try:
                _started = _started or _start_theano()
                return TheanoDialect(_started, tuned and bool(_started.config.cxx))
            except Exception as error:
                raise_if_from_handler(error)
                obstacle = f"importing Theano failed ({type(error).__name__}: {str(error)[:300]})"
        if find_spec("pytensor") is None:
            raise ImportError(
                f"The theano backend needs PyTensor, or Theano 1.0.5 with NumPy 1. PyTensor is not installed, and "
                f"{obstacle}. {install_hint('theano')}"
            )
        return pytensor_dialect(tuned)


def _obstacle() -> str | None:
    loaded = sys.modules.get("theano")
    hooked = not loaded and os.environ.get("TENSORFUSE_AS_THEANO") == "1"
    spec = None if loaded or hooked else find_spec("theano")
    origin = getattr(loaded, "__file__", None) or (spec and spec.origin)
    if hooked or origin and not Path(origin).with_name("configdefaults.py").exists():
        return "`import theano` gives tensorfuse itself in this process"
    if not origin:
        return "Theano is not installed"
    if not np.__version__.startswith("1."):
        return f"Theano computes wrong dtypes with NumPy {np.__version__}"
    return None


def _start_theano() -> ModuleType:
    stubs = {name: module for name, module in _stubs().items() if name not in sys.modules}
    names = {**_REMOVED, "distutils": stubs.get("numpy.distutils") or sys.modules["numpy.distutils"]}
    sys.modules.update(stubs)
    try:
        # The import would also switch off NumPy's floating-point warnings for the whole program.
        with silenced("theano"), oldnumpy.answering("theano", names), _start_flags(), np.errstate():
            theano = import_module("theano")
            import_module("theano.gpuarray")  # every scan asks it about types
    except BaseException:
        if "theano" not in sys.modules:
            for name in [name for name in sys.modules if name.startswith("theano.")]:
                del sys.modules[name]
        raise
    finally:
        for name in stubs:
            del sys.modules[name]
    numpy = oldnumpy.numpy_with(names)
    for name in ("scalar.basic", "tensor.basic", "tensor.elemwise", "gof.cmodule"):
        module = vars(sys.modules[f"theano.{name}"])
        module.update({alias: numpy for alias in ("np", "numpy") if module.get(alias) is np})
    if sys.version_info >= (3, 11):
        # Scan's C extension no longer compiles. When it cannot be imported, scan steps in Python.
        sys.modules.setdefault("theano.scan_module.scan_perform_ext", None)  # type: ignore[arg-type]
    return theano


def _module(name: str, **contents: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(contents, __path__=[])
    return module


def _stubs() -> dict[str, ModuleType]:
    """The little that Theano needs of packages that are gone, or that today's setuptools has broken."""
    misc = _module("numpy.distutils.misc_util", get_numpy_include_dirs=lambda: [np.get_include()])
    stubs = [
        _module("numpy.distutils", misc_util=misc),
        _module("pkg_resources", DistributionNotFound=ImportError),
    ]
    if sys.version_info >= (3, 12):
        stubs.append(_module("imp"))  # only its breakpoint op would use it
    if "distutils" not in sys.modules:
        spawn = _module("distutils.spawn", find_executable=shutil.which)
        paths = _module(
            "distutils.sysconfig",
            get_config_var=sysconfig.get_config_var,
            get_config_h_filename=sysconfig.get_config_h_filename,
            get_python_version=sysconfig.get_python_version,
            get_python_inc=lambda plat_specific=False: sysconfig.get_path(
                "platinclude" if plat_specific else "include"
            ),
            get_python_lib=lambda plat_specific=True, standard_lib=True: sysconfig.get_path("stdlib"),
        )
        stubs += [spawn, paths, _module("distutils", spawn=spawn, sysconfig=paths)]
    return {stub.__name__: stub for stub in stubs}


@contextmanager
def _start_flags() -> Iterator[None]:
    """Theano reads its flags once, on import. Those that the user has set come last, and so win."""
    before = os.environ.get("THEANO_FLAGS")
    settings = configparser.RawConfigParser()
    settings.read(os.path.expanduser(path) for path in os.environ.get("THEANORC", "~/.theanorc").split(os.pathsep))
    flags = [] if settings.has_option("blas", "ldflags") else [f"blas.ldflags={_blas_flags()}"]
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        flags.append("cxx=")
    os.environ["THEANO_FLAGS"] = ",".join([*flags, before or ""])
    try:
        yield
    finally:
        if before is None:
            del os.environ["THEANO_FLAGS"]
        else:
            os.environ["THEANO_FLAGS"] = before


def _blas_flags() -> str:
    """Link to the OpenBLAS in SciPy's wheel. With no flags, Theano's C code calls NumPy's products instead."""
    import_module("scipy.linalg")  # loads that library, with those that it depends on
    folder = Path(import_module("scipy").__path__[0]).with_name("scipy.libs")
    # From SciPy 1.14 the file is libscipy_openblas, and its symbols have a prefix that Theano does not know.
    library = next(folder.glob("libopenblas*.so"), None)
    if library is None or any(character in str(folder) for character in " ,'\"#"):
        return ""
    return f"-L{folder} -l:{library.name}"
