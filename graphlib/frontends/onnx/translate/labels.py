"""An operator's attributes and weights in a few words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from modelviz.graphlib.frontends.onnx.read.protos import DTYPES
from modelviz.graphlib.ir.op import spell_option
from modelviz.graphlib.ir.report import Param

_SHOWN = {
    "kernel_shape": None, "strides": 1, "pads": 0, "dilations": 1, "group": 1, "auto_pad": "NOTSET",
    "ceil_mode": 0, "hidden_size": None, "direction": "forward", "num_heads": 0, "q_num_heads": None,
    "kv_num_heads": None, "is_causal": 0, "num_groups": None, "axis": None, "axes": None, "perm": None,
    "equation": None, "mode": None, "blocksize": None, "to": None,
}  # fmt: skip
"""The attributes that tell a reader something, each with the value that goes without saying."""

_LONGEST_LIST = 16


def options(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that are plain values, as a model file would give them."""
    plain = {}
    for name, value in attributes.items():
        items = value if type(value) is tuple else (value,)
        if len(items) <= _LONGEST_LIST and all(isinstance(item, int | float | str) for item in items):
            plain[name] = DTYPES.get(value, value) if name == "to" else value
    return plain


def describe(options: Mapping[str, Any], weights: Sequence[Param]) -> str:
    """
    >>> describe({"kernel_shape": (3, 3), "strides": (2, 2), "pads": (0, 0, 0, 0), "group": 1}, [])
    'kernel_shape=3, strides=2'
    """
    parts = ["×".join(map(str, weight.shape)) for weight in weights[:1] if len(weight.shape) > 1]
    for name, usual in _SHOWN.items():
        value = options.get(name, usual)
        if isinstance(value, tuple) and len(set(value)) == 1:
            value = value[0]
        if value != usual and not (name == "kernel_shape" and parts):
            parts.append(f"{name}={spell_option(value)}")
    return ", ".join(parts)
