"""Python's own branches and loops, on traced values.

``sources`` finds a function's syntax tree. ``exits`` turns its ``return``, ``break`` and ``continue`` into a variable,
and ``syntax`` its branches and loops into calls of ``statements``. Those are plain Python while their test is known.
Where ``choices`` and ``repeats`` find that it is not, ``branches`` and ``loops`` trace a body once, see in a
``snapshot`` what it has changed, and make the graph's one conditional or one loop of that. A list that they write
at a traced index becomes one of ``tables``.
"""
