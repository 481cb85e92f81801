"""Install the runner's hooks, then run the ``sitecustomize`` that this one hides.

Any Python that a command starts reads this file, so it keeps to syntax that Python 2 can parse.
"""

import os
import sys


def _start():  # type: () -> None
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec, spec_from_file_location

    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    name = "tensorfuse.legacy"
    if os.environ.get("TENSORFUSE_AS_THEANO") == "1" and name not in sys.modules:
        # Loaded without its parent: a program may still set THEANO_FLAGS or OMP_NUM_THREADS before NumPy loads.
        spec = spec_from_file_location(name, os.path.join(os.path.dirname(os.path.dirname(here)), "__init__.py"))
        assert spec and spec.loader
        sys.modules[name] = legacy = module_from_spec(spec)
        spec.loader.exec_module(legacy)
        legacy.hooks.start()
    hidden = PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize" and tuple(sys.version_info) >= (3, 10):
    _start()
