"""What the rules share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from modelviz.graphlib.frontends.torch.faults.changes import Adapter, Change, Setting
from modelviz.graphlib.frontends.torch.tensors import torch_dtype
from modelviz.graphlib.frontends.torch.trace.axis_lineage import JOINS
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.shapes import dtypes

_OUTPUT_WIDTHS = ("out_features", "out_channels", "embedding_dim", "hidden_size")
_CASTS = {"f32": "float", "f64": "double", "f16": "half", "bf16": "bfloat16", "i64": "long", "bool": "bool"}


def cast_to(dtype: str | None) -> str:
    return f".{_CASTS[dtype]}()" if dtype in _CASTS else f".to({torch_dtype(dtype)})"


def doubted(axes: Iterable[Axis]) -> list[Axis]:
    return [Axis(axis.size, doubtful=True) for axis in axes]


def merged(axes: Sequence[Axis]) -> Axis:
    """The axis that flattening `axes` gives."""
    if len(axes) == 1:
        return axes[0]
    size = 1
    for axis in axes:
        size *= axis.size
    return Axis(size, parents=axes)


def other_dtype(x: Value, weight: Value | None, stand_in: Sequence[Axis], what: str = "") -> Finding | None:
    """The fault of an input whose dtype is not that of the layer's weights."""
    if weight is None or x.dtype == weight.dtype:
        return None
    if torch.is_autocast_enabled("cpu") and {x.dtype, weight.dtype} <= {"f32", *dtypes.HALVES}:
        return None
    message = f"the weights are {weight.dtype}, but {what or 'the input'} is {x}"
    help = f"convert {what or 'the input'} with {cast_to(weight.dtype)}"
    return Finding("dtype-mismatch", message, help, dtype_of=x, stand_in=stand_in)


def adapter(call: Invocation, x: Value, why: str, method: str, *arguments: int) -> Adapter:
    return Adapter(call.place, call.values.index(x), method, arguments, why)


def setting(layer: object, option: str, value: object) -> list[Change]:
    """Nothing, unless `layer` is one of PyTorch's own and has this option."""
    is_plain = type(layer).__module__.startswith("torch.nn.modules") and hasattr(layer, option)
    return [Setting(layer, option, value)] if is_plain else []


def other_width(found: Finding, call: Invocation, option: str, value: object = None) -> Finding:
    """`found`, a clash of the size that came with the layer's `option`, with the changes to try after its own.

    A layer of another width would hide a fault that lies further up. So it is not proposed after a join, or where
    another axis has the size that the layer wants.
    """
    (got, wanted), x = found.axes, call.values[0]
    origin, help = got.origin, found.help
    changes = setting(call.module, option, value or got)
    if origin and origin.kind in JOINS and len(got.parents) > 1:
        parts = " + ".join(map(str, got.parents))
        help, changes = (
            f"{got} is {parts}, joined by {origin.id}: check that it joins the tensors that you meant",
            [],
        )
    elif origin and origin.is_layer and got.is_weight:
        options = [name for name in _OUTPUT_WIDTHS if getattr(origin.modules[0], name, None) == got.size]
        changes += setting(origin.modules[0], options[0], wanted.size) if options else []
    if found.changes and got in x.axes and wanted.size in x.shape[1:]:
        at = x.shape.index(wanted.size, 1)
        help, changes = f"axis {at} has that size, so a transpose may be missing before this layer", []
    help = help or f"check where the {got} comes from, and what the layers around this one expect"
    return found._replace(help=help, changes=[*found.changes, *changes])
