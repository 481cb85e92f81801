"""``tensorfuse check``: list all that would stop an old program, without running it, and the command to try."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from tensorfuse.legacy import check
from tensorfuse.legacy.libraries.packages import DISPENSABLE

_ORDER = (check.PYTHON2, check.UNREADABLE, check.MISSING, check.LACKING, check.CUDA, check.PATHS, check.TRAPS)
_FOR_PYTENSOR = """This program uses PyMC or PyTensor, and needs no runner. Import tensorfuse,
and pass mode="TENSORFUSE" to pytensor.function, or compile_kwargs={"mode": "TENSORFUSE"} to pm.sample."""


def _command(found: check.Survey) -> str:
    def subjects(kind: str) -> list[str]:
        return sorted({finding.subject for finding in found.findings if finding.kind == kind})

    words = ["tensorfuse", "run"]
    if subjects(check.PYTHON2):
        words.append("--py2")
    words += [word for name in subjects(check.MISSING) if name in DISPENSABLE for word in ("--stub", name)]
    folders = subjects(check.PATHS)
    outermost = [path for path in folders if not any(path.startswith(f"{other}/") for other in folders)]
    words += [word for path in outermost[:3] for word in ("--map-path", f"{path}=FOLDER")]
    return shlex.join([*words, "--max-steps", "5", max(found.scripts, key=found.scripts.__getitem__, default="SCRIPT")])


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("tensorfuse check", description=__doc__)
    parser.add_argument("path", metavar="DIR", type=Path, help="the project's folder, or one file or notebook")
    path = parser.parse_args(argv).path
    if not path.exists():
        parser.error(f"{path} does not exist. Name the project's folder.")
    found = check.survey(path.resolve())
    if not found.files:
        parser.error(f"{path} holds no .py or .ipynb file. Name the project's folder.")
    for kind in _ORDER:
        places: dict[tuple[str, str], list[str]] = {}
        for finding in dict.fromkeys(finding for finding in found.findings if finding.kind == kind):
            places.setdefault((finding.subject, finding.advice), []).append(finding.place)
        if places:
            print(kind)
        for (subject, advice), where in sorted(places.items()):
            more = f" and {len(where) - 3} more" if len(where) > 3 else ""
            print(f"  {subject} ({', '.join(where[:3])}{more})\n      {advice}")
    print(f"\n{found.files} {'file was' if found.files == 1 else 'files were'} read.", end=" ")
    if found.packages & {"pymc", "pytensor"} and not found.packages & {"theano", "pymc3"}:
        print(_FOR_PYTENSOR)
        return 0
    print("Try:" if found.findings else "Nothing in them is known to block a run. Try:")
    print(f"  cd {shlex.quote(str(path if path.is_dir() else path.parent))} && {_command(found)}")
    return 0
