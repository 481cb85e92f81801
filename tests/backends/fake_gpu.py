"""A plugin that takes an engine's GPU branches with no GPU: pytest -p tests.backends.fake_gpu --backends=torch

PyTorch's tensors "on the device" are a subclass over CPU memory. Like CUDA's they refuse ``numpy()``, host tensors with
axes and integer products, and each wait for them is counted. JAX and TensorFlow get a second CPU device.
"""

import collections
import os

LEFT_OUT = "missing_device thread fork overlap a_reader_sees engine_arrays_go_in".split()
waits = collections.Counter()
PRODUCTS = "mm mv dot bmm matmul addmm addmv baddbmm".split()
READS = "item __int__ __bool__ __index__ __float__ tolist nonzero".split()


def torch():
    import torch
    from torch.overrides import TorchFunctionMode
    from torch.utils._pytree import tree_leaves, tree_map

    from tensorfuse.backend.torch import engine, lowering

    meta, cpu = torch.device("meta"), torch.device("cpu")

    class Far(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cpu, device = False, meta
        __module__ = "torch"  # jit takes other subclasses for foreign objects

    def far(x):
        if type(x) is torch.Tensor:
            x.__class__ = Far
        return x

    def near(x):
        x = x.detach().clone()
        x.__class__ = torch.Tensor
        return x

    class Mode(TorchFunctionMode):
        def __torch_function__(self, f, types, args=(), kwargs=None):
            kwargs, name = dict(kwargs or {}), getattr(f, "__name__", "")
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            is_far = any(type(x) is Far for x in tensors)
            if any(isinstance(x, torch.device) and x == meta for x in (*args, *kwargs.values())):
                args, kwargs = tree_map(lambda x: cpu if isinstance(x, torch.device) else x, (args, kwargs))
                if name == "to" and not is_far:
                    return far(f(*args, **kwargs).clone())
            elif not is_far:
                return f(*args, **kwargs)
            if name == "cpu" or name == "numpy" and kwargs.get("force"):
                waits["download"] += 1
                return near(args[0]) if name == "cpu" else near(args[0]).numpy(force=True)
            if name in ("numpy", "__array__"):
                raise TypeError("A tensor on the device was given to NumPy.")
            waits[name] += name in READS
            if name not in ("copy_", "__getitem__") and any(type(x) is not Far and x.ndim for x in tensors):
                raise RuntimeError(f"{name} got tensors on two devices.")
            if name.rstrip("_") in PRODUCTS and not (args[0].is_floating_point() or args[0].is_complex()):
                raise RuntimeError(f"CUDA has no {name} for integers.")
            result = f(*args, **kwargs)
            for x in result if isinstance(result, (tuple, list)) else [result]:
                if not any(x is y for y in tensors):
                    far(x)
            return result

    Mode().__enter__()
    engine._find_device = lambda name: meta
    engine.can_lower = lambda node, on_cpu: lowering.can_lower(node, False)


def jax():
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import jax

    from tensorfuse.backend.jax import engine

    usual = engine.JaxTracer
    engine._find_device = lambda name: jax.devices()[1]
    engine.JaxTracer = lambda given, on_cpu, pace: usual(given, on_cpu=False, pace=pace)


def tensorflow():
    import tensorflow as tf

    from tensorfuse.backend.tensorflow import runtime

    (processor,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
    usual = runtime.Runtime.__init__

    def start(self, path):
        usual(self, path)
        self.on_cpu = False

    runtime.device_path = lambda name: "/job:localhost/replica:0/task:0/device:CPU:1"
    runtime.Runtime.__init__ = start


def pytest_collection_modifyitems(items):
    """The stand-in answers to any device's name, and holds in one thread only. NumPy cannot read its arrays."""
    items[:] = [item for item in items if not any(word in item.name for word in LEFT_OUT)]


def pytest_configure(config):
    globals()[config.getoption("--backends")]()
