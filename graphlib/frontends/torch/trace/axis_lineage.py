"""Works out which input axis each output axis is, or comes from.

That gives a size its origin, and lets doubt about one axis spare the others.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import prod

from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import Measured
from modelviz.graphlib.rules.windows import Window

CONV = re.compile(r"conv(_transpose)?([123])d")
POOL = re.compile(r"(max|avg)_pool([123])d(_with_indices)?")
PRODUCTS = names("matmul mm bmm addmm baddbmm")
JOINS = names("cat concat concatenate")
REDUCTIONS = names("sum mean amax amin max min argmax argmin logsumexp prod any all median std var")
_RESHAPES = names("view reshape view_as reshape_as flatten unflatten")
_COUNTED = names("repeat_interleave unique unique_consecutive")
_MOST_PARENTS = 16


def windows_of(call: Invocation) -> list[Window]:
    """One for each spatial axis, or none if the call slides no window."""
    if (conv := CONV.fullmatch(call.name)) and not conv[1]:
        count, kernel = int(conv[2]), call.get(1, "weight").shape[2:]
        strides, dilations = call.per_axis(3, "stride", count, 1), call.per_axis(5, "dilation", count, 1)
        pads = call.per_axis(4, "padding", count, 0)
    elif pool := POOL.fullmatch(call.name):
        count, is_max = int(pool[2]), pool[1] == "max"
        kernel = call.per_axis(1, "kernel_size", count, 1)
        strides, pads = call.per_axis(2, "stride", count, kernel), call.per_axis(3, "padding", count, 0)
        dilations = call.per_axis(4, "dilation", count, 1) if is_max else [1] * count
    else:
        return []
    paddings = [pad if pad == "same" else (0, 0) if pad == "valid" else (pad, pad) for pad in pads]
    return [Window(*each) for each in zip(kernel, strides, paddings, dilations)]


def is_ceil(call: Invocation) -> bool:
    return bool(POOL.fullmatch(call.name) and call.get(5 if "max" in call.name else 4, "ceil_mode"))


def weight_axis(size: int, node: Call | None) -> Axis:
    axis = Axis(size, node)
    axis.is_weight = True
    return axis


def axes_of(
    call: Invocation, shape: Sequence[int], node: Call, is_guess: bool, has_doubt: bool
) -> tuple[Axis, ...]:
    """The axes of an output of `call`. With `is_guess`, each new size depends on the data."""
    tags = _doubted_arguments(call) if has_doubt else []
    data = [value for value in call.values if value.weight is None] or call.values
    exact = _by_rule(call, shape, node) if data else None
    if exact is not None and [axis.size for axis in exact] == list(shape):
        return tuple(exact)
    if call.stem in _RESHAPES and call.name not in ("view_as", "reshape_as"):
        data = data[:1]
    elif call.stem in _RESHAPES or call.name == "expand_as":
        data = data[::-1]
    elif call.name.startswith("new_"):
        data = []
    found = _by_size(data, shape, from_the_end=len(data) > 1 or call.name == "expand")
    if is_guess and call.name in _COUNTED:  # along that axis, an equal size is chance
        dim = call.get(2, "dim") if call.name == "repeat_interleave" else call.kwargs.get("dim")
        found = [None if len(shape) == 1 or dim in (at, at - len(shape)) else a for at, a in enumerate(found)]
    elif is_guess and call.name != "getitem":
        found = found if len(shape) > 1 else [None] * len(shape)
    elif is_guess:  # a mask that keeps everything
        masks = {prod(v.shape) for v in call.values[1:] if v.dtype == "bool"}
        found = [None if size in masks or size == 1 else axis for axis, size in zip(found, shape)]
    spare = [axis for value in data for axis in value.axes if axis not in found][:_MOST_PARENTS]
    is_fixed = call.name.startswith("adaptive_") or call.stem in REDUCTIONS
    has_guessed_one = any(axis.doubtful and axis.size == 1 for value in data for axis in value.axes)
    if any(axis.doubtful and axis.size == 1 for axis in spare) and (at := _remainder(call)) is not None:
        found[at] = None  # a guessed 1 has gone into it
    if call.name in ("view", "reshape") and any(axis.doubtful for axis in data[0].axes):
        for at, size in enumerate(leaves((call.args[1:], call.kwargs))):  # one read elsewhere is no guess
            if isinstance(size, Measured) and [axis.size for axis in size.axes] == [shape[at]]:
                [found[at]] = size.axes
    axes = []
    for position, (size, axis) in enumerate(zip(shape, found)):
        given = [tag for tag in tags if tag.size and size % tag.size == 0 and (tag.size > 1 or size == 1)]
        if axis is None or (given and axis not in given and any(tag.doubtful for tag in given)):
            parents = [] if is_fixed else [*_sources(call, data, spare, position, shape), *tags]
            axis = Axis(size, node, parents, is_guess or (size == 1 and has_guessed_one and not is_fixed))
        elif size == 1 and has_guessed_one and not axis.is_batch:  # one 1 looks like another
            axis = Axis(1, node, doubtful=True)
        axes.append(axis)
    return tuple(axes)


def _doubted_arguments(call: Invocation) -> list[Axis]:
    """The axes that are guessed or disputed, among those that the call's numbers were worked out from."""
    numbers = (n for n in leaves((call.args, call.kwargs)) if isinstance(n, Measured))
    axes = dict.fromkeys(axis for n in numbers for axis in n.axes)
    return [axis for axis in axes if axis.doubtful or any(each.disputes for each in axis.ancestry())]


