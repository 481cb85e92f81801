"""What other libraries dropped: it is put back, or ``check`` says which version has it."""

import warnings
from importlib import import_module
from importlib.util import find_spec

import pytest

from tensorfuse.legacy.libraries import dropped

EVERY_ROW = """
    import warnings
    warnings.simplefilter("ignore")
    from importlib import import_module
    from tensorfuse.legacy.libraries.restorations import TABLE, Keywords, Members, Modules, Names, beside, renames

    for row in TABLE:
        for name in renames(getattr(row, "names", "")):
            if isinstance(row, Modules):
                import_module(f"{row.module}.{name}".lstrip("."))
            elif isinstance(row, Members):
                [getattr(getattr(import_module(row.module), cls), name) for cls in row.classes.split()]
            elif isinstance(row, Names):
                getattr(import_module(row.module), name.replace("*", "unique"))
            elif row.adapter:
                beside(row.adapter)
"""

IN_USE = r"""
    from scipy import *
    import io, numpy as np, pandas as pd, matplotlib
    matplotlib.use("agg", warn=False)
    import matplotlib.pyplot as plt, scipy.linalg
    from PIL import Image, ImageDraw
    from scipy.sparse.linalg.eigen.arpack import eigsh
    from numpy.core.umath_tests import inner1d

    x = array([[1.0, 2], [4, 3]])
    assert min(3, 0) == 0 and x[newaxis].ndim == 3
    assert x.ptp() == 3 and x.tostring() == x.tobytes() and inner1d(x, x).tolist() == [5, 25]
    assert np.histogram([0, 1, 1, 1], 2, normed=True)[0].tolist() == [0.5, 1.5] and np.lib.pad([1], 1).size == 3
    assert np.percentile([1, 2], 40, interpolation="lower") == 1
    assert np.allclose(scipy.linalg.solve(x @ x.T, x @ x.T, sym_pos=True), np.eye(2))
    x.itemset(1, 7)
    assert x[0, 1] == 7

    column = pd.read_csv(io.StringIO("p\n1\n3\n"), squeeze=True)
    assert column.as_matrix().tolist() == [1, 3] and pd.rolling_mean(column, 2)[1] == 2
    frame = pd.read_csv(io.StringIO("a  b\n1 2\n"), delim_whitespace=True).append({"a": 5}, ignore_index=True)
    assert frame.fillna(method="pad").drop("a", 1).applymap(int).as_matrix().tolist() == [[2], [2]]
    assert pd.concat([column, column], 1).shape == (2, 2) and dict(column.iteritems()) == {0: 1, 1: 3}

    picture = Image.fromarray(np.full((4, 6, 3), 9, "uint8"), "RGB").resize((3, 2), Image.ANTIALIAS)
    assert picture.tostring() == bytes([9] * 18) and ImageDraw.Draw(picture).textsize("ab")[0] > 0

    axes = plt.subplot(111, axisbg="red")
    assert plt.hist([0, 1, 1, 1], 2, normed=True)[0].tolist() == [0.5, 1.5] and axes.get_axis_bgcolor() == (1, 0, 0, 1)
    assert plt.figure().gca(projection="3d").name == "3d"

    def hist(normed):
        return normed
    assert hist(normed=3) == 3
"""


def test_every_row_resolves_and_old_calls_give_their_values(run):
    run("old.py", files={"old.py": EVERY_ROW + IN_USE})


def has(module, name):
    try:
        value = getattr(module, name)
        return not isinstance(value, str) and getattr(value, "__name__", "") != "_expired"  # NumPy 1's placeholders
    except (AttributeError, ImportError):
        return False


@pytest.mark.parametrize("package", dropped.TABLE)
def test_the_installed_version_has_what_the_table_says(package):
    pytest.importorskip(package)
    installed = dropped._release(dropped.installed_version(package))
    wrong = []
    for version, modules in dropped.TABLE[package].items():
        for below, names in modules.items():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                path = f"{package}.{below}".rstrip(".")
                module = import_module(path) if find_spec(path) else None
                for name in filter(str.isidentifier, names.split()):
                    is_there = has(module, name) or not below and find_spec(f"{package}.{name}") is not None
                    if is_there != (installed < dropped._release(version)):
                        wrong.append(f"{path}.{name}")
    assert wrong == []


def test_check_says_which_version_to_install(python):
    files = {
        "train.py": """
            import itertools, numpy as np, tools.here, crashes, needs_more
            from scipy.misc import imread, lena
            from PIL import Image
            from keras.layers.core import Dense
            np.float, np.lib.pad, np.no_such_name, Image.ANTIALIAS, tools.gone, itertools.izip_longest
            open('/home/nobody/sets/part_' + str(1)), open(f'/home/nobody/runs/at{1}')
        """,
        "requirements.txt": "tools==0.3",
    }
    installed = {
        "keras-3.1.dist-info/METADATA": "Name: keras\nVersion: 3.1",
        "tools/__init__.py": "print('loading')",
        "tools/here.py": "",
        "crashes.py": "import os; os._exit(3)",
        "needs_more.py": "import no_such_package",
    }
    files = {f"project/{name}": text for name, text in files.items()} | installed
    code = "import os, sys; from tensorfuse.cli import main; os.environ['PYTHONPATH'] += os.pathsep + os.getcwd(); "
    report = python("-c", code + "main(['check', 'project'])", files=files).stdout
    for words in ("keras==2.2.4", "scipy dropped it in 1.0", "numpy==1.23.*", "tools==0.3", "status 3", "--py2"):
        assert words in report
    assert "No module named 'no_such_package'" in report and "nobody/sets=" in report and "nobody/runs=" in report
    assert not any(word in report for word in ("imread", "float", "pad", "ANTIALIAS", "tools.here", "loading"))
    assert dropped.advice("scipy.signal.cwt").endswith("pip install 'scipy<1.15'")
