"""A report as JSON, as a table and as a chart."""

from __future__ import annotations

import json
import math
import os
import statistics
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from tensorfuse.bench.workloads import EXTRA
from tensorfuse.files import write_atomically

VERSION = 1
Report = dict[str, Any]


def save(report: Report, path: str) -> None:
    data = (json.dumps(report, indent=1) + "\n").encode()
    if os.path.islink(path):  # /dev/stdout may lead to a file that the shell has open
        Path(path).write_bytes(data)
    else:
        write_atomically(path, data)


def load(path: str) -> Report:
    with open(path) as file:
        try:
            report = json.load(file)
        except ValueError as error:
            raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(report, dict) or not {"version", "machine", "results"} <= report.keys():
        raise ValueError(f"{path} was not written by `tensorfuse bench --json`.")
    if report["version"] != VERSION:
        raise ValueError(f"{path} has format version {report['version']!r}, and this tensorfuse reads {VERSION}.")
    return report


def names(report: Report, key: str) -> list[str]:
    return list(dict.fromkeys(cell[key] for cell in report["results"]))


def figures(report: Report, backend: str, field: str = "median") -> dict[str, float]:
    """By workload, and only where the backend agreed with NumPy."""
    cells = [cell for cell in report["results"] if cell["backend"] == backend and cell["status"] == "ok"]
    return {cell["workload"]: cell[field] for cell in cells if cell.get(field)}


def best(report: Report, backends: Sequence[str], field: str = "median") -> dict[str, float]:
    found: dict[str, float] = {}
    for backend in backends:
        for workload, value in figures(report, backend, field).items():
            found[workload] = min(value, found.get(workload, math.inf))
    return found


def over_best(report: Report) -> dict[str, dict[str, float]]:
    backends = names(report, "backend")
    least = best(report, backends)
    return {b: {w: seconds / least[w] for w, seconds in figures(report, b).items()} for b in backends}


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def machine_line(report: Report) -> str:
    machine = report["machine"]
    return f"{machine['processor']}, {machine['cores']} cores, {machine['system']}"


def show(report: Report) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console, ratios = Console(markup=False, highlight=False), over_best(report)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in ("workload", "backend"):
        table.add_column(title, overflow="fold")
    for title in ("first", "steady", "spread", "/ best", "peak MB", "check"):
        table.add_column(title, justify="right", no_wrap=True)
    notes, previous = [], None
    for cell in report["results"]:
        workload, backend = cell["workload"], cell["backend"]
        ratio = ratios[backend].get(workload)
        numbers = [""] * 5
        if cell["status"] in ("ok", "unchecked"):
            numbers[0], numbers[4] = duration(cell["first"]), f"{(cell['peak_memory'] or math.nan) / 2**20:.0f}"
            if "median" in cell:
                numbers[1:4] = duration(cell["median"]), f"{cell['spread']:.0%}", f"{ratio:.2f}" if ratio else ""
        if workload != previous:
            table.add_section()
            if seen := cell.get("recorded"):
                notes.append(f"{workload}: {seen['replayed']} of {seen['calls']} calls, with {seen['shapes']} shape(s)")
        if cell["status"] != "ok":
            notes.append(f"{workload} on {backend}: {cell['status']}: {cell['detail']}")
        label = backend + (f" ({cell['chosen']})" if cell.get("chosen") else "")
        style = "red" if cell["status"] != "ok" else "bold" if ratio == 1 else None
        table.add_row(workload if workload != previous else "", label, *numbers, cell["status"], style=style)
        previous = workload
    console.print(table)
    for line in (*_means(ratios), *notes, machine_line(report)):
        console.print(line, soft_wrap=True)


def _means(ratios: dict[str, dict[str, float]]) -> list[str]:
    """Over the workloads that they all ran, since other means could not be compared."""
    timed = {backend: row for backend, row in ratios.items() if row}
    common = [w for w in next(iter(timed.values()), ()) if w not in EXTRA and all(w in row for row in timed.values())]
    if len(timed) < 2 or len(common) < 2:
        return []
    means = {backend: statistics.geometric_mean(row[w] for w in common) for backend, row in timed.items()}
    listed = ", ".join(f"{backend} {mean:.2f}" for backend, mean in sorted(means.items(), key=lambda item: item[1]))
    return [f"Geometric mean over the best, on {len(common)} workloads: {listed}"]


def chart(report: Report, path: str) -> None:
    """A panel for each workload, with a bar for each backend: its steady time over the best, on a log scale."""
    workloads, backends, ratios = names(report, "workload"), names(report, "backend"), over_best(report)
    cells = {(cell["workload"], cell["backend"]): cell for cell in report["results"]}
    rows = max(1, math.ceil(len(workloads) / 5))
    columns = max(1, math.ceil(len(workloads) / rows))
    size = (max(6.5, 1.6 + 2.5 * columns), 0.9 + rows * (0.75 + 0.23 * len(backends)))
    figure = import_module("matplotlib.figure").Figure(figsize=size, layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    engines = list(dict.fromkeys(backend.split()[0] for backend in backends))
    widest = max([4.0, *(ratio for row in ratios.values() for ratio in row.values())])
    ticks = [t for t in ((1, 2, 5, 10, 20) if widest < 20 else (1, 10, 100, 1000, 10_000)) if t <= widest * 1.5]
    left = widest**-0.1
    for axes, workload in zip(panels, workloads, strict=False):
        for y, backend in enumerate(backends):
            cell, ratio = cells.get((workload, backend), {"status": ""}), ratios[backend].get(workload)
            if ratio:
                colour = f"C{engines.index(backend.split()[0])}"
                axes.barh(y, ratio - left, left=left, color=colour, alpha=0.45 if " " in backend else 1, zorder=2)
            text = duration(cell["median"]) if ratio else cell["status"]
            weight = "bold" if ratio == 1 else "normal"
            axes.text(ratio or 1, y, f" {text}", va="center", size=8, weight=weight, color="k" if ratio else "0.45")
        axes.set(xscale="log", xlim=(left, widest**1.45), ylim=(len(backends) - 0.4, -0.6))
        axes.set_title(workload, size=10, parse_math=False)
        axes.set_xticks(ticks, [f"{tick}×" for tick in ticks], size=8)
        axes.set_yticks(range(len(backends)), backends, size=9)
        axes.minorticks_off()
        axes.grid(axis="x", color="0.9", zorder=0)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[len(workloads) :]:
        axes.set_visible(False)
    figure.suptitle(f"Steady call over the fastest (log scale; shorter is better)\n{machine_line(report)}", size=10)
    figure.savefig(path, dpi=110)
