"""Shorthand for the parts of the machine that are written in LLVM's own language."""

from __future__ import annotations


def words(base: str, first: int, *names: str) -> str:
    """Statements that load consecutive words. A name that starts with * is a pointer."""
    return "\n".join(
        f"%{name.lstrip('*')}.at = getelementptr i64, ptr %{base}, i64 {first + k}\n"
        f"%{name.lstrip('*')} = load {'ptr' if name[0] == '*' else 'i64'}, ptr %{name.lstrip('*')}.at"
        for k, name in enumerate(names)
    )
