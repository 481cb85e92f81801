"""The ``tensorfuse`` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module

import tensorfuse

__all__ = ["main"]

# Each is a module of this package with a function main(argv), imported only when it is used.
_COMMANDS = {
    "run": "run a program, with `import theano` giving tensorfuse",
    "check": "list what would stop an old program, without running it",
    "bench": "time the backends and compare their results",
    "info": "show the installed backends and the settings",
}


def _usage() -> str:
    commands = "\n".join(f"  {name:<8}{summary}" for name, summary in _COMMANDS.items())
    return f"usage: tensorfuse [--version] COMMAND ...\n\n{commands}\n\n`tensorfuse COMMAND --help` says more."


def main(argv: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if command in _COMMANDS:
        return import_module(f"tensorfuse.cli.{command}").main(rest) or 0
    if command in ("-h", "--help", "-V", "--version"):
        print(_usage() if command in ("-h", "--help") else f"tensorfuse {tensorfuse.__version__}")
        return 0
    if command:
        hint = f" Did you mean `tensorfuse run {command}`?" if command.endswith((".py", ".ipynb")) else ""
        print(f"tensorfuse: unknown command {command!r}.{hint}", file=sys.stderr)
    print(_usage(), file=sys.stderr)
    return 2