def _remainder(call: Invocation) -> int | None:
    """The axis of a reshape's result whose size is whatever is left over."""
    if call.name == "flatten":
        start = call.get(1, "start_dim", default=0)
        return start % max(call.values[0].rank, 1) if isinstance(start, int) else None
    target = list(leaves((call.args[1:], call.kwargs))) if call.name in ("view", "reshape") else []
    return next((at for at, size in enumerate(target) if isinstance(size, int) and size == -1), None)


def _sources(
    call: Invocation, data: Sequence[Value], spare: list[Axis], position: int, shape: Sequence[int]
) -> list[Axis]:
    if call.stem not in _RESHAPES and data and all(value.rank == len(shape) for value in data):
        return [value.axes[position] for value in data]
    return spare


def _by_size(data: Sequence[Value], shape: Sequence[int], from_the_end: bool) -> list[Axis | None]:
    """For each size, an input's axis that has it: one in the same place, or else any that is left."""
    found: list[Axis | None] = [None] * len(shape)
    for backwards in (True,) if from_the_end else (False, True):
        for value in data:
            shift = value.rank - len(shape) if backwards else 0
            for at, size in enumerate(shape):
                if 0 <= at + shift < value.rank and (axis := value.axes[at + shift]).size == size:
                    held = found[at]
                    is_better = held is None or (
                        from_the_end and held.doubtful and not axis.doubtful and size > 1
                    )
                    if is_better and (from_the_end or axis not in found):
                        found[at] = axis
    for at, size in enumerate(shape):
        if found[at] is None and size != 1:
            left = (axis for value in data for axis in value.axes if axis.size == size and axis not in found)
            found[at] = next(left, None)
    return found


def _by_rule(call: Invocation, shape: Sequence[int], node: Call) -> list[Axis] | None:
    name, x = call.name, call.values[0]
    if name == "linear":
        return [*x.axes[:-1], weight_axis(shape[-1], node)] if shape else None
    if name == "embedding" and x.weight is None:
        return [*x.axes, weight_axis(shape[-1], node)]
    if (match := CONV.fullmatch(name) or POOL.fullmatch(name)) and x.rank == len(shape):
        first = len(shape) - int(match[2])
        channels = weight_axis(shape[first - 1], node) if "conv" in name else x.axes[first - 1]
        windows: Sequence[Window | None] = windows_of(call) or [None] * int(match[2])
        spatial = (slid(*each, node) for each in zip(x.axes[first:], shape[first:], windows))
        return [*x.axes[: first - 1], channels, *spatial]
    if name in PRODUCTS:
        a, b = call.values[-2:]
        if a.rank >= b.rank >= 2:
            return [*a.axes[:-1], weight_axis(shape[-1], node) if b.weight is not None else b.axes[-1]]
    if name in ("transpose", "swapaxes", "swapdims") and x.rank and len(call.args) == 3:
        axes, (i, j) = list(x.axes), call.args[1:]
        axes[i], axes[j] = axes[j], axes[i]
        return axes
    if name == "permute":
        return [x.axes[at] for at in leaves((call.args[1:], call.kwargs)) if isinstance(at, int)]
    if name in ("nonzero", "argwhere") and len(shape) == 2:
        return [Axis(shape[0], node, doubtful=x.known is None), Axis(shape[1], node)]
    if name == "one_hot":
        is_counted = call.get(1, "num_classes", default=-1) == -1
        return [*x.axes, Axis(shape[-1], node, doubtful=is_counted and x.known is None)]
    if name == "unsqueeze":
        at = call.get(1, "dim", "axis") % len(shape)
        return [*x.axes[:at], Axis(1, node), *x.axes[at:]]
    if name in JOINS and all(value.rank == len(shape) for value in call.values):
        at = call.get(1, "dim", "axis", default=0) % len(shape)
        joined = Axis(shape[at], node, [value.axes[at] for value in call.values])
        return [*x.axes[:at], joined, *x.axes[at + 1 :]]
    if name in REDUCTIONS and len(shape) < x.rank:
        gone = list(leaves(call.get(1, "dim", "axis")))
        if all(type(at) is int for at in gone):
            return [axis for at, axis in enumerate(x.axes) if at not in gone and at - x.rank not in gone]
    return None


def slid(axis: Axis, size: int, window: Window | None, node: Call | None) -> Axis:
    if window and window.stride == 1 and size == axis.size:
        return axis
    return Axis(size, node, (axis,))
