"""The TensorFlow calls that Keras 2 saves as `TFOpLambda` layers, as their `keras.ops` counterparts."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib.frontends.keras.read.call_graph import Call
from modelviz.graphlib.frontends.keras.read.json_values import Link
from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS, Reading

_RENAMED = {
    "acos": "Arccos",
    "asin": "Arcsin",
    "atan": "Arctan",
    "atan2": "Arctan2",
    "bias_add": "Add",
    "clip_by_value": "Clip",
    "concat": "Concatenate",
    "eq": "Equal",
    "floordiv": "FloorDivide",
    "floormod": "Mod",
    "gather": "Take",
    "getitem": "GetItem",
    "identity": "Copy",
    "is_finite": "Isfinite",
    "is_inf": "Isinf",
    "is_nan": "Isnan",
    "l2_normalize": "Normalize",
    "ne": "NotEqual",
    "pow": "Power",
    "reduce_variance": "Var",
    "reverse": "Flip",
    "shape": "ShapeOf",
    "rgb_to_grayscale": "RGBToGrayscale",
    "squared_difference": "Fmax",  # alike in shape and dtype
    "swish": "Silu",
    "truediv": "TrueDivide",
}
_ALIKE = """abs add argmax argmin broadcast_to cast ceil convert_to_tensor cos cosh cumprod cumsum depth_to_space
    divide divide_no_nan elu equal erf exp expand_dims expm1 floor gelu greater greater_equal leaky_relu less
    less_equal log log1p log_sigmoid log_softmax logical_and logical_not logical_or matmul maximum minimum
    multiply negative norm not_equal one_hot ones_like pad reciprocal reduce_all reduce_any reduce_logsumexp
    reduce_max reduce_mean reduce_min reduce_prod reduce_std reduce_sum relu relu6 repeat reshape resize roll
    round rsqrt selu sigmoid sign silu sin sinh softmax softplus softsign space_to_depth split sqrt square
    squeeze stack stop_gradient subtract tan tanh tensordot tile top_k transpose unstack where zeros_like"""
_CLASSES = {name: name.removeprefix("reduce_").title().replace("_", "") for name in _ALIKE.split()} | _RENAMED

_ARGUMENTS = {
    "y": "x2",
    "bias": "x2",
    "b": "x2",
    "other": "x2",
    "x": "x1",
    "perm": "axes",
    "method": "interpolation",
    "multiples": "repeats",
    "paddings": "pad_width",
    "depth": "num_classes",
    "num_or_size_splits": "indices_or_sections",
    "slice_spec": "key",
    "output_type": "dtype",
    "out_type": "dtype",
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("argmax", "argmin"), {"axis": 0, "dtype": "int64"}),
    **dict.fromkeys(("cumsum", "cumprod", "gather"), {"axis": 0}),
    **dict.fromkeys(("softmax", "log_softmax"), {"axis": -1}),
}
_UNMODELLED = (
    "batch_dims",
    "adjoint_a",
    "adjoint_b",
    "on_value",
    "off_value",
    "dim",
    "dimension",
    "keep_dims",
)


def translate(call: Call) -> tuple[Reading | None, Call]:
    """The rule for the call, if there is one, and the call in the words of `keras.ops`."""
    path = str(call.entry.config.get("function"))
    name = path.rpartition(".")[2]
    foreign = path.startswith(
        ("experimental", "sparse", "ragged", "strings", "raw_ops", "keras", "compat.v1.where")
    )
    if name not in _CLASSES or foreign or any(call.kwargs.get(key) for key in _UNMODELLED):
        return None, call
    given = {_ARGUMENTS.get(key, key): value for key, value in call.kwargs.items() if value is not None}
    kwargs = {**_DEFAULTS.get(name, {}), **given}
    if "data_format" in kwargs:
        kwargs["data_format"] = (
            "channels_first" if str(kwargs["data_format"])[:2] == "NC" else "channels_last"
        )
    if name == "reshape":
        shape = kwargs.get("shape", "missing")  # a size from tf.shape is whatever the others leave
        kwargs["newshape"] = (
            [None if isinstance(n, Link) else n for n in shape] if type(shape) is list else shape
        )
    elif name == "split":
        kwargs["by_sizes"] = True
    elif name == "resize":
        kwargs["gives"] = None if kwargs.get("interpolation") == "nearest" else "float32"
    channel_bias = name == "bias_add" and kwargs.get("data_format") == "channels_first"
    reading = None if channel_bias or kwargs.get("preserve_aspect_ratio") else FUNCTIONS[_CLASSES[name]]
    return reading, call._replace(kwargs=kwargs)
