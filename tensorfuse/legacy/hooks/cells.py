"""Compile IPython's cells as the project's files are: from Python 2 if asked, and for old NumPy's habits."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from tensorfuse.legacy.libraries.old_numpy import keep_builtins
from tensorfuse.legacy.libraries.replacements import wrap
from tensorfuse.legacy.libraries.rewriting import rewrite
from tensorfuse.legacy.process import state
from tensorfuse.legacy.process.importing import when_imported

if TYPE_CHECKING:
    from IPython.core.compilerop import CachingCompiler


def install(compilerop: ModuleType) -> None:
    """Each shell parses through this one method, as do magics such as ``%time``."""
    usual = compilerop.CachingCompiler.ast_parse

    def ast_parse(self: CachingCompiler, source: str, filename: str = "<unknown>", symbol: str = "exec") -> ast.mod:
        shell = sys.modules["IPython"].get_ipython()
        if not state.py2 or symbol != "exec" or shell is None:
            return rewrite(usual(self, source, filename, symbol))
        from tensorfuse.legacy.py2.conversion import builtin_names, convert

        earlier: frozenset[str] = getattr(self, "python2_features", frozenset())
        tree, features = convert(source, filename, earlier)
        self.python2_features = features or earlier
        shell.user_global_ns["__builtins__"] = builtin_names(features)
        return rewrite(tree)

    compilerop.CachingCompiler.ast_parse = ast_parse
    if state.restore:
        when_imported("IPython.core.pylabtools", lambda tools: wrap(tools, "import_pylab", _import_pylab))


def _import_pylab(usual: Callable[..., None], namespace: dict[str, object], *args: bool, **options: bool) -> None:
    """``%pylab`` imports * from NumPy."""
    usual(namespace, *args, **options)
    keep_builtins(namespace)
