"""From an ONNX graph to our nodes and groups."""
