"""Rewrites that keep probabilities, their logarithms and their gradients finite and accurate.

``function`` applies them after ``givens``. Derivatives are taken of a stabilised copy, and then put back on the user's
own variables. A second pass changes nothing, so a loop and its gradient's copy of it stay alike. ``jit`` runs a program
as it is written, so its derivatives stay on the stabilised copy.
"""

from tensorfuse.plan.stabilise import lengths as lengths
from tensorfuse.plan.stabilise import logarithms as logarithms
from tensorfuse.plan.stabilise import products as products
from tensorfuse.plan.stabilise.walk import STABILISING, Stabilised, stabilise_graph, stable_forms

__all__ = ["STABILISING", "Stabilised", "stabilise_graph", "stable_forms"]
