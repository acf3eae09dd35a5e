"""How the engine treats a model that comes from PyTorch, and how help is said in PyTorch's words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.fix import Change, Insert, SetOptions, as_in_a_model_file
from modelviz.graphlib.shapes.policies import POLICIES

OPTION_NAMES = {
    "axis": "dim",
    "axes": "dim",
    "feature_group_size": "groups",
    "kernel_dilation": "dilation",
    "dilations": "dilation",
    "strides": "stride",
    "vocab_size": "num_embeddings",
    "embedding_size": "embedding_dim",
    "units": "out_features",
    "filters": "out_channels",
    "context": "key",
}
"""PyTorch's name for each option or input of ours that has another."""
NORM_WIDTHS = {
    **dict.fromkeys(("batch_norm", "instance_norm"), "num_features"),
    **dict.fromkeys(("layer_norm", "rms_norm"), "normalized_shape"),
    "group_norm": "num_channels",
}
"""Each norm has its own for `in_channels`."""

_CASTS = {"f32": "float", "f64": "double", "f16": "half", "bf16": "bfloat16", "i64": "long", "i32": "int"}
_STEPS = {
    "flatten": "flatten it first",
    "transpose": "move it",
    "new_axis": "add it",
    "squeeze": "drop it",
    "argmax": "take its classes",
}


def _call(kind: str, options: Mapping[str, Any]) -> str:
    """
    >>> _call("transpose", {"axes": (0, 2, 1)}), _call("transpose", {"axes": (0, 3, 1, 2)})
    ('.transpose(1, 2)', '.permute(0, 3, 1, 2)')
    """
    if kind == "as_type":
        return (
            f".{_CASTS.get(options['dtype'], 'bool')}()"
            if options["dtype"] in (*_CASTS, "bool")
            else ".to(...)"
        )
    numbers = options.get("axes") or [options.get("axis", 1)]
    if kind == "transpose":
        moved = [at for at, axis in enumerate(numbers) if at != axis]
        kind, numbers = ("transpose", moved) if len(moved) == 2 else ("permute", numbers)
    return f".{'unsqueeze' if kind == 'new_axis' else kind}({', '.join(map(str, numbers))})"


def _change_here(change: Change) -> str:
    match change:
        case SetOptions(_, options):
            return f"set {listed(f'{key}={spell_value(value)}' for key, value in options.items())}"
        case Insert(op=op) if op.kind in _STEPS:
            return f"{_STEPS[op.kind]}, with {_call(op.kind, vars(op))}"
    return as_in_a_model_file(change)


def _change(change: Change) -> str:
    return _change_here(change) + (f" on {change.node}" if isinstance(change, SetOptions) else "")


def spell_value(option: object) -> str:
    return repr(list(option) if isinstance(option, tuple) else option)


DIALECT = Dialect(
    POLICIES["torch"],
    is_native=False,
    stop_gradient=".detach()",
    spell=_change,
    spell_here=_change_here,
    calls=_call,
    axis="dim={}",
    transpose=".permute({})",
    batch_first="batch_first=True",
)
