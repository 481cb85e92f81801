"""How to get the packages that old programs import, and what pip is told about Theano."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile

_GIT = "git+https://github.com/"
#: Those that were made for Theano. Under the runner, pip finds that installed.
_FOR_THEANO = {
    "lasagne": f"{_GIT}Lasagne/Lasagne",
    "keras": "keras==2.2.4",
    "blocks": f"--no-deps {_GIT}mila-iqia/blocks picklable-itertools progressbar2 toolz pyyaml",
    "theanets": "theanets",
    "downhill": "downhill",
    "theano_lstm": "theano-lstm",
    "nolearn": "--no-deps nolearn tabulate",
    "parmesan": f"{_GIT}casperkaae/parmesan",
    "pymc3": "--no-deps pymc3==3.11.6 arviz==0.12.1 cachetools==5.3.3 deprecat dill fastprogress==1.0.3 semver wrapt"
    " && pip install matplotlib netcdf4 pandas patsy xarray xarray-einstats",
}
_RENAMED = {
    "PIL": "pillow", "Image": "pillow", "cv2": "opencv-python-headless", "sklearn": "scikit-learn", "yaml": "pyyaml",
    "skimage": "scikit-image", "pylab": "matplotlib", "mpl_toolkits": "matplotlib", "progressbar": "progressbar2",
    "bs4": "beautifulsoup4", "zmq": "pyzmq", "dateutil": "python-dateutil", "Bio": "biopython", "IPython": "ipython",
    "picklable_itertools": "picklable-itertools", "Levenshtein": "python-Levenshtein",
}  # fmt: skip
_CLONED = {"pylearn2": "lisa-lab/pylearn2", "midi": "vishnubob/python-midi", "cgt": "joschu/cgt"}
#: A program trains without these.
DISPENSABLE = frozenset(
    "matplotlib pylab mpl_toolkits seaborn bokeh visdom pydot Tkinter".split()
    + "ipdb pudb IPython climate tensorboard_logger".split()
)
CUDA_ONLY = frozenset("pycuda pygpu skcuda cudamat gnumpy cuda_ndarray warpctc".split())


def distribution(module: str) -> str:
    """The name under which pip installs it."""
    return _RENAMED.get(module, module)


def remedy(module: str) -> str:
    if module in CUDA_ONLY:
        return "It runs CUDA code of its own, which tensorfuse cannot. Take the program's CPU path, if it has one."
    if module in _CLONED:
        return f"Clone https://github.com/{_CLONED[module]}, and put the folder of its package on PYTHONPATH."
    if module == "fuel":  # the C file that it ships no longer compiles
        return (
            "Get it with: git clone https://github.com/mila-iqia/fuel && pip install cython h5py pillow pyyaml pyzmq "
            "tables picklable-itertools && cython fuel/fuel/transformers/_image.pyx && "
            "tensorfuse run -m pip install --no-build-isolation --no-deps ./fuel"
        )
    if module in _FOR_THEANO:
        return f"Get it with: tensorfuse run -m pip install --no-build-isolation {_FOR_THEANO[module]}"
    if module == "climate":
        return "The logging package of that name is gone from PyPI. Add --stub climate."
    if module in DISPENSABLE:
        return f"Add --stub {module}, or get it with: pip install {distribution(module)}"
    if module in _RENAMED:
        return f"Get it with: pip install {_RENAMED[module]}"
    return f"If it is on PyPI under that name: pip install {module}. If the run does not need it, add --stub {module}."


def tell_pip(pip: object) -> None:
    """Describe Theano as installed, so that pip does not fetch the real one for a package that requires it."""
    folder = tempfile.mkdtemp(prefix="tensorfuse-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, version in (("Theano", "1.0.5"), ("Theano_PyMC", "1.1.2")):
        os.mkdir(info := os.path.join(folder, f"{name}-{version}.dist-info"))
        with open(os.path.join(info, "METADATA"), "w", encoding="utf-8") as file:
            file.write(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    sys.path.append(folder)
