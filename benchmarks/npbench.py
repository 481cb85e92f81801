"""NPBench's NumPy kernels under jit, unchanged, beside NumPy and the suite's own rewrites for Numba and JAX.

    python benchmarks/npbench.py CHECKOUT [--preset S] [--backend llvm] [--peers numpy,numba,jax] [KERNEL ...]

CHECKOUT is a copy of github.com/spcl/npbench. Each side of each kernel runs in a process of its own, with empty caches.
Results are held against NumPy's, by the suite's own tolerances.
"""

import argparse
import copy
import importlib
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

#: The suite's files and functions for each peer. The fastest that gives the right result counts.
REWRITES = {"numpy": ["numpy"], "numba": ["numba_n", "numba_np", "numba_npr"], "jax": ["jax", "jax_lib"]}


def arguments(info, preset, package):
    np.random.seed(0)  # some take NumPy's global generator
    values = dict(info["parameters"][preset])
    if init := info.get("init"):
        made = getattr(importlib.import_module(package), init["func_name"])(*(values[x] for x in init["input_args"]))
        values |= dict(zip(init["output_args"], made if len(init["output_args"]) > 1 else [made], strict=True))
    return [values[name] for name in info["input_args"]]


def loaded(checkout, kernel, preset, side):
    """The kernel's description, its function for that side, its arguments, and what makes one ready for a call."""
    sys.path.insert(0, str(checkout))
    info = json.loads((checkout / "bench_info" / f"{kernel}.json").read_text())["benchmark"]
    package = f"npbench.benchmarks.{info['relative_path'].replace('/', '.')}.{info['module_name']}"
    given, convert = arguments(info, preset, package), copy.copy
    if side.startswith("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)

        def convert(x):
            return jax.numpy.asarray(x).block_until_ready() if isinstance(x, np.ndarray) else x

    function = getattr(importlib.import_module(f"{package}_{'numpy' if side == 'ours' else side}"), info["func_name"])
    return info, function, given, convert


def least_time(call, budget):
    times = []
    while len(times) < 2 or sum(times[1:]) < budget and len(times) < 50:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def measure_gradient(checkout, kernel, preset, side, budget):
    """The times of a sum of squares of the outputs and of its gradient, and that one's error against differences."""
    info, function, given, convert = loaded(checkout, kernel, preset, side)
    moving = [i for i, x in enumerate(given) if isinstance(x, np.ndarray) and x.dtype == "float64"]
    if not moving:
        return "no float64 array"
    library = importlib.import_module("tensorfuse" if side == "ours" else "jax")

    def cost(xs):
        args = [x.copy() if isinstance(x, np.ndarray) else x for x in given]
        for i, x in zip(moving, xs, strict=True):
            args[i] = x.copy()
        result = function(*args)
        results = [y for y in (result if isinstance(result, tuple) else [result]) if y is not None]
        results = [y for y in results if not isinstance(y, int)]
        return sum((abs(y) ** 2).sum() for y in results or [args[i] for i in moving])

    xs, forward, gradient = [convert(given[i]) for i in moving], library.jit(cost), library.jit(library.grad(cost))
    times = [
        least_time(lambda f=f: np.asarray(f(xs)[0] if f is gradient else f(xs)), budget) for f in (forward, gradient)
    ]
    ways = [np.random.normal(size=x.shape) * (abs(x) + 1e-3) for x in xs]
    slope = sum((g * way).sum() for g, way in zip(gradient(xs), ways, strict=True))

    def difference(h):
        ends = [forward([x + k * way for x, way in zip(xs, ways, strict=True)]) for k in (h, -h)]
        return (ends[0] - ends[1]) / (2 * h)

    return *times, float(min(abs(difference(h) / slope - 1) for h in (1e-4, 1e-6, 1e-8, 1e-10)))


def measure(checkout, kernel, preset, side, budget):
    """The first call's time, the best of the later ones, and what the kernel returns and leaves in its outputs."""
    info, function, given, convert = loaded(checkout, kernel, preset, side)
    if side == "ours":
        import tensorfuse

        tensorfuse.jit(lambda x: x + 1)(np.ones(2))  # loading the engine is no kernel's cost
        function = tensorfuse.jit(function)
    times = []
    while len(times) < 2 or sum(times[1:]) < budget and len(times) < 50:
        args = [convert(x) for x in given]
        start = time.perf_counter()
        result = function(*args)
        results = [np.asarray(y) for y in (result if isinstance(result, tuple) else [result]) if y is not None]
        times.append(time.perf_counter() - start)
    # JAX's rewrites return what the others write. Ours must leave every array as NumPy does.
    written = [np.asarray(x) for name, x in zip(info["input_args"], args, strict=True) if name in info["array_args"]]
    return times[0], min(times[1:]), results, written, info.get("norm_error", 1e-5)


def in_process(options, kernel, side):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, options.checkout, kernel, f"--preset={options.preset}"]
        command += [f"--budget={options.budget}", f"--worker={side}", f"--out={folder}/result"]
        command += ["--gradients"] * options.gradients
        environment = os.environ | {"TENSORFUSE_MODE": options.backend, "TENSORFUSE_CACHE_DIR": folder}
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=options.timeout)
        except subprocess.TimeoutExpired:
            return f"no result in {options.timeout} s"
        if done.returncode:
            return next((x for x in done.stderr.splitlines()[::-1] if "Error" in x), f"exit code {done.returncode}")
        return pickle.loads(Path(folder, "result").read_bytes())


