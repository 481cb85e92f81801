"""Uncaught errors under the runner: none of the hooks' frames, and a word about ``--py2`` where it would help."""

from __future__ import annotations

import os
import sys
from types import TracebackType

from tensorfuse.runner import HOME

_PY2_NAMES = """
    xrange unicode basestring long raw_input unichr execfile reduce reload file cmp StandardError
    cPickle cStringIO StringIO Queue ConfigParser urllib2 urlparse __builtin__ copy_reg
    iteritems itervalues iterkeys has_key maxint izip imap ifilter izip_longest
"""


def install(py2: bool) -> None:
    usual = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if py2:
            traceback = error.__traceback__ = _without_hooks(traceback)
        usual(kind, error, traceback)
        if not py2 and (path := _python2_file(error)):
            print(f"tensorfuse: {path} looks like Python 2. Try: tensorfuse run --py2 ...", file=sys.stderr)

    sys.excepthook = report


def _without_hooks(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        code, module = traceback.tb_frame.f_code, traceback.tb_frame.f_globals.get("__name__")
        if not (code.co_filename.startswith((HOME, "<frozen importlib")) or module == "runpy"):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _python2_file(error: BaseException) -> str | None:
    """The file at fault, if Python 2 would not have had this error."""
    if isinstance(error, SyntaxError):
        return error.filename if error.filename and _parses_as_python2(error.filename) else None
    traceback = error.__traceback__
    if traceback is None or not isinstance(error, (NameError, ImportError, AttributeError)):
        return None
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    path = traceback.tb_frame.f_code.co_filename
    if any(f"'{name}'" in str(error) for name in _PY2_NAMES.split()):
        return path
    if isinstance(error, ModuleNotFoundError) and error.name:
        sibling = os.path.join(os.path.dirname(path), error.name)
        if os.path.isfile(f"{sibling}.py") or os.path.isfile(os.path.join(sibling, "__init__.py")):
            return path
    return None


def _parses_as_python2(path: str) -> bool:
    try:
        from tensorfuse.runner.py2.syntax import parse

        with open(path, "rb") as file:
            parse(file.read(), path)
    except ImportError:
        return True  # without fissix there is no telling, and in a Theano program it is the likely cause
    except (SyntaxError, OSError):
        return False
    return True
