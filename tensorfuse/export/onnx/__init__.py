"""Export to ONNX."""

from tensorfuse.export.onnx.model import export

__all__ = ["export"]
