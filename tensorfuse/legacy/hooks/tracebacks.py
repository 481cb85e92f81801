"""Uncaught errors under the runner: none of the hooks' frames, and a hint where an option would help."""

from __future__ import annotations

import os
import sys
from types import ModuleType, TracebackType

from tensorfuse.legacy.process import STANDING_IN, state
from tensorfuse.legacy.process.origins import is_own

PY2_NAMES = """
    xrange unicode basestring long raw_input unichr execfile reduce reload file cmp StandardError
    cPickle cStringIO StringIO Queue ConfigParser urllib2 urlparse __builtin__ copy_reg
    iteritems itervalues iterkeys has_key maxint izip imap ifilter izip_longest
"""


#: Words of the errors that Python 2's division, lists and text give in Python 3.
_PY2_ERRORS = (
    "'float' object cannot be interpreted as an integer", "indices must be integers or slices, not float",
    "slice indices must be integers", "non-int of type 'float'", "'dict_keys'", "'dict_values'", "'dict_items'",
    "'map'", "'zip'", "'filter'", "'range'", "a bytes-like object is required", "must be str, not bytes",
    "can't decode byte", "'str' object has no attribute 'decode'", "attribute 'next'", "conflicts with class variable",
)  # fmt: skip


def install() -> None:
    usual = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        error.__traceback__ = _without_hooks(traceback)
        usual(kind, error, error.__traceback__)
        if hint := _hint(error):
            print(f"tensorfuse: {hint}", file=sys.stderr)

    sys.excepthook = report


def _without_hooks(traceback: TracebackType | None) -> TracebackType | None:
    entries: list[TracebackType] = []
    while traceback is not None:
        code = traceback.tb_frame.f_code
        if code.co_filename.startswith(STANDING_IN) and code.co_name in ("run_script", "<module>"):
            entries.clear()  # runpy's, which a plain script does not have
        elif not code.co_filename.startswith((*STANDING_IN, "<frozen importlib")):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _hint(error: BaseException) -> str | None:
    if not state.py2 and (path := _python2_file(error)):
        return f"{path} looks like Python 2. Try: tensorfuse run --py2 ..."
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        from tensorfuse.legacy.libraries.packages import remedy

        return f"{error.name} is missing. {remedy(error.name)}"
    if path := _missing_name(error):
        from tensorfuse.legacy.libraries import dropped

        if dropped.dropped_in(path):
            return f"{path}: {dropped.advice(path)}"
        return dropped.too_new(path.partition(".")[0])
    if isinstance(error, FileNotFoundError):
        path = str(error.filename or str(error).removesuffix(" not found."))  # NumPy's names it in the message alone
        if os.path.isabs(path) and not os.path.exists(folder := os.path.dirname(path)):
            return f"If the files of {folder} are elsewhere, add: --map-path {folder}=FOLDER"
    if type(error).__name__ in ("URLError", "HTTPError"):
        return "The program could not download a file. Put a copy where it looks for one before it downloads."
    return None


def _missing_name(error: BaseException) -> str | None:
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        return f"{error.obj.__name__}.{error.name}"
    if not isinstance(error, ImportError):
        return None
    name = str(error).removeprefix("cannot import name '").partition("'")[0]
    return f"{error.name}.{name}" if name.isidentifier() else error.name


def _python2_file(error: BaseException) -> str | None:
    """The file at fault, if Python 2 would not have had this error."""
    if isinstance(error, SyntaxError):
        return error.filename if error.filename and _parses_as_python2(error.filename) else None
    traceback = error.__traceback__
    if traceback is None or not isinstance(error, (NameError, ImportError, AttributeError, TypeError, ValueError)):
        return None
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    path = traceback.tb_frame.f_code.co_filename
    if any(f"'{name}'" in str(error) for name in PY2_NAMES.split()):
        return path
    if any(words in str(error) for words in _PY2_ERRORS) and is_own(path):
        return path
    if isinstance(error, ModuleNotFoundError) and error.name:
        sibling = os.path.join(os.path.dirname(path), error.name)
        if os.path.isfile(f"{sibling}.py") or os.path.isfile(os.path.join(sibling, "__init__.py")):
            return path
    return None


def _parses_as_python2(path: str) -> bool:
    try:
        from tensorfuse.legacy.py2.syntax import parse

        with open(path, "rb") as file:
            parse(file.read(), path)
    except ImportError:
        return True  # without fissix there is no telling, and in a Theano program it is the likely cause
    except (SyntaxError, OSError):
        return False
    return True
