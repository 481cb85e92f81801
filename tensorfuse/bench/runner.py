"""Run workloads in other processes, check them against NumPy, and gather a report."""

from __future__ import annotations

import json
import os
import platform
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

import tensorfuse
from tensorfuse.bench.agreement import disagreement
from tensorfuse.bench.report import VERSION, Report
from tensorfuse.config._backends import DISTRIBUTIONS
from tensorfuse.cores import cores
from tensorfuse.legacy import hooks

Message = dict[str, Any]

# Another Python gets this very package, and none of the packages installed beside it.
_BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = [entry for entry in sys.path if entry]
spec = importlib.util.spec_from_file_location("tensorfuse", sys.argv[1])
sys.modules["tensorfuse"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["tensorfuse"])
importlib.import_module("tensorfuse.bench.worker").main(sys.argv[2])
"""


@dataclass
class Settings:
    budget: float = 1.0  # seconds of timed calls for each measurement; with 0, only the first call is made
    timeout: float = 600.0
    reuse: bool = False  # one process for all of a backend's workloads
    small: bool = False


def plain_environment() -> dict[str, str]:
    """This process's environment without the hooks of ``tensorfuse run``, which would hide the real Theano."""
    env = {k: v for k, v in os.environ.items() if k not in (hooks.AS_THEANO, hooks.RESTORE, hooks.PY2, hooks.BENCH)}
    path = [entry for entry in env.pop("PYTHONPATH", "").split(os.pathsep) if entry and entry != hooks.STARTUP]
    return env | ({"PYTHONPATH": os.pathsep.join(path)} if path else {})


class Worker:
    """A process that runs ``measure.serve``. It starts when asked for something, and again after a crash."""

    def __init__(self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self.name, self.command, self.env = name, list(command), dict(env or {})
        self._process: Any = None
        self._owned = ExitStack()

    def _start(self) -> None:
        folder = self._owned.enter_context(tempfile.TemporaryDirectory(prefix="tensorfuse-bench-"))
        self._log = Path(folder, "log")
        env = plain_environment() | self.env | {"TENSORFUSE_CACHE_DIR": folder}  # no code or choice from before
        with self._log.open("wb") as log:
            process = self._process = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=env, start_new_session=True
            )
        replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies = replies

        def read(stream: Any) -> None:
            with stream:
                for line in stream:
                    if line.startswith(b'{"status"'):
                        replies.put(line)
            replies.put(b"")

        threading.Thread(target=read, args=(process.stdout,), daemon=True).start()

    def ask(self, request: Message, timeout: float) -> Message:
        try:
            if self._process is None:
                self._start()
        except OSError as error:
            self.close()
            return {"status": "missing", "detail": f"cannot run {self.command[0]}: {error.strerror}"}
        with suppress(OSError):  # if it has died, that shows below
            self._process.stdin.write(json.dumps(request | {"packages": DISTRIBUTIONS}).encode() + b"\n")
            self._process.stdin.flush()
        try:
            if line := self._replies.get(timeout=timeout):
                return dict(json.loads(line))
            code = self._process.wait(timeout)
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2][-300:]
            how = f"killed by signal {-code}" if code < 0 else f"exit status {code}"
            reply = {"status": "crash", "detail": how + (f": {last}" if last else "")}
        except (queue.Empty, subprocess.TimeoutExpired):
            reply = {"status": "timeout", "detail": f"no answer in {timeout:g} s; --timeout allows more"}
        self.close()
        return reply

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            if process.returncode is None and hasattr(os, "killpg"):
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)  # with any compilers that it started
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()
        self._owned.close()


def backend_worker(backend: str, python: str | None = None, device: str | None = None) -> Worker:
    command = [python or sys.executable, "-c", _BOOTSTRAP, tensorfuse.__file__, backend]
    return Worker(backend, command, {"TENSORFUSE_MODE": backend} | ({"TENSORFUSE_DEVICE": device} if device else {}))


def machine() -> Message:
    processor = platform.processor()
    with suppress(OSError, StopIteration), open("/proc/cpuinfo") as file:
        processor = next(line for line in file if line.startswith("model name")).partition(":")[2].strip()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else None
    system = f"{platform.system()} {platform.machine()}"
    threads = {name: value for name, value in os.environ.items() if name.endswith(("_NUM_THREADS", "_CORETYPE"))}
    facts = {"processor": processor, "cores": cores(), "memory": memory, "system": system}
    return facts | {"device": tensorfuse.config.device, "environment": threads}


@contextmanager
def _progress(total: int) -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # It is drawn only between measurements, so that it takes no time from them.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, done = bar.add_task("", total=total), iter(range(total))
        yield lambda text: bar.update(task, description=escape(text), completed=next(done), refresh=True)


def run(
    workers: Sequence[Worker],
    jobs: Sequence[Message],
    settings: Settings,
    each: Callable[[Report], None] | None = None,
) -> Report:
    """Measure each job on each worker in turn. ``each`` sees the report whenever it has grown."""
    report: Report = {"version": VERSION, "date": datetime.now(timezone.utc).isoformat(timespec="seconds")}
    report |= {"tensorfuse": tensorfuse.__version__, "machine": machine(), "settings": asdict(settings)}
    report |= {"versions": {}, "results": []}
    reference = next((worker for worker in workers if worker.name == "numpy"), None) or backend_worker("numpy")
    ordered = [reference, *(worker for worker in workers if worker is not reference)]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tensorfuse-bench-"))
        show = stack.enter_context(_progress(len(jobs) * len(ordered)))
        wanted, got = os.path.join(folder, "wanted.npz"), os.path.join(folder, "got.npz")
        for worker in ordered:
            stack.callback(worker.close)
        for job in jobs:
            for worker in ordered:
                show(f"{job['workload']} on {worker.name}")
                request = job | {"small": settings.small, "outcome": wanted if worker is reference else got}
                cell = worker.ask(request | {"budget": settings.budget if worker in workers else 0}, settings.timeout)
                if not settings.reuse:
                    worker.close()
                again = partial(_shaken, reference, request, settings)
                if worker is reference:
                    failure = None if cell["status"] == "ok" else cell["detail"]
                elif cell["status"] == "ok" and failure is not None:
                    cell |= {"status": "unchecked", "detail": f"numpy gave nothing to compare with ({failure})"}
                elif cell["status"] == "ok" and (problem := disagreement(wanted, got, again)):
                    cell |= {"status": "mismatch", "detail": problem}
                if worker in workers:
                    report["versions"].setdefault(worker.name, {}).update(cell.pop("versions", {}))
                    report["results"].append(_row(job, worker.name, cell))
                    if each is not None:
                        each(report)
    return report


def _row(job: Message, backend: str, cell: Message) -> Message:
    if "recording" in job:  # a replay is timed as a whole, and reported for one call
        count = len(job["calls"])
        cell |= {"recorded": job["recorded"]}
        if "median" in cell:
            cell |= {"median": cell["median"] / count, "rounds": [t / count for t in cell["rounds"]]}
    return {"workload": job["workload"], "backend": backend} | cell


def _shaken(reference: Worker, request: dict[str, Any], settings: Settings, seed: int) -> str:
    """Run the job once more on NumPy, with the last digits of its inputs shaken."""
    path = f"{request['outcome']}.shaken.npz"
    cell = reference.ask(request | {"outcome": path, "budget": 0, "shake": seed}, settings.timeout)
    if not settings.reuse:
        reference.close()
    if cell["status"] != "ok":
        raise ValueError(cell["detail"])
    return path