def agree(got, expected, tolerance):
    def close(a, b):
        if a.shape != b.shape or np.allclose(a, b, 1e-5, 1e-8, equal_nan=True):
            return a.shape == b.shape
        return np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)

    return len(got) == len(expected) and all(map(close, got, expected))


def row(options, kernel):
    """Each side's steady time, and our first call's."""
    reference, ours = (in_process(options, kernel, side) for side in ("numpy", "ours"))
    for found in (reference, ours):
        if isinstance(found, str):
            return found
    if not agree([*ours[2], *ours[3]], [*reference[2], *reference[3]], reference[4]):
        return "WRONG"
    times = {"first": ours[0], "ours": ours[1], "numpy": reference[1]}
    for peer in set(options.peers.split(",")) - {"numpy"}:
        runs = [found for side in REWRITES[peer] if not isinstance(found := in_process(options, kernel, side), str)]
        known = [*reference[2], *reference[3]]
        right = [x[1] for x in runs if all(any(agree([a], [b], x[4]) for b in known) for a in x[2] or x[3])]
        times |= {peer: min(right)} if right else {}
    return times


def gradients(options, kernels):
    ratios = {"the forward call's": [], "jax.grad's": []}
    for kernel in kernels:
        if isinstance(ours := in_process(options, kernel, "ours"), str) or not ours[2] < 1e-4:
            print(f"{kernel:26} {ours[:150] if isinstance(ours, str) else f'differs by {ours[2]:.0e}'}", flush=True)
            continue
        runs = [in_process(options, kernel, side) for side in REWRITES["jax"] if "jax" in options.peers]
        peers = [ours[0], min((x[1] for x in runs if not isinstance(x, str) and x[2] < 1e-4), default=None)]
        for found, peer in zip(ratios.values(), peers, strict=True):
            found += [ours[1] / peer] if peer else []
        shown = "".join(f"  {name} {ours[1] / x:6.2f}" for name, x in zip(("forward", "jax"), peers, strict=True) if x)
        print(f"{kernel:26} {ours[1] * 1e3:9.2f} ms{shown}", flush=True)
    for name, found in ratios.items():
        if found:
            mean = statistics.geometric_mean(found)
            print(f"our gradient's time over {name}, on {len(found)}: geometric mean {mean:.2f}, most {max(found):.2f}")


def chart(rows, path):
    """How many times as fast we are: a dot for each kernel, and a bar at the geometric mean."""
    from matplotlib.figure import Figure

    axes, shifts = Figure((7.5, 2.5), layout="constrained").subplots(), np.random.default_rng(0)
    names = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX"}
    for k, peer in enumerate(names):
        if gains := [found[peer] / found["ours"] for found in rows if peer in found]:
            mean = statistics.geometric_mean(gains)
            axes.scatter(gains, k + shifts.uniform(-0.18, 0.18, len(gains)), 14, alpha=0.6, linewidths=0)
            axes.vlines(mean, k - 0.3, k + 0.3, "black", linewidth=2.5)
            axes.text(mean, k - 0.34, f"{mean:.1f}×", ha="center", weight="bold")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(
        xscale="log", ylim=(2.45, -0.65), xlabel="tensorfuse is so many times as fast; a dot is one NPBench kernel"
    )
    axes.set_yticks(range(3), [f"against {name}" for name in names.values()])
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--backend", default="llvm")
    parser.add_argument("--peers", default="numpy,numba,jax")
    parser.add_argument("--gradients", action="store_true", help="check and time the gradients by all float64 arrays")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds of steady calls")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one side of one kernel")
    parser.add_argument("--chart", metavar="PATH", help="draw the ratios; this needs matplotlib")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--out", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.worker:
        found = (measure_gradient if options.gradients else measure)(
            options.checkout, options.kernels[0], options.preset, options.worker, options.budget
        )
        return Path(options.out).write_bytes(pickle.dumps(found)) and 0
    kernels = options.kernels or sorted(path.stem for path in (options.checkout / "bench_info").glob("*.json"))
    if options.gradients:
        return gradients(options, kernels)
    rows = []
    for kernel in kernels:
        if isinstance(found := row(options, kernel), str):
            print(f"{kernel:26} {found[:150]}", flush=True)
            continue
        rows.append(found | {"best": min(found[peer] for peer in REWRITES if peer in found)})
        ratios = "".join(f"  {peer} {found['ours'] / found[peer]:6.2f}" for peer in REWRITES if peer in found)
        print(
            f"{kernel:26} first {found['first'] - found['ours']:6.2f} s  {found['ours'] * 1e3:9.2f} ms{ratios}",
            flush=True,
        )
    print(f"right: {len(rows)} of {len(kernels)}")
    if rows:
        extra = [found["first"] - found["ours"] for found in rows]
        print(f"the first call's extra time: median {statistics.median(extra):.2f} s, most {max(extra):.2f} s")
    for peer in (*REWRITES, "best"):
        if ratios := [found["ours"] / found[peer] for found in rows if peer in found]:
            mean = statistics.geometric_mean(ratios)
            print(f"our time over {peer}'s, on {len(ratios)}: geometric mean {mean:.2f}, most {max(ratios):.2f}")
    if options.chart:
        chart(rows, options.chart)
    return int(len(rows) < len(kernels))


if __name__ == "__main__":
    sys.exit(main())
