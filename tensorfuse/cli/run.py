"""``tensorfuse run``: become the real ``python``, or any command, in an environment that installs the hooks.

Because this process is replaced, argv, ``__main__``, the import path, the exit status and signals need no imitating.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import PureWindowsPath

from tensorfuse import config
from tensorfuse.files import write_atomically
from tensorfuse.legacy import hooks

_USAGE = """tensorfuse run [OPTIONS] script.py [ARGS...]
       tensorfuse run [OPTIONS] notebook.ipynb
       tensorfuse run [OPTIONS] -m module [ARGS...]
       tensorfuse run [OPTIONS] -c code [ARGS...]
       tensorfuse run [OPTIONS] -- command [ARGS...]"""


_TAKE_VALUES = ("--backend", "--before", "--stub", "--map-path", "--max-steps")


def _file(text: str) -> str:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file {text!r}")
    return os.path.abspath(text)


def _path_pair(text: str) -> tuple[str, str]:
    old, _, new = map(os.path.expanduser, text.partition("="))
    if not old.rstrip("/\\") or not new:
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, as in /data/lisa=./data; got {text!r}")
    if not os.path.exists(new):
        raise argparse.ArgumentTypeError(f"{new!r} does not exist. Make it, or name the folder that holds the files")
    return (old if PureWindowsPath(old).drive else os.path.abspath(old)).rstrip("/\\"), os.path.abspath(new)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0; got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorfuse run",
        usage=_USAGE,
        description="Run a program, and its child processes, with `import theano` giving tensorfuse.",
        allow_abbrev=False,
    )
    parser.add_argument("--backend", metavar="NAME", help="the engine to run on (default: TENSORFUSE_MODE, or llvm)")
    parser.add_argument("--py2", action="store_true", help="convert the project's Python 2 files as they are imported")
    parser.add_argument("--no-restore", action="store_true", help="do not restore what Python, NumPy and SciPy dropped")
    parser.add_argument("--bench", action="store_true", help="record the program's calls and time them on each backend")
    add = partial(parser.add_argument, action="append", default=[])
    add("--before", metavar="FILE", type=_file, help="run this Python file first, to patch or to set things")
    add("--stub", metavar="MODULE", help="replace a module, such as one for plots, by one that does nothing")
    add("--map-path", metavar="OLD=NEW", type=_path_pair, help="open what is below the path OLD from below NEW")
    parser.add_argument("--max-steps", metavar="N", type=_count, help="print N steps' losses and times, then stop")
    parser.add_argument("-i", action="store_true", help="a prompt after the program ends, as for python")
    parser.add_argument("-u", action="store_true", help="unbuffered output, as for python")
    return parser


def _split(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own."""
    for index, word in enumerate(argv):
        is_value = index > 0 and argv[index - 1] in _TAKE_VALUES
        if word in ("-", "--") or word.startswith(("-m", "-c")) or not (word.startswith("-") or is_value):
            return list(argv[:index]), list(argv[index:])
    return list(argv), []


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    ours, program = _split(argv)
    options = parser.parse_args(ours)
    if program in ([], ["--"]):
        parser.error("name a script, a module after -m, or a command after --")
    if options.py2 and find_spec("fissix") is None:
        parser.error("--py2 needs the fissix library: pip install fissix")

    env = {**os.environ, **hooks.environment(restore=not options.no_restore, py2=options.py2)}
    if options.backend is not None:
        try:
            env["TENSORFUSE_MODE"] = config.backend_name(options.backend)
        except ValueError as error:
            parser.error(str(error))
    if options.bench:
        env[hooks.BENCH] = "1"
    overrides = {name: getattr(options, name) for name in ("before", "stub", "map_path", "max_steps")}
    overrides["stub"] = [name.strip() for names in options.stub for name in names.split(",")]
    if any(overrides.values()):
        env[hooks.OVERRIDES] = json.dumps(overrides)
    if options.i and program[0] == "--":
        parser.error("-i is for a script, -m or -c. Give it to the python that the command starts")
    if options.u:
        env["PYTHONUNBUFFERED"] = "1"
    if os.name == "posix":
        env["PATH"] = os.pathsep.join([_launchers(options.py2), env.get("PATH", os.defpath)])
    if program[0] == "--" and not (program[1].endswith((".py", ".ipynb")) and not os.access(program[1], os.X_OK)):
        return _become(program[1:], env)
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags = [flag for flag in flags if flag not in ("-I", "-E")]
    if options.i:
        flags.append("-i")
    return _become([sys.executable, *flags, *program], env)


def _launchers(py2: bool) -> str:
    """A folder in which ``python`` is this interpreter, with the hooks even after a script has reset PYTHONPATH."""
    startup = shlex.quote(hooks.STARTUP)
    script = (
        f'#!/bin/sh\ncase ":$PYTHONPATH:" in :{startup}:*) ;;\n'
        f"*) PYTHONPATH={startup}${{PYTHONPATH:+:$PYTHONPATH}} ;; esac\n"
        f'export PYTHONPATH\nexec {shlex.quote(sys.executable)} "$@"\n'
    )
    names = ["python", "python3", *(["python2", "python2.7"] if py2 else [])]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    key = hashlib.sha256(repr((script, names)).encode()).hexdigest()[:16]
    folder = os.path.abspath(os.path.join(cache, "tensorfuse", "launchers", key))
    try:
        _write_launchers(folder, names, script)
    except OSError:  # no home that can be written to
        folder = tempfile.mkdtemp(prefix="tensorfuse-")
        _write_launchers(folder, names, script)
    return folder


def _write_launchers(folder: str, names: Sequence[str], script: str) -> None:
    os.makedirs(folder, exist_ok=True)
    for path in (os.path.join(folder, name) for name in names):
        if not os.path.exists(path):
            write_atomically(path, os.fsencode(script), 0o755, sync=False)  # another run may be about to start it


def _become(command: list[str], env: dict[str, str]) -> int:
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        if os.name == "posix":
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a shell would inherit that
            os.execvpe(command[0], command, env)
        with subprocess.Popen(command, env=env) as child:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the child gets Ctrl-C too, and decides
            return child.wait()
    except OSError as error:
        print(f"tensorfuse run: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
