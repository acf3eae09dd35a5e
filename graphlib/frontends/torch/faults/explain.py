"""Says why PyTorch refused a call, by running the rules of our ops on its lowering.

Where those find nothing, PyTorch's own complaint stands (torch_errors.py).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import torch

from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.lowered import infer_lowering
from modelviz.graphlib.frontends.torch.call_check import OWN, CallCheck
from modelviz.graphlib.frontends.torch.faults.own_checks import one_value_in_a_channel
from modelviz.graphlib.frontends.torch.lower.calls import lower_call, with_numbers
from modelviz.graphlib.frontends.torch.lower.table import Array, in_each_rank, spatial_axes
from modelviz.graphlib.frontends.torch.tensors import JOINS, is_in_place, names
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import NoRule
from modelviz.graphlib.ops.expected import IsImage
from modelviz.graphlib.rules.shapes import INSERTED_ON_PURPOSE
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor, rank_of

_CONVOLUTIONS = frozenset(in_each_rank("conv{}d", "conv_transpose{}d"))
_ON_IMAGES = _CONVOLUTIONS.union(in_each_rank("max_pool{}d", "max_pool{}d_with_indices", "avg_pool{}d"))
_LAYERS = _CONVOLUTIONS | names("linear embedding batch_norm instance_norm group_norm layer_norm rms_norm")
_BY_ELEMENT = names(
    "add sub rsub subtract mul multiply div true_divide pow maximum minimum max min eq ne lt le gt ge and or xor "
    "logical_and logical_or where masked_fill lerp addcmul"
)
_PAIRED_LOSSES = names("mse_loss l1_loss smooth_l1_loss huber_loss kl_div")
_REARRANGED = names("getitem setitem recurrent_layer")
"""Their steps work on shapes that the author never sees, so only what the function expects is put into words."""
_OTHERS = names(
    "matmul mm addmm bmm baddbmm stack view reshape softmax log_softmax sum mean index_select cross_entropy nll_loss "
    "binary_cross_entropy binary_cross_entropy_with_logits scaled_dot_product_attention multi_head_attention_forward"
)
_EXPLAINED = _ON_IMAGES | _LAYERS | _BY_ELEMENT | _PAIRED_LOSSES | _REARRANGED | JOINS | _OTHERS
"""The functions whose faults our ops can put into words."""

_SOME_SIZE = 64
"""For an axis of a made-up result, where nothing suggests another."""


class Judged(NamedTuple):
    check: CallCheck
    result: Dims | None


def judged(
    ready: Invocation, shapes: Sequence[Sequence[Size] | None], binding: Mapping[str, int] = {}
) -> Judged:
    """What the rules say of a call that is ready to be lowered, and whose tensors have these `shapes`."""
    c, result = CallCheck(ready, shapes, binding), None
    c.inputs = [x and _with_what_is_known(x, value) for x, value in zip(c.inputs, ready.values)]
    if ready.stem in _LAYERS:  # whoever holds the weights, it is the input that must fit them
        ready = replace(ready, args=[*ready.args[:1], *map(_as_own, ready.args[1:])])
        ready.kwargs = {key: item if key == "input" else _as_own(item) for key, item in ready.kwargs.items()}
    lowering = lower_call(ready := replace(ready, refused_for=None))
    _explain_layout(c)
    with suppress(NoRule):
        for expected in ready.expected:
            (x,) = infer_lowering(c, [expected])
            if isinstance(expected.op, IsImage):
                c.inputs = [x, *c.inputs[1:]]
        unmet = [*c.faults]
        if lowering and ready.stem not in _REARRANGED:
            result = infer_lowering(c, lowering)[0].dims
            c.faults = unmet or c.faults
            if ready.stem in _BY_ELEMENT and is_in_place(ready.name) and not c.faults:
                _require_room(c, result)
    return Judged(c, result)


def _explain_layout(c: CallCheck) -> None:
    """Where PyTorch reads the axes in a way that the author may not have meant."""
    call, x = c.call, c.inputs[0]
    if call.stem in _ON_IMAGES and x and x.rank == spatial_axes(call) + 1:
        c.remark = f"; {x} is read as one sample, with no batch axis"
    if call.name == "multi_head_attention_forward" and not getattr(call.module, "batch_first", True):
        c.hint = "it reads [sequence, batch, features]; if the batch comes first, set batch_first=True"


def _require_room(c: CallCheck, result: Dims) -> None:
    """A call in place writes its result into its first tensor."""
    x = c.inputs[0]
    if x is None or x.rank is None or rank_of(result) is None:
        return
    if len(result) != x.rank or not all(c.equal(a.size, b.size) for a, b in zip(result, x.dims)):
        help = "use the form that is not in place, as in x = x + y"
        c.error("broadcast", f"in place, {x} can't grow to take {c.inputs[1]}", help)


def _as_own(item: Any) -> Any:
    if not isinstance(item, Array):
        return item
    own = copy(item)
    own.is_own = True
    return own


def _with_what_is_known(x: Tensor, value: Value) -> Tensor:
    """The least and the largest of constant indices, and which axes of 1 the author put there."""
    known = value.known
    if known is not None and known.numel() and value.dtype in ("i32", "i64"):
        x = x._replace(value=(int(known.min()), int(known.max())))
    if x.rank is None:
        return x
    meant = INSERTED_ON_PURPOSE[0]
    is_meant = [axis.size == 1 and not axis.is_weight and not axis.is_input for axis in value.axes]
    return x._replace(
        dims=tuple(dim._replace(option=meant) if it else dim for dim, it in zip(x.dims, is_meant))
    )


def fault_in(call: Invocation) -> Finding | None:
    """For a call that PyTorch refused, or might have refused on real tensors."""
    if call.stem not in _EXPLAINED or call.refused_for == "form" or not call.values:
        return None
    if lone := one_value_in_a_channel(call):
        return lone
    c, result = judged(replace(with_numbers(call), has_failed=True), [value.shape for value in call.values])
    faults = [fault for fault in c.faults if fault.diagnostic.severity == "error"]
    if torch.is_autocast_enabled("cpu"):
        faults = [
            fault for fault in faults if not fault.dtype_of or fault.dtype_of.dtype not in dtypes.FLOATS
        ]
    if call.refused_for not in (None, "trace"):
        is_about_dtypes = "dtype" in (call.refused_for or "")
        if all(bool(fault.dtype_of) != is_about_dtypes for fault in faults):
            return None  # the rules object to something else than PyTorch does
    findings = [_finding(c, fault) for fault in faults]
    found = min(
        findings, key=lambda f: (bool(f.dtype_of), any(axis.doubtful for axis in f.axes)), default=None
    )
    return found and _with_a_result(found, c, result)


def warning_for(call: Invocation) -> Finding | None:
    """A call that runs, though its tensors broadcast in a way that is rarely meant."""
    values = call.values
    if len(values) != 2 or not (values[0].axes and values[1].axes) or values[0].shape == values[1].shape:
        return None
    if call.stem not in _PAIRED_LOSSES:
        is_data = all(x.source and x.weight is None and x.known is None for x in values)
        if call.stem not in _BY_ELEMENT or abs(values[0].rank - values[1].rank) != 1 or not is_data:
            return None
    if any(value.shape_guessed for value in values):
        return None
    c, _ = judged(with_numbers(call), [value.shape for value in values])
    return next((_finding(c, fault) for fault in c.faults if fault.diagnostic.severity == "warning"), None)


def _finding(c: CallCheck, fault: Fault) -> Finding:
    def value_of(origin: str | None) -> Value:
        return c.call.values[int(origin) if origin and origin.isdigit() else 0]

    severity, code, message, _, help = fault.diagnostic[:5]
    return Finding(
        code,
        message,
        help,
        [_axis_of(c, dim, _SOME_SIZE) for dim in fault.dims],
        fault.dtype_of and value_of(fault.dtype_of.dtype_origin),
        fault.rank_of and value_of(fault.rank_of.rank_origin),
        severity=severity,
        by_rule=fault._replace(inputs=()),
    )


def _axis_of(c: CallCheck, dim: Dim, guess: int) -> Axis:
    values = c.call.values
    if (position := c.position_of(dim)) and not dim.doubtful:
        return values[position[0]].axes[position[1]]
    size = dim.size if isinstance(dim.size, int) and dim.size >= 0 else None
    parents = [values[slot].axes[at] for slot, at in c.sources_of(dim)]
    axis = Axis(guess if size is None else size, None, parents, dim.doubtful or size is None)
    if dim.origin == OWN and dim.option and c.call.stem not in ("view", "reshape"):
        axis.is_weight, axis.option = True, dim.option
    return axis


def _with_a_result(found: Finding, c: CallCheck, dims: Dims | None) -> Finding:
    """`found` with the shape to go on with: the rule's, unless the input's axes seem to be out of order."""
    if dims is None or rank_of(dims) is None:
        return found
    widest = max(c.call.values, key=lambda x: (x.weight is None, x.rank))
    is_a_reshape = c.call.stem in ("view", "reshape")
    likely = widest.shape[:1] * len(dims) if is_a_reshape else widest.shape
    guesses = [*[_SOME_SIZE] * len(dims), *likely][-len(dims) :]
    axes = [_axis_of(c, dim, guess) for dim, guess in zip(dims, guesses)]
    x, is_rank_guessed = c.call.values[0], bool(c.remark or found.rank_of)
    if found.clash and found.clash[0].option:
        wanted = found.axes[0]
        if c.call.name == "linear":  # a missing flatten is left to the search for fixes, which can prove it
            is_rank_guessed = prod(x.shape[1:]) != wanted.size and (x.rank > 3 or wanted.size in x.shape[1:])
        elif x.shape[-1] == wanted.size and c.call.name.startswith("conv"):  # the channels may stand last
            axes[2:] = [Axis(axis.size, doubtful=True) for axis in axes[2:]]
    if is_a_reshape:
        axes = [Axis(axis.size, doubtful=True) for axis in axes]
    return found._replace(stand_in=axes, rank_guessed=is_rank_guessed)
