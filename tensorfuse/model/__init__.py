"""Models that own their graph and session, their weights, and training on several machines."""

from tensorfuse.model.namespace import get_variable, name_scope
from tensorfuse.model.parallel import DataParallel
from tensorfuse.model.sandbox import ModelMeta, Sandbox
from tensorfuse.model.weights import Weights

TFSandbox, TfModelMeta, TensorFlowVariables = Sandbox, ModelMeta, Weights

__all__ = [
    "DataParallel", "ModelMeta", "Sandbox", "TFSandbox", "TensorFlowVariables", "TfModelMeta", "Weights",
    "get_variable", "name_scope",
]  # fmt: skip
