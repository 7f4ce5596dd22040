"""The neural nets: their inputs, their architectures, one training loop, and export to ONNX."""
