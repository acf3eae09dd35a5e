"""Says why PyTorch refused a call, by running the rules of our ops on its lowering.

Where those find nothing, PyTorch's own complaint stands (torch_errors.py).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import torch

from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.lowered import infer_lowering
from modelviz.graphlib.frontends.torch.call_check import OWN, CallCheck
from modelviz.graphlib.frontends.torch.faults import demands
from modelviz.graphlib.frontends.torch.lower.calls import lower_call, with_numbers
from modelviz.graphlib.frontends.torch.lower.table import Array
from modelviz.graphlib.frontends.torch.tensors import JOINS, names
from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.lowering import NoRule
from modelviz.graphlib.rules.shapes import INSERTED_ON_PURPOSE
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor, rank_of

Demand = Callable[[CallCheck], Dims | None]


def _each(functions: str, demand: Demand) -> dict[str, Demand]:
    return {name.format(count): demand for name in functions.split() for count in (1, 2, 3)}


_LAYERS = {
    **_each("linear embedding instance_norm group_norm layer_norm rms_norm", demands.nothing_more),
    **_each("conv{}d conv_transpose{}d", demands.an_image),
    "batch_norm": demands.enough_values,
}
_BY_ELEMENT = _each(
    "add sub rsub subtract mul multiply div true_divide pow maximum minimum max min eq ne lt le gt ge and or xor "
    "logical_and logical_or where masked_fill lerp addcmul",
    demands.room_in_place,
)
_PAIRED_LOSSES = names("mse_loss l1_loss smooth_l1_loss huber_loss kl_div")
_EXPLAINED: dict[str, Demand] = {
    **_LAYERS,
    **_BY_ELEMENT,
    **_each("max_pool{}d max_pool{}d_with_indices avg_pool{}d", demands.an_image),
    **_each("mm addmm bmm baddbmm", demands.matrices),
    **_each("getitem setitem", demands.fitting_indices),
    **_each(
        "cross_entropy nll_loss binary_cross_entropy binary_cross_entropy_with_logits", demands.nothing_more
    ),
    **_each("matmul stack view reshape softmax log_softmax sum mean", demands.nothing_more),
    **dict.fromkeys(JOINS | _PAIRED_LOSSES, demands.nothing_more),
    "index_select": demands.a_list_of_indices,
    "scaled_dot_product_attention": demands.a_mask_for_scores,
    "multi_head_attention_forward": demands.projections_and_masks,
    "recurrent_layer": demands.stacked_states,
}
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
    with suppress(NoRule):
        result = _EXPLAINED[ready.stem](c)
        if not c.faults and (lowering := lower_call(replace(ready, refused_for=None))):
            result = infer_lowering(c, lowering)[0].dims
    return Judged(c, result)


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
