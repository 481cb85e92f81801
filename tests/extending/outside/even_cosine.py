import tensorfuse.tensor as T
from tensorfuse.plan.patterns import made_by
from tensorfuse.plan.rewrites import SIMPLIFYING


@SIMPLIFYING.of("cos")
def cosine_is_even(simplifier, node):
    (x,) = node.inputs
    return T.cos(x.owner.inputs[0]) if made_by(x, "neg") else None
