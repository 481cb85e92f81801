"""Sphinx's settings: sphinx-build -W docs build/html"""

import re
import sys
from pathlib import Path

from docutils import nodes

sys.path.insert(0, str(Path(__file__).parents[1]))

project = "tensorfuse"
extensions = ["sphinx.ext.autodoc"]
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "imported-members": True}
html_theme = "alabaster"
html_theme_options = {"page_width": "1100px", "fixed_sidebar": False}
html_sidebars = {"**": ["about.html", "searchfield.html", "navigation.html"]}
html_show_copyright = False


def link_pages(app, tree, page):
    """Pages link to each other's sources, so that they can be read in a checkout too."""
    from sphinx.util.logging import getLogger

    for link in tree.findall(nodes.reference):
        if match := re.fullmatch(r"([\w./-]+)\.rst(#.*)?", link.get("refuri", "")):
            if not (Path(app.srcdir, page).parent / f"{match[1]}.rst").exists():
                getLogger(__name__).warning(f"There is no page {match[0]}.", location=page)
            link["refuri"] = f"{match[1]}.html{match[2] or ''}"


def list_callables(app, page, source):
    """Autodoc would show an op that is called like a function as data, with no help."""
    import tensorfuse.tensor as T
    from tensorfuse.ops.elemwise import Elemwise

    names = [name for name, x in sorted(vars(T).items()) if name[0] != "_" and isinstance(x, Elemwise)]
    entries = [
        f".. function:: tensorfuse.tensor.{name}(*operands)\n\n   {getattr(T, name).__doc__}\n" for name in names
    ]
    functions = [name for name, x in sorted(vars(T).items()) if name[0] != "_" and type(x).__name__ == "function"]
    entries += [f".. autofunction:: tensorfuse.tensor.{name}\n" for name in functions]
    entries.sort(key=lambda entry: entry.partition("tensor.")[2])
    source[0] = source[0].replace(".. every function of tensorfuse.tensor", "\n".join(entries))


def setup(app):
    app.connect("doctree-resolved", link_pages)
    app.connect("source-read", list_callables)
