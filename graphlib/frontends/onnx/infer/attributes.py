"""The values of attributes that onnxruntime refuses, although they have the type that the standard asks for."""

from __future__ import annotations

from typing import cast

from modelviz.graphlib.base.wording import listed, quote
from modelviz.graphlib.frontends.onnx.infer.context import Call
from modelviz.graphlib.shapes import dtypes

_COORDINATES = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize
    tf_half_pixel_for_nn"""
_WORDS = {
    ("Resize", "mode"): "nearest linear cubic",
    ("Resize", "coordinate_transformation_mode"): _COORDINATES,
    ("Resize", "nearest_mode"): "round_prefer_floor round_prefer_ceil floor ceil",
    ("Upsample", "mode"): "nearest linear cubic",
    ("Pad", "mode"): "constant reflect edge wrap",
    ("GridSample", "mode"): "linear nearest cubic",
    ("GridSample", "padding_mode"): "zeros border reflection",
    ("DepthToSpace", "mode"): "DCR CRD",
    ("SpaceToDepth", "mode"): "DCR CRD",
    ("RoiAlign", "mode"): "avg max AVG MAX",
    ("RoiAlign", "coordinate_transformation_mode"): "half_pixel output_half_pixel",
    ("Gelu", "approximate"): "none tanh",
    ("BitShift", "direction"): "LEFT RIGHT",
    ("ScatterND", "reduction"): "none add mul max min mean",
    ("ScatterElements", "reduction"): "none add mul max min mean",
    ("TensorScatter", "mode"): "linear circular",
    ("SoftmaxCrossEntropyLoss", "reduction"): "none sum mean",
    ("NegativeLogLikelihoodLoss", "reduction"): "none sum mean",
    ("TfIdfVectorizer", "mode"): "TF IDF TFIDF",
    ("StringNormalizer", "case_change_action"): "LOWER UPPER NONE",
    ("ai.onnx.ml.Normalizer", "norm"): "MAX L1 L2",
}
_GATE_FUNCTIONS = (
    "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
)


def check_attributes(c: Call) -> None:
    for message in _refusals(c, c.op.key):
        c.error("bad-option", message)


def _refusals(c: Call, key: str) -> list[str]:
    refusals = []
    for name, value in c.attributes.items():
        words = _WORDS.get((key, name), "").split()
        if (key, name) == ("GridSample", "mode") and c.op.opset < 20:
            words = ["bilinear", "nearest", "bicubic"]
        if words and value not in words and (value or name == "mode"):
            refusals.append(f"{name} must be {listed(words, 'or', most=8)}, got {quote(value)}")
    if key in ("RNN", "GRU", "LSTM"):
        for written in c.get("activations", cast(tuple[bytes, ...], ())):
            if (name := written.decode(errors="replace")).lower() not in _GATE_FUNCTIONS.lower().split():
                refusals.append(f"activations can't hold {quote(name)}")
    elif key == "LpNormalization" and c.get("p", 2) not in (1, 2):
        refusals.append(f"p must be 1 or 2, got {c.get('p', 2)}")
    elif key == "LRN" and (c.get("size", 1) < 1 or c.get("size", 1) % 2 == 0):
        refusals.append(f"size must be positive and odd, got {c.get('size', 1)}")
    elif key == "Mod" and c.op.opset < 28 and not c.get("fmod", 0):
        if all(x and x.dtype in dtypes.FLOATS for x in c.given):
            refusals.append("fmod must be 1 for floats, before opset 28")
    elif "Conv" in key and "pads" in c.attributes and c.get("auto_pad", "") not in ("", "NOTSET"):
        refusals.append("a convolution takes pads or auto_pad, but not both")
    return refusals
