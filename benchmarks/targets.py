"""The ratios of a comparison, and its tables in reStructuredText."""

from statistics import geometric_mean

from tensorfuse.bench import report
from tensorfuse.bench.workloads import STANDARD

THEANO = ["theano itself"]
SLACK = 2e-6  # a difference of fewer seconds counts as a ratio of 1


def _comparisons(results):
    """Label, backend, peers, field, workloads, target for the mean, and limit for one workload."""
    peers = [name for name in report.names(results, "backend") if " " in name]
    ours = [name for name in report.names(results, "backend") if " " not in name and name != "auto"]

    def own(backend):
        return [name for name in peers if name.split()[0] == backend and name != "torch compiled"]

    yield "llvm / best peer", "llvm", peers, "median", STANDARD, 0.42, 1.0
    yield "auto / our best backend", "auto", ours, "median", STANDARD, 1.05, None
    yield "auto / best peer", "auto", peers, "median", STANDARD, None, None
    yield "jax / hand-written", "jax", own("jax"), "median", STANDARD, 1.0, 1.3
    for backend in ("torch", "tensorflow"):
        yield f"{backend} / hand-written", backend, own(backend), "median", STANDARD, 0.7, 1.3
    for backend, peer in (("theano", "Theano"), ("pytensor", "PyTensor"), ("mxnet", "Gluon")):
        yield f"{backend} / {peer}", backend, own(backend), "median", STANDARD, 1.0, None
    yield "numpy / Theano's C code", "numpy", THEANO, "median", STANDARD, 0.33, 1.0
    yield "numpy / best peer", "numpy", peers, "median", STANDARD, None, None
    yield "first result, llvm / JAX", "llvm", own("jax"), "first", STANDARD, 1.0, 1.0
    yield "first result, llvm / numpy", "llvm", ["numpy"], "first", STANDARD, None, None  # 2, with a warm cache
    for backend in ("numpy", "auto"):
        yield f"first result, {backend} / Theano", backend, THEANO, "first", STANDARD, 0.05, None
    yield "peak memory, llvm / numpy", "llvm", ["numpy"], "growth", STANDARD, 1.1, None
    for backend in ("numpy", "tensorflow", "jax", "torch", "theano", "pytensor", "mxnet"):
        yield f"peak memory, {backend} / peer", backend, own(backend), "peak_memory", STANDARD, 1.25, None


def ratios(results):
    """Rows of the summary, and each comparison's ratios by workload."""
    rows, details = [], {}
    # Without what loading the engine took. The floor keeps a call that needs next to nothing from giving any ratio.
    cells = [
        c | {"growth": max(c["peak_memory"] - c["base_memory"], 2**24)} if c.get("peak_memory") else c
        for c in results["results"]
    ]
    results = results | {"results": cells}
    for label, backend, peers, field, names, target, limit in _comparisons(results):
        ours, theirs = report.figures(results, backend, field), report.best(results, peers, field)
        each = {name: ours[name] / theirs[name] for name in names if name in ours and name in theirs}
        each |= {name: 1.0 for name in each if field == "median" and abs(ours[name] - theirs[name]) < SLACK}
        if not each:
            continue
        mean, worst = geometric_mean(each.values()), max(each, key=each.get)
        over = [name for name in each if limit and each[name] > limit]
        misses = ["mean"] * bool(target and mean > target) + over
        verdict = "" if target is None else f"missed: {', '.join(misses)}" if misses else "met"
        goal = "" if target is None else f"{target}" + (f", each {limit}" if limit else "")
        worst_text = f"{each[worst]:.2f} {worst}" if len(names) > 1 else ""
        rows.append([label, f"{mean:.2f}", worst_text, f"{len(each)}/{len(names)}", goal, verdict])
        if names is STANDARD:
            details[label] = each
    return rows, details


def _table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = [rule, header, rule, *rows, rule]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def summary(results):
    rows, details = ratios(results)
    if not rows:
        return "No backend was measured together with its peer.\n"
    names = [name for name in STANDARD if name in report.names(results, "workload")]
    each = [[label, *(f"{row[n]:.2f}" if n in row else "n/a" for n in names)] for label, row in details.items()]
    means = _table(["Ratio", "Geometric mean", "Worst", "Workloads", "Target", "Verdict"], rows)
    return means + "\n" + _table(["Ratio", *names], each)


def document(results):
    names = report.names(results, "workload")
    parts = [f"{report.machine_line(results)}.\n", summary(results)]
    for title, field, show in (
        ("Steady call", "median", report.duration),
        ("First result", "first", report.duration),
        ("Peak MB", "peak_memory", lambda size: f"{size / 2**20:.0f}"),
    ):
        columns = {backend: report.figures(results, backend, field) for backend in report.names(results, "backend")}
        rows = [[backend, *(show(row[n]) if n in row else "n/a" for n in names)] for backend, row in columns.items()]
        parts.append(_table([title, *names], rows))
    return "\n".join(parts)
