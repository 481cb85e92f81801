"""Drop stores that nothing reads, such as those of values that joined nests pass on in registers."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from tensorfuse.codegen.arrays import Buffer
from tensorfuse.codegen.steps import Block, Nest, Store


def drop_unread(read: Container[Buffer], block: Block) -> Block:
    def is_needed(store: Store) -> bool:
        buffer = store.target.view and store.target.view.buffer
        return bool(buffer and (buffer in read or not buffer.is_temporary))

    done: Block = []
    for step in block:
        if not isinstance(step, Nest) or all(map(is_needed, step.stores)):
            done.append(step)
        elif stores := list(filter(is_needed, step.stores)):
            done.append(replace(step, stores=stores))
    return done
