"""What the rules of ONNX operators work with."""
