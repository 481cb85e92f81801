"""The ratios of a comparison, and its tables in reStructuredText."""

from statistics import geometric_mean

from tensorfuse.bench import report
from tensorfuse.bench.workloads import STANDARD

SIX = ("call", "elemwise", "mlp", "logp", "hvp", "embedding")
THEANO = ["theano itself"]
SLACK = 5e-6  # seconds by which a call may exceed the limit for one workload


def _comparisons(results):
    """Label, backend, peers, field, workloads, target for the mean, and limit for one workload."""
    peers = [name for name in report.names(results, "backend") if " " in name]

    def own(backend):
        return [name for name in peers if name.split()[0] == backend]

    for backend in ("tensorflow", "jax", "torch"):
        yield f"{backend} / hand-written", backend, own(backend), "median", STANDARD, 1.0, 1.3
    yield "jax / hand-written, lstm", "jax", own("jax"), "median", ["lstm"], 0.9, None
    for backend, peer in (("theano", "Theano"), ("pytensor", "PyTensor"), ("mxnet", "Gluon")):
        yield f"{backend} / {peer}", backend, own(backend), "median", STANDARD, 1.1, None
    yield "numpy / Theano's C code", "numpy", THEANO, "median", STANDARD, 0.7, 1.5
    yield "auto / best peer", "auto", peers, "median", STANDARD, 1.0, None
    frameworks = [name for name in peers if name != "numpy by hand"]
    yield "auto / best peer but NumPy", "auto", frameworks, "median", STANDARD, 1.0, None
    yield "auto / Theano's C code", "auto", THEANO, "median", STANDARD, None, None
    for backend in ("numpy", "tensorflow"):
        yield f"{backend} / hand-written, six workloads", backend, own(backend), "median", SIX, 1.1, None
    for backend in ("numpy", "auto"):
        for name, target in (("mlp", 0.1), ("lstm", 0.1), ("ragged", 0.5)):
            yield f"first result, {backend} / Theano, {name}", backend, THEANO, "first", [name], target, None
    for backend in ("numpy", "tensorflow", "jax", "torch", "theano", "pytensor", "mxnet"):
        yield f"peak memory, {backend} / peer", backend, own(backend), "peak_memory", STANDARD, 1.25, None


def ratios(results):
    """Rows of the summary, and each comparison's ratios by workload."""
    rows, details = [], {}
    for label, backend, peers, field, names, target, limit in _comparisons(results):
        ours, theirs = report.figures(results, backend, field), report.best(results, peers, field)
        each = {name: ours[name] / theirs[name] for name in names if name in ours and name in theirs}
        if not each:
            continue
        mean, worst = geometric_mean(each.values()), max(each, key=each.get)
        slack = 0 if peers is THEANO else SLACK
        over = [name for name in each if limit and each[name] > limit and ours[name] - theirs[name] > slack]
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
