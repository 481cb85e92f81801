"""``--py2``: run a project's Python 2 files, converted in memory, with the meaning that Python 2 gave them."""
