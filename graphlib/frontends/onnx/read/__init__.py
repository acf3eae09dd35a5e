"""Reads an ONNX file without its weights."""
