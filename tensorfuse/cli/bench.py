"""``tensorfuse bench``, and the recording behind ``tensorfuse run --bench``."""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import tensorfuse
from tensorfuse import config
from tensorfuse.backend.session import device_name
from tensorfuse.bench import report, runner, workloads
from tensorfuse.bench.recorder import Recorder
from tensorfuse.bench.user import benchmark, intercepting
from tensorfuse.config._backends import ROWS

__all__ = ["benchmark", "main", "recording"]

_CPU_ONLY = [name for name, row in ROWS.items() if row.cpu_only]
_OPTIONS = "TENSORFUSE_BENCH_OPTIONS"


def _words(text: str) -> list[str]:
    if not (words := list(dict.fromkeys(word.strip() for word in text.split(",") if word.strip()))):
        raise argparse.ArgumentTypeError("expected names separated by commas")
    return words


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds; got {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorfuse bench",
        description="Time workloads on each backend, after checking that the results agree with NumPy's.",
        epilog=f"Standard workloads: {', '.join(workloads.STANDARD)}. Extra ones: {', '.join(workloads.EXTRA)}.",
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="files of @benchmark functions (default: the standard workloads)")
    add("--backends", type=_words, metavar="A,B", help="default: every installed backend, and auto")
    add("--workloads", type=_words, metavar="A,B", help="names of workloads, or: standard, extra, all")
    add(
        "--device",
        metavar="NAME",
        help="check and time the backends that can use it, such as cuda; NumPy stays on the CPU",
    )
    add("--python", action="append", default=[], metavar="BACKEND=PATH", help="run a backend with another Python")
    add("--budget", type=_seconds, default=1.0, metavar="S", help="seconds of timed calls for each measurement (1)")
    add("--timeout", type=_seconds, default=600.0, metavar="S", help="limit for each measurement, with compiling (600)")
    add("--reuse", action="store_true", help="one process for each backend, not for each measurement")
    add("--small", action="store_true", help="tiny sizes for the standard workloads, to check that they run and agree")
    add("--json", metavar="PATH", help="save the report")
    add("--chart", metavar="PATH", help="draw the report (.png, .svg or .pdf; needs matplotlib)")
    add("--show", metavar="JSON", help="show or chart a saved report, and measure nothing")
    add("--replay", help=argparse.SUPPRESS)
    return parser


def _workers(options: argparse.Namespace) -> list[runner.Worker]:
    pythons = {}
    for item in options.python:
        backend, _, path = item.partition("=")
        if not path:
            raise ValueError(f"--python takes BACKEND=PATH, such as mxnet=env/bin/python; got {item!r}")
        if not (found := shutil.which(os.path.expanduser(path))):
            raise ValueError(f"--python {item}: {path} is not a program")
        pythons[config.backend_name(backend)] = found
    device, installed = device_name(options.device or config.device), tensorfuse.available_backends()
    able = [name for name in installed if device == "cpu" or name == "numpy" or name not in _CPU_ONLY]
    names = dict.fromkeys(map(config.backend_name, options.backends or [*able, *pythons, "auto"]))
    if options.device:
        config.device = device  # for the report
    devices = {name: "cpu" if name in _CPU_ONLY else options.device and device for name in names}
    return [runner.backend_worker(name, pythons.get(name), devices[name]) for name in names]


def _file_jobs(path: str, options: argparse.Namespace) -> list[runner.Message]:
    if not os.path.isfile(path):
        raise ValueError(f"there is no file {path}. To pick standard workloads, use --workloads")
    worker = runner.backend_worker("numpy")
    try:
        reply = worker.ask({"list": os.path.abspath(path)}, max(options.timeout, 60))
    finally:
        worker.close()
    if reply["status"] != "ok":
        raise ValueError(f"cannot load {path}: {reply['detail']}")
    if not reply["names"]:
        raise ValueError(f"{path} has no function under @tensorfuse.benchmark. Try `tensorfuse run --bench {path}`")
    prefix = f"{path.removesuffix('.py')}:" if len(options.files) > 1 else ""
    return [{"workload": prefix + name, "name": name, "file": os.path.abspath(path)} for name in reply["names"]]


def _jobs(options: argparse.Namespace) -> list[runner.Message]:
    asked = options.workloads
    if options.replay:
        jobs = json.loads(Path(options.replay).read_text())
    elif options.files:
        jobs = [job for path in dict.fromkeys(options.files) for job in _file_jobs(path, options)]
    else:
        return [{"workload": name} for name in workloads.select(asked or ["standard"])]
    known = [job.get("name", job["workload"]) for job in jobs]
    if unknown := [name for name in asked or () if name not in known]:
        raise ValueError(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(known)}")
    return [job for job, name in zip(jobs, known, strict=True) if not asked or name in asked]


def _check_outputs(options: argparse.Namespace) -> None:
    """Before minutes are spent on measuring."""
    for path in filter(None, (options.json, options.chart)):
        if os.path.isdir(path) or not os.access(path if os.path.exists(path) else Path(path).parent, os.W_OK):
            raise ValueError(f"cannot write {path}. Name a file in a folder that exists and is writable")
    if options.chart:
        if find_spec("matplotlib") is None:
            raise ValueError("--chart needs matplotlib: pip install matplotlib")
        kinds = import_module("matplotlib.backend_bases").FigureCanvasBase.get_supported_filetypes()
        if Path(options.chart).suffix[1:].lower() not in kinds:
            raise ValueError(f"--chart needs a name that ends in .png, .svg or .pdf; got {options.chart}")


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(argv)
    try:
        _check_outputs(options)
        if options.show and (options.files or options.backends or options.workloads):
            raise ValueError("--show displays a whole saved report, and takes no files, --backends or --workloads")
        if options.show:
            results = report.load(options.show)
        else:
            workers, jobs = _workers(options), _jobs(options)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if not options.show:
        settings = runner.Settings(options.budget, options.timeout, options.reuse, options.small)
        as_it_grows = options.json and (os.path.isfile(options.json) or not os.path.exists(options.json))
        try:
            results = runner.run(
                workers, jobs, settings, partial(report.save, path=options.json) if as_it_grows else None
            )
        except KeyboardInterrupt:
            return 130
    report.show(results)
    if options.json:
        report.save(results, options.json)
    if options.chart:
        report.chart(results, options.chart)
    return int(not options.show and any(cell["status"] != "ok" for cell in results["results"]))


@contextmanager
def recording() -> Iterator[None]:
    """Record the calls made inside the block. On leaving it, replay them on each backend and print the report."""
    argv, start = shlex.split(os.environ.get(_OPTIONS, "")), os.getcwd()
    env, pid = runner.plain_environment(), os.getpid()
    folder = tempfile.mkdtemp(prefix="tensorfuse-bench-")
    recorder = Recorder(folder)
    try:
        with intercepting(recorder.around):
            yield
    finally:
        if os.getpid() == pid:  # a forked child leaves the recording to its parent
            try:
                jobs, notes = recorder.finish()
                sys.stdout.flush()
                for note in notes:
                    print(f"tensorfuse run --bench: {note}", file=sys.stderr, flush=True)
                if jobs:  # in another process, since this one may be shutting down and unable to start threads
                    home = os.path.dirname(os.path.dirname(tensorfuse.__file__))
                    code = f"import sys; sys.path.append({home!r}); from tensorfuse.cli import main; sys.exit(main())"
                    subprocess.run([sys.executable, "-c", code, "bench", "--replay", jobs, *argv], env=env, cwd=start)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
