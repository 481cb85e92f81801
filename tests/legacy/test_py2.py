import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent / "py2_project"


def test_a_project_prints_what_it_printed_on_python_2(run, tmp_path):
    project = shutil.copytree(PROJECT, tmp_path / "project")
    for path in project.rglob("*.py2"):
        path.rename(path.with_suffix(".py"))
    before = {path: path.is_file() and path.read_bytes() for path in project.rglob("*")}
    assert run("--py2", "project/train.py", ".").stdout == (PROJECT / "expected.txt").read_text()
    assert {path: path.is_file() and path.read_bytes() for path in project.rglob("*")} == before


def test_code_in_strings_and_bytes_mean_what_they_did(run):
    done = run("--py2", "strings.py", files={"strings.py": (PROJECT / "strings.py2").read_bytes()})
    assert done.stdout == (PROJECT / "strings.txt").read_text()


FAILING = b"""\
import urllib2 # caf\xe9\r
class A:\r
\t__metaclass__ = type\r
def f((a, b)):\r
\tprint a / b\r
\traise ValueError, 'lost'\r
f((7, 2))"""


@pytest.mark.parametrize("args", [["old.py"], ["-m", "old"], ["--", "sh", "-c", "python2 old.py"]])
def test_tracebacks_keep_their_lines(run, args):
    done = run("--py2", *args, files={"old.py": FAILING}, status=1)
    frames = [line.split("old.py")[-1] for line in done.stderr.splitlines() if line.startswith("  File")]
    assert done.stdout == "3\n" and frames == ['", line 7, in <module>', '", line 6, in f']


def test_only_the_projects_python_2_files_are_converted(run):
    files = {
        "env/site-packages/installed.py": "half = 1 / 2",
        "target/vendored.py": "half = 1 / 2",
        "target/vendored-1.dist-info/METADATA": "",
        "modern.py": "print(1 / 2, end=' ')",
        "go.py": """
            import multiprocessing, sys
            sys.path += ['env/site-packages', 'target']
            def halve(n): return n / 2
            if __name__ == '__main__':
                import installed, vendored, modern
                print installed.half, vendored.half, multiprocessing.get_context('spawn').Pool(1).map(halve, [3])
        """,
    }
    assert run("--py2", "go.py", files=files).stdout == "0.5 0.5 0.5 [1]\n"


def test_a_file_that_is_wrong_in_both_languages(run):
    error = run("--py2", "-c", "import bad", files={"bad.py": "print 1\nx = = 2\n"}, status=1).stderr
    assert 'bad.py", line 2' in error and "SyntaxError" in error


@pytest.mark.parametrize("code, hinted", [("print 'a'", True), ("xrange(3)", True), ("x = = 2", False)])
def test_without_the_flag_the_error_names_it(run, code, hinted):
    error = run("go.py", files={"go.py": "import old", "old.py": code}, status=1).stderr
    assert ("old.py looks like Python 2. Try: tensorfuse run --py2" in error) == hinted


def test_every_way_to_import_and_to_pickle(run):
    files = {
        "pkg/__init__.py": "",
        "pkg/random.py": "half = 7 / 2",
        "pkg/near.py": "import random",
        "pkg/far.py": "from __future__ import absolute_import\nimport random",
        "go.py": r"""
            import imp, importlib, pickle, pkg.near, pkg.far
            import numpy as np
            import six.moves.cPickle as six_pickle
            execfile('pkg/random.py')
            print half, imp.load_source('other', 'pkg/random.py').half, importlib.import_module('pkg.random').half
            print pkg.near.random.half, hasattr(pkg.far.random, 'half')
            with open('both.pkl', 'w') as out:
                print >>out, 'header'
                pickle.dump(np.arange(12, 15), out)
                six_pickle.dump([1], out, -1)
            with open('both.pkl') as saved:
                print saved.readline().strip(), pickle.load(saved), six_pickle.load(saved)
            async = pickle.loads(open('both.pkl').read()[7:])
            print async
        """,
    }
    assert run("--py2", "go.py", files=files).stdout == "3 3 3\n3 False\nheader [12 13 14] [1]\n[12 13 14]\n"


def test_an_installed_library_for_theano_is_converted_if_it_is_python_2(run):
    files = {"go.py": "import sys; sys.path.append('site-packages'); import old, both; print old.half, both.half"}
    for name, text in (("old", "print 'loading'"), ("both", "print('loading')")):
        files[f"site-packages/{name}/__init__.py"], files[f"site-packages/{name}/data.py"] = "half = 1 / 2", text
        files[f"site-packages/{name}-1.dist-info/METADATA"] = "Requires-Dist: Theano"
    assert run("--py2", "go.py", files=files).stdout == "0 0.5\n"


def test_names_that_the_standard_library_dropped(run):
    code = """import __builtin__, md5, operator, sha, string, sys, types
from UserList import UserList
print string.ljust("a", 3) + string.rjust("b", 2), string.capitalize(string.joinfields(UserList("xy"), "-"))
print md5.new("a").hexdigest()[:6], sha.sha("a").hexdigest()[:6], list(__builtin__.xrange(2))
print operator.isNumberType(1.5), operator.isSequenceType({}), isinstance(sys.stdout, types.FileType)
"""
    printed = run("--py2", "old.py", files={"old.py": code}).stdout
    assert printed == "a   b X-y\n0cc175 86f7e4 [0, 1]\nTrue False True\n"
