"""Rewrites any ONNX model with the few static operators that a program may hold."""
