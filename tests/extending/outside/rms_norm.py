import tensorfuse.tensor as T
from tensorfuse.ops.composite import composite


@composite
def rms_norm(x, gain, *, epsilon=1e-6):
    return x * gain / T.sqrt(T.sqr(x).mean(-1, keepdims=True) + epsilon)
