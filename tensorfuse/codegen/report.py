"""What was made of a program, in the user's terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from tensorfuse.codegen.kernels.control import ControlCode, SharedCall, most_pieces
from tensorfuse.codegen.kernels.elimination import EliminationKernel
from tensorfuse.codegen.kernels.fourier import FourierKernel
from tensorfuse.codegen.kernels.frames import Routine, function_of
from tensorfuse.codegen.kernels.nest import NestKernel
from tensorfuse.codegen.kernels.panels import PackKernel
from tensorfuse.codegen.kernels.running import RunningKernel
from tensorfuse.codegen.kernels.tiles import ProductKernel, SweepKernel
from tensorfuse.codegen.kernels.turning import TurningKernel
from tensorfuse.codegen.lower.draws import DrawKernel
from tensorfuse.codegen.lower.lapack import FortranKernel
from tensorfuse.codegen.lower.sorting import BestKernel, NonzeroKernel
from tensorfuse.codegen.printer import show
from tensorfuse.codegen.program import Program
from tensorfuse.codegen.steps import Block, Branch, Call, Check, Lines, Repeat, Step, blocks_of, within
from tensorfuse.graph.variable import Origin

Seconds = Mapping[Step, float]
_MOST_NAMES = 6
_KERNELS = {
    PackKernel: "a product's operand, packed",
    TurningKernel: "transposition",
    RunningKernel: "running total",
    FourierKernel: "Fourier transforms",
    FortranKernel: "LAPACK",
    EliminationKernel: "elimination",
    DrawKernel: "draw",
    BestKernel: "selection",
    NonzeroKernel: "nonzero",
}


def summary(program: Program, seconds: Seconds, site: Origin | None) -> list[str]:
    """A line for each loop, and for each kind of kernel that some source lines became.

    ``site`` is the line that compiled it, which is also the origin of the nodes that rewrites have made.
    """
    parts = program.parts + program.last_parts
    controls = {part.step: part.control for part in parts}
    return list(_Summary(program, seconds, site).block([part.step for part in parts], controls))


def listing(program: Program, site: Origin | None) -> list[str]:
    """The loop IR of each function, once."""
    texts: dict[str, Lines] = {}
    for part in program.parts + program.last_parts:
        called = [part.step] if part.control is None else [call for _, call in part.control.launched]
        called += [
            x for call in called if isinstance(call, SharedCall) and call.control for _, x in call.control.launched
        ]
        functions = [(function_of(call.kernel), call.lines) for call in called if isinstance(call, Call)]
        if part.control is not None:
            functions.insert(0, (part.control.function, _lines_within(part.step)))
        for function, lines in functions:
            text = show(function)
            texts[text] = texts.get(text, frozenset()) | lines
    return [line for text, lines in texts.items() for line in (f"# {_where(lines, site)}", *text.split("\n"))]


def _lines_within(root: Step) -> Lines:
    return frozenset().union(*(step.lines for step in within([root]) if isinstance(step, (Call, Repeat))))


def _where(lines: Lines, site: Origin | None) -> str:
    files = defaultdict[str, list[str]](list)
    for file, number in sorted(lines.difference([site]) or lines):
        files[file].append(str(number))
    return "; ".join(f"{file}:{','.join(numbers)}" for file, numbers in files.items()) or "between lines"


class _Summary:
    def __init__(self, program: Program, seconds: Seconds, site: Origin | None) -> None:
        self.schedule, self.seconds, self.site = program.schedule, seconds, site

    def block(self, block: Block, controls: Mapping[Step, ControlCode | None]) -> Iterator[str]:
        """``controls`` has the function that each step is in."""
        groups: dict[str | Step, list[Step]] = {}
        for step in block:
            for each in _unwrapped(step):
                if isinstance(each, SharedCall):
                    groups[each] = [step]
                elif isinstance(each, Call):
                    groups.setdefault(f"{_where(each.lines, self.site)}: {self.kernel(each)}", []).append(each)
                elif isinstance(each, (Repeat, Branch)):
                    groups[each] = [step]
        for key, steps in groups.items():
            timed = [self.seconds[step] for step in steps if step in self.seconds]
            time = f"  [{sum(timed) * 1e6:.1f} us]" if timed else ""
            if isinstance(key, str):
                yield key + (f" ({len(steps)} times)" if len(steps) > 1 else "") + time
            else:
                control = key.control if isinstance(key, SharedCall) else controls[steps[0]]
                assert control is not None
                key = control.root if isinstance(key, SharedCall) else key
                inner = [each for side in blocks_of(key) for each in side]
                yield self.control(key, control) + time
                yield from (f"  {line}" for line in self.block(inner, dict.fromkeys(inner, control)))

    def control(self, step: Step, control: ControlCode) -> str:
        if not isinstance(step, Repeat):
            return f"{_where(_lines_within(step), self.site)}: branch"
        checks = sum(isinstance(each, Check) for each in within(step.body))
        how = "one optimised function" if step in control.inlined.tight else "native calls of kernels"
        inside = "1 check" if checks == 1 else f"{checks or 'no'} checks"
        threaded = "" if step.private is None else ", threaded"
        what = "loop over strips" if step.is_strips else "loop"
        return f"{_where(step.lines, self.site)}: {what}, as {how}, with {inside} inside{threaded}"

    def kernel(self, call: Call) -> str:
        kernel = call.kernel
        if isinstance(kernel, NestKernel):
            work = [part.op for part in kernel.parts if part.op not in ("load", "number", "index", "confine")]
            work += [f"{kernel.combine} along axes"] if kernel.combine and kernel.kept < kernel.depth else []
            names = list(dict.fromkeys(work)) or ["copy"]
            words = [" ".join(names[:_MOST_NAMES]) + (" ..." if len(names) > _MOST_NAMES else "")]
            words += ["fused"] if len(work) > 1 or len(kernel.stores) > 1 else []
            words.append(f"vectorised in {kernel.lanes} lanes" if kernel.lanes > 1 else "scalar")
        elif isinstance(kernel, (ProductKernel, SweepKernel)):
            columns = kernel.columns if isinstance(kernel, SweepKernel) else kernel.panel.columns
            words = ["product", f"vectorised in tiles of {kernel.rows} x {columns}"]
        else:
            called = [f"{x.node.op} by NumPy or SciPy" for x in call.arguments if isinstance(x, Routine) and x.node]
            words = called or [_KERNELS[type(kernel)]]
        return ", ".join(words + (["threaded"] if most_pieces(call, self.schedule) > 1 else []))


def _unwrapped(step: Step) -> Iterator[Step]:
    """Without the branches that the compiler has made for lengths that vary, and their rarer sides."""
    if isinstance(step, Branch) and (isinstance(step.condition, tuple) or step.is_rare):
        for inner in step.then:
            yield from _unwrapped(inner)
    else:
        yield step
