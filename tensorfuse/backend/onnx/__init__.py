"""Export to ONNX. This is no backend: nothing is run here."""
