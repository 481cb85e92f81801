import json

import pytest

pytest.importorskip("IPython")
pytest.importorskip("nbformat")

CELLS = [
    "%matplotlib inline\nimport theano, helper, numpy\nprint 7 / 2, helper.half, numpy.zeros(2.0).size",
    "%%capture\n%pylab inline\nn = 9 / 2 + min(3, 0)\nprint 'hidden'",
    "%run helper.py\nwords = !echo from the shell\nprint n, half, words[0], u'caf\xe9', range(2)",
    "from __future__ import division, print_function",
    "print(1 / 2, eval('1 / 4'), xrange(1)[0])",
]
PRINTED = "3 2 2\n4 2 from the shell caf\xe9 [0, 1]\n0.5 0.25 0\n"


def jupyter(cells=CELLS, **metadata):
    code = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None, "source": cell.splitlines(True)}
        for cell in cells
    ]
    text = {"cell_type": "markdown", "metadata": {}, "source": "print 'prose'"}
    return {"cells": [text, *code], "metadata": metadata, "nbformat": 4, "nbformat_minor": 0}


def ipython_2():
    code = [{"cell_type": "code", "language": "python", "outputs": [], "input": x.splitlines(True)} for x in CELLS]
    heading = {"cell_type": "heading", "level": 1, "source": ["Title"]}
    sheets = [{"cells": [heading, *code[:2]]}, {"cells": code[2:]}]
    return {"worksheets": sheets, "metadata": {"name": ""}, "nbformat": 3, "nbformat_minor": 0}


def colab():
    book = jupyter(colab={"provenance": []}, kernelspec={"name": "python2", "display_name": "Python 2"})
    for cell in book["cells"]:
        cell.update(source="".join(cell["source"]), metadata={"id": "a", "colab_type": "code"})
    return book


@pytest.mark.parametrize(
    "book, encoding, options",
    [(jupyter(), "utf-8", ["--py2"]), (ipython_2(), "utf-8-sig", ["--py2"]), (colab(), "utf-8", [])],
)
def test_a_notebook_runs_however_it_was_saved(run, book, encoding, options):
    files = {"in/old.ipynb": json.dumps(book, ensure_ascii=False).encode(encoding), "in/helper.py": "half = 5 / 2"}
    assert run(*options, "in/old.ipynb", files=files, PYTHONUTF8="1").stdout == PRINTED


def test_the_first_error_ends_the_run(run):
    book = jupyter(["print(7 / 2)", "%%time\nx = 1\n{}[x]", "print('went on')"])
    done = run("--no-restore", "new.ipynb", files={"new.ipynb": json.dumps(book)}, status=1)
    assert done.stdout.startswith("3.5") and "went on" not in done.stdout
    assert 'new.ipynb, cell 2", line 1' in done.stderr and "KeyError: 1" in done.stderr


def test_what_is_no_notebook(run):
    assert "is not a notebook" in run("page.ipynb", files={"page.ipynb": "<!DOCTYPE html>"}, status=1).stderr


def test_cells_after_install_as_theano(python):
    code = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_cell("import tensorfuse; tensorfuse.install_as_theano(py2=True)")
        for cell in ("def half(n):\\n\\tprint n / 2", "half(5)", "print(f'{1 / 2}', end='!')"):
            shell.run_cell(cell).raise_error()
    """
    assert python("go.py", files={"go.py": code}).stdout == "2\n0.5!"


def test_check_reads_the_cells(python):
    book = jupyter(["!ls\nimport theano.tensor as T", "%%time\nimport no_such_package\nprint T.no_such_function"])
    files = {"old.ipynb": json.dumps(book), ".ipynb_checkpoints/old.ipynb": "", "cut.ipynb": json.dumps(book)[:50]}
    report = python("-m", "tensorfuse", "check", ".", files=files).stdout
    assert "no_such_package (old.ipynb, cell 2:2)" in report and "theano.tensor.no_such_function" in report
    assert "is not a notebook" in report and report.endswith("--py2 --max-steps 5 old.ipynb\n")
