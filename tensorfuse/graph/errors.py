"""Exceptions that are part of the public API, under Theano's names."""


class MissingInputError(Exception):
    """A graph needs a variable that is not among the inputs."""


class UnusedInputError(Exception):
    """An input does not contribute to any output or update."""


class MethodNotDefined(NotImplementedError):
    """An Op or Type lacks a method that was needed."""


class AsTensorError(TypeError):
    """An object cannot be made into a tensor variable."""


class NotScalarConstantError(Exception):
    """A variable's value is not a scalar that is known when the graph is built."""


class DisconnectedInputError(ValueError):
    """A cost does not depend on a variable that it is differentiated by."""


class NullTypeGradError(TypeError):
    """A gradient passes through an operation that does not define one."""
