"""The loop compiler: from a graph to LLVM's text. It knows no session and no Python object, and runs nothing.

``lower/``    primitives become lazy ``arrays`` and ``steps``: loop nests, products, loops and branches
``passes/``   steps are joined, moved, vectorised and given memory, as the ``schedule`` says
``kernels/``  each step is written in the loop ``ir``, which has a ``builder``, a ``checker`` and a ``printer``
``emit``      the loop IR as LLVM's text

``program`` takes a graph through them. A length is a number, one of the call's ``sizes``, or varies (``lengths``).
"""
