"""``jit``, and the transformations of functions. ``tensorfuse`` offers them all."""

from tensorfuse.numpy._core.tracing import TracingError
from tensorfuse.trace import _as_tensor
from tensorfuse.trace.callbacks import callback
from tensorfuse.trace.custom import checkpoint, custom_vjp
from tensorfuse.trace.derivatives import grad, hessian, jacfwd, jacrev, jvp, stop_gradient, value_and_grad, vjp
from tensorfuse.trace.jitted import Jitted, RetraceWarning, jit
from tensorfuse.trace.mapping import vmap

__all__ = [
    "Jitted", "RetraceWarning", "TracingError", "callback", "checkpoint", "custom_vjp", "grad", "hessian", "jacfwd",
    "jacrev", "jit", "jvp", "stop_gradient", "value_and_grad", "vjp", "vmap",
]  # fmt: skip

_as_tensor.install()
