"""One program, compiled once and called with several sets of sizes, against NumPy with loops in Python.

Derivatives are checked by the complex step, and second ones by a central difference of that.
"""

import collections
import copy
import os
import random
import traceback
import warnings

import numpy as np

import tensorfuse
import tensorfuse.tensor as T
from tests.fuzz.meanings import Num, Sym

H = 1e-30


class Disagrees(Exception):
    pass


def cost_of(X, terms):
    return sum(X.tanh(y * X.k(0.3 + 0.2 * i) + X.k(0.1)).sum() for i, y in enumerate(terms))


def check(p, backend, stats, wrap=None):
    """The number of calls compared. ``wrap`` turns the compiled function into what is called."""
    source, inputs = p.text()
    space = {"S": np.s_}
    exec(source, space)
    program = space["program"]
    rng, r = np.random.RandomState(p.seed), random.Random(p.seed + 1)
    shaker = np.random.RandomState(0)
    dtypes = {x: r.choice(["int64", "int32"]) if p.types[x].bound else p.dtype for x in p.inputs}

    def kind(x):
        return T.TensorType(dtypes[x], (False,) * len(p.types[x].dims))

    store = {
        x: tensorfuse.shared(np.zeros((2,) * len(p.types[x].dims), dtypes[x]), x)
        for x in inputs
        if p.inputs[x] != "arg"
    }
    symbols = {x: store[x] if p.inputs[x] == "shared" else kind(x)(x) for x in inputs}
    offset = T.lscalar("offset")
    givens = [(symbols[x], store[x][offset:]) for x in inputs if p.inputs[x] == "given"]
    X = Sym(p.dtype)
    outs, terms, new = program(X, *symbols.values())
    wrt = [
        x for x in inputs if p.derive and not p.types[x].bound and (x not in p.skip_wrt or p.updates.get(x) == "sgd")
    ]
    shown = [x for x in wrt if p.updates.get(x) != "sgd"]
    updates = dict(zip([x for x, y in p.updates.items() if y != "sgd"], map(X.plain, new), strict=False))
    extra, points = [], {x: kind(x)("d" + x) for x in wrt if p.second or p.rop}
    if wrt:
        cost, targets = cost_of(X, terms), [symbols[x] for x in wrt]
        grads = dict(zip(wrt, T.grad(cost, targets, disconnected_inputs="ignore"), strict=False))
        updates.update((x, symbols[x] - X.k(0.5) * grads[x]) for x in wrt if x not in shown)
        extra = [grads[x] for x in shown]
        if p.second == "grad":
            extra += T.grad(sum((grads[x] * points[x]).sum() for x in wrt), targets, disconnected_inputs="ignore")
        elif p.second:
            extra += T.Rop(list(grads.values()), targets, list(points.values()), disconnected_outputs="ignore")
        if p.rop:
            extra += T.Rop(terms, targets, list(points.values()), disconnected_outputs="ignore")
    arguments = [x for x in inputs if p.inputs[x] == "arg"]
    f = tensorfuse.function(
        [symbols[x] for x in arguments] + list(points.values()) + [offset],
        outs + extra,
        givens=givens,
        updates=[(store[x], y) for x, y in updates.items()],
        on_unused_input="ignore",
        backend=backend,
    )
    call = wrap(f) if wrap else f
    tolerance = {"float64": 1e-8, "float32": 2e-3}.get(p.dtype, 0)

    def compare(what, got, want, tolerance=tolerance, scale=0.0):
        got, want = np.asarray(got), np.asarray(want)
        if got.shape != want.shape:
            raise Disagrees(f"{what}: shape {got.shape}, expected {want.shape} at {sizes}")
        size = max(1.0, scale, float(np.abs(want).max(initial=0)))
        if not (np.allclose(got, want, 0, tolerance * size) if tolerance else np.array_equal(got, want)):
            raise Disagrees(f"{what}: {got.ravel()[:6]}, expected {want.ravel()[:6]} at {sizes}")

    def draw(x, sizes, more=0):
        shape = [eval(d, dict(sizes)) for d in p.types[x].dims]
        shape[:1] = [n + more for n in shape[:1]]
        if p.types[x].bound:
            n = eval(p.types[x].bound, dict(sizes))
            return np.asarray(rng.randint(-n if r.random() < 0.3 else 0, max(n, 1), shape), dtypes[x])
        wide = np.sqrt(max(shape[0], 3) / 3) if len(shape) == 2 else 1
        return np.asarray(
            rng.uniform(-1, 1, shape) / wide if p.real else rng.randint(-4 * (p.dtype[0] == "i"), 9, shape), dtypes[x]
        )

    def layout(x):
        u = r.random()
        return np.asfortranarray(x) if u < 0.15 and x.ndim else x[::-1].copy()[::-1] if u < 0.3 and x.ndim else x

    plans = [dict(T=r.choice([3, 4, 5, 7]), B=r.choice([2, 3, 4]), K=r.choice([2, 3, 4]))]
    plans += [dict(T=r.choice([1, 2, 3, 6]), B=r.choice([1, 2]), K=r.choice([1, 3]))]
    plans += [dict(plans[0], **{r.choice("TTBK"): 0})]
    plans += [dict(T=18, B=2, K=2) if "scan" in p.tags and r.random() < 0.6 else dict(T=4, B=37, K=33)] * (
        r.random() < 0.4 and "nested scan" not in p.tags
    )
    if r.random() < 0.3:
        r.shuffle(plans)
    kept, compared, tuned = [], 0, backend != "auto"
    for sizes in plans + plans[:1]:
        skip = r.randint(0, 2)
        for x in store:
            store[x].set_value(draw(x, sizes, skip * (p.inputs[x] == "given")))
        for _again in range(2 if updates and sizes is plans[0] else 1):
            before = {x: s.get_value() for x, s in store.items()}
            values = {
                x: layout(draw(x, sizes))
                if x in arguments
                else before[x][skip:]
                if p.inputs[x] == "given"
                else before[x]
                for x in inputs
            }
            directions = {x: draw(x, sizes) for x in points}
            passed = [values[x] for x in arguments] + list(directions.values()) + [skip]
            copies = copy.deepcopy(passed)

            def oracle(moves=(), shift=(), values=values):
                N, point = Num("float64" if moves else p.dtype), dict(values)
                for x, d in dict(shift).items():
                    point[x] = point[x] + d
                for x, d in dict(moves).items():
                    point[x] = np.asarray(point[x].astype("float64") + 1j * H * d.astype("float64"))
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", "Out of bound index")  # NumPy 1 only warns if the result is empty
                    return N, program(N, *point.values())

            try:
                N, (want, want_terms, want_new) = oracle()
                failure = None
            except (IndexError, ValueError, ZeroDivisionError, DeprecationWarning) as error:
                failure = error
            every = [] if failure else want + want_terms + want_new
            sane = not failure and (
                not p.real
                or all(np.all(np.abs(y) < 1e4) for y in every)
                and N.margin > (1e-4 if p.dtype == "float32" else 1e-9)
            )
            try:
                if not tuned and sane:
                    tuned = f.tune(*passed)
                got = call(*passed)
            except Exception as error:
                for x, s in store.items():
                    if not np.array_equal(s.get_value(), before[x], equal_nan=p.real):
                        raise Disagrees(f"a call that raised changed {x}") from error
                if sane:
                    raise Disagrees(f"raised {type(error).__name__}: {str(error)[:300]} at {sizes}") from error
                stats["calls that raised, as NumPy did" if failure else "calls not judged"] += 1
                break
            if not sane:
                stats["calls that NumPy refused and the backend did not" if failure else "calls not judged"] += 1
                break
            after = {x: s.get_value() for x, s in store.items()}
            for i, (a, b) in enumerate(zip(got, want, strict=False)):
                compare(f"output {i}", a, b)
                if a.dtype != p.dtype:
                    raise Disagrees(f"output {i} has dtype {a.dtype}")
            plain = dict(zip([x for x, y in p.updates.items() if y != "sgd"], want_new, strict=False))
            for x in store:
                if x in plain or x not in updates:
                    compare("state " + x, after[x], plain.get(x, before[x]), tolerance * (x in plain))
            if wrt:
                rest = list(got[len(want) :])
                found = {x: rest.pop(0) if x in shown else (before[x].astype("float64") - after[x]) * 2 for x in wrt}

                def slope(moves, shift=()):
                    M, (_, terms, _) = oracle(moves, shift)
                    return np.imag(cost_of(M, terms)) / H, M.log

                sound = True
                for x in wrt:
                    if found[x].shape != values[x].shape:
                        raise Disagrees(f"gradient by {x} has shape {found[x].shape} at {sizes}")
                    d = draw(x, sizes)
                    true, scale = slope({x: d})[0], np.abs(found[x] * d).sum()
                    # The oracle may overflow; and where rounding the inputs moves the slope, float32 cannot find it.
                    shaken = {
                        y: values[y] * shaker.uniform(-3e-7, 3e-7, values[y].shape)
                        for y in inputs
                        if dtypes[y] == "float32"
                    }
                    noise = abs(slope({x: d}, shaken)[0] - true) if shaken else 0
                    if np.isfinite(true) and not N.has_nan and noise <= tolerance / 20 * max(1, scale):
                        compare("gradient by " + x, (found[x] * d).sum(), true, scale=scale)
                    else:
                        stats["gradients not judged"] += 1
                        sound = False
                if p.second and sound:
                    probe = {x: draw(x, sizes) for x in wrt}
                    parts = [rest.pop(0) * probe[x] for x in wrt]
                    total, scale = sum(y.sum() for y in parts), sum(np.abs(y).sum() for y in parts)
                    for step in (1e-6, 1e-8):  # the first is too long where the third derivative is huge
                        (up, a), (down, b) = (slope(probe, {x: e * directions[x] for x in wrt}) for e in (step, -step))
                        difference = (up - down) / (2 * step)
                        if a != b or np.all(abs(difference - total) <= 1e-5 * max(scale, 1)):
                            break
                    if a == b:
                        compare("second derivative", total, difference, 1e-5, scale)
                if p.rop and sound:
                    for y, z in zip(rest, oracle(directions)[1][1], strict=False):
                        compare("Rop", y, np.imag(z) / H)
            for a, b in zip(passed, copies, strict=False):
                if not np.array_equal(a, b):
                    raise Disagrees("an argument was changed")
            for a, b in kept:
                if not np.array_equal(a, b, equal_nan=p.real):
                    raise Disagrees("an earlier result was changed by a later call")
            for i, a in enumerate(got):
                if any(np.may_share_memory(a, b) for b in [*got[:i], *passed[:-1], *(y for y, _ in kept)]):
                    raise Disagrees(f"result {i} shares memory")
                if not a.flags.writeable:
                    raise Disagrees(f"result {i} is read-only")
                a[...] = 77
            for x, s in store.items():
                compare("state after the results were overwritten", s.get_value(), after[x], 0)
            kept = [(a, a.copy()) for a in got]
            compared += 1
            stats["calls compared"] += 1
    return compared


def verdict(p, backend, stats=None, wrap=None):
    """None if all agrees, "unjudged" if no call was valid, else what went wrong."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return None if check(p, backend, collections.Counter() if stats is None else stats, wrap) else "unjudged"
    except Disagrees as error:
        return str(error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return f"crash {type(error).__name__}: {str(error)[:200]} ({os.path.basename(frame.filename)}:{frame.lineno})"
