"""Infer an ONNX file's shapes with onnxruntime's symbolic inference: on_onnx.py FILE."""

import sys

import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

SymbolicShapeInference.infer_shapes(onnx.load(sys.argv[1]), auto_merge=True)
