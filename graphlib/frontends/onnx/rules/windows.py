"""Convolutions, pools and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.weights import check_width
from modelviz.graphlib.rules.windows import Window
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor, spell


def _sliding(c: Call, count: int) -> dict[str, Any]:
    """The options that our convolutions and pools share."""
    mode = c.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = c.per_axis("pads", 2 * count, 0, least=0) if mode == "NOTSET" else [0] * 2 * count
    sides = [low if low == high else (low, high) for low, high in zip(pads, pads[count:])]
    c.lowers = mode != "SAME_LOWER"
    return {"strides": c.per_axis("strides", count, 1), "padding": "same" if "SAME" in mode else sides}


def _image(c: Call, x: Tensor, spatial: int) -> Tensor | None:
    """`x`, with unknown axes if its rank is unknown. None if its rank is wrong."""
    if x.rank is None and spatial > 0:
        return c.ranked(x, 2 + spatial)
    return x if windows.image(c, x, "first", spatial if spatial > 0 else None) else None


@rule("Conv= ConvTranspose=", "weights")
def convolve(c: Call, given: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    stated, owned = c.numbers("kernel_shape"), c.owns(w, bias)
    if w.rank is None and (taps := [*map(Dim, stated or ())] or [ANY] * (len(given.dims) - 2)):
        w = w._replace(dims=(ANY, ANY, *taps))
    x = _image(c, given, len(w.dims) - 2) if c.rank(w, 3, what="the weights") else None
    if x is None:
        return NOTHING
    groups, kernel = c.count("group", 1), [dim.size for dim in w.dims[2:]]
    if stated and (len(stated) != len(kernel) or not all(map(c.equal, stated, kernel))):
        raise Refused("size-mismatch", f"kernel_shape is {stated}, but the weights {w} have {spell(kernel)}")
    options = {"kernel_dilation": c.per_axis("dilations", len(kernel), 1), **_sliding(c, len(kernel))}
    filters, wanted = w.dims[0], w.dims[1]._replace(size=w.dims[1].size * groups)
    if c.ours is ops.ConvTranspose:
        filters, wanted = wanted, filters
        options = _transposed(c, x, kernel, options)
    if x.dims[-1].size == wanted.size:  # if the channels stand last, the spatial axes are wrong too
        check_width(c, x, x.dims[1], wanted, "in_channels")
    c.words, c.lowers = {"feature_group_size": "group"}, c.lowers and owned
    op = (c.ours or ops.Conv)(filters.size, kernel, feature_group_size=groups, use_bias=bool(bias), **options)
    y = c.apply(op, c.amended(x, dims=shapes.replaced(x, 1, wanted)))
    check_width(c, x, x.dims[1], wanted, "in_channels")
    sound = not c.size_guessed
    c.expect(bias, "the bias", filters, why=f"for the weights {w}")
    return c.amended(y, dims=shapes.replaced(y, 1, LOST if sound and c.size_guessed else filters))


def _transposed(c: Call, x: Tensor, kernel: Sequence[Size], options: dict[str, Any]) -> dict[str, Any]:
    """The `options` with the padding that `output_shape` or `auto_pad` stands for."""
    count, stated = len(kernel), (c.numbers("output_shape") or [])[-len(kernel) :]
    c.require_length("output_shape", stated, count if stated else 0)
    extras, sides = c.per_axis("output_padding", count, 0, least=0), []
    for axis, (dim, stride) in enumerate(zip(x.dims[2:], options["strides"])):
        spare = Window(kernel[axis], dilation=options["kernel_dilation"][axis]).extent + extras[axis] - stride
        total = spare + dim.size * stride - stated[axis] if stated else sizes.maximum(spare, 0)
        sides.append((total // 2, total - total // 2))
    c.lowers &= not stated
    implied = stated or options["padding"] == "same"
    return {**options, "output_padding": extras, "padding": sides if implied else options["padding"]}


@rule("ConvInteger QLinearConv DeformConv", "weights")
def other_conv(c: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    """These take more inputs, between which the weights and the bias stand."""
    return convolve(c, x, c.input("w") or c.input("W") or NOTHING, c.input("B"))


@rule("MaxPool= AveragePool=avg_pool LpPool=", "pool")
def pool(c: Call, given: Tensor) -> Tensor:
    if (x := _image(c, given, len(c.numbers("kernel_shape") or ()))) is None:
        return NOTHING
    count = len(x.dims) - 2
    kernel, dilations = c.per_axis("kernel_shape", count, 0), c.per_axis("dilations", count, 1)
    options = {**_sliding(c, count), "dilations": dilations, "ceil_mode": bool(c.get("ceil_mode", 0))}
    options |= {"norm": c.get("p", 2)} if c.ours is ops.LpPool else {}
    if c.ours is ops.AvgPool and (options["padding"] == "same" or any(options["padding"])):
        options["count_padding"] = bool(c.get("count_include_pad", 0))
    if c.ours is ops.LpPool and options["norm"] % 2:  # ours, like PyTorch's, takes no magnitudes
        x = c.given_by(x, ops.Abs(), x)
    if any(pad >= size for pad, size in zip(c.numbers("pads") or (), kernel * 2)):
        c.error("padding", f"each of pads must be less than the kernel, {kernel}, got {c.numbers('pads')}")
    along = windows.read(c, count, kernel, options["strides"], options["padding"], dilations, "dilations")
    overhung = [_overhung(c, x, axis, window, options["ceil_mode"]) for axis, window in enumerate(along, 2)]
    if any(overhung):
        places = zip(overhung, along, enumerate(x.dims[2:], 2))
        ceil = options["ceil_mode"]
        return shaped(
            (*x.dims[:2], *(own or windows.slide(c, dim, w, axis, ceil) for own, w, (axis, dim) in places))
        )
    return c.apply((c.ours or ops.MaxPool)(kernel, **options), x)


def _overhung(c: Call, x: Tensor, axis: int, window: Window, ceil: bool) -> Dim | None:
    """The axis that onnxruntime gives for a pool that is a little too large, because it rounds towards zero."""
    dim = x.dims[axis]
    if (
        isinstance(window.padding, str)
        or dim.doubtful
        or windows.places_for(window, dim.size, ceil) is not None
    ):
        return None
    places = 1 - (window.extent - dim.size - sizes.total(window.padding)) // window.stride
    if places not in (0, 1):
        return None
    message = f"a window of {window.extent} doesn't fit axis {axis} of {x}, which is {dim.size}"
    outcome = "pools the entries that are there" if places else "gives an empty tensor"
    c.warn("window", message, f"onnxruntime {outcome}, but other runtimes may refuse it", dims=(dim,))
    return c.resized(dim, places)


@rule("Resize=", "shape")
def resize(
    c: Call, x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, target: Tensor | None = None
) -> Tensor:
    if c.op.opset < 11:
        return upsample(c, x, roi)
    scales, target = (each if each and each.elements != 0 else None for each in (scales, target))
    if target is None and scales is None:
        raise Refused("input-count", "Resize needs scales or sizes")
    if scales and target and c.exceeds(scales.elements, 0) and c.exceeds(target.elements, 0):
        raise Refused("input-count", "Resize takes scales or sizes, not both")
    listed, wanted = c.numbers("axes"), constants.whole_numbers(target)
    if x.rank is None:
        return shaped(wanted if not listed and _stretches(c) else None)
    positions = c.axes(x, listed or range(x.rank))
    if positions is None:
        return NOTHING
    if target is None:
        cropped = c.get("coordinate_transformation_mode", "") == "tf_crop_and_resize"
        return _scaled(c, x, positions, None if cropped else scales)  # runtimes differ on whether roi counts
    wanted = wanted or [UNKNOWN] * len(positions)
    c.require_length("sizes", wanted, len(positions))
    if not _stretches(c):
        wanted = _in_proportion(c, [x.dims[axis].size for axis in positions], wanted)
    dims = list(x.dims)
    for axis, size in zip(positions, wanted):
        dims[axis] = dims[axis] if size == dims[axis].size is not UNKNOWN else c.derived(size, ())
    return _interpolated(c, x, shaped(dims))


def _stretches(c: Call) -> bool:
    return c.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller") == "stretch"


def _in_proportion(c: Call, have: Sequence[Size], wanted: Sequence[Size]) -> list[Size]:
    pairs = [(a, b) for a, b in zip(have, wanted) if isinstance(a, int) and isinstance(b, int) and a]
    if len(pairs) < len(have):
        return [UNKNOWN] * len(have)
    pick = min if c.get("keep_aspect_ratio_policy", "") == "not_larger" else max
    scale = pick((b / a for a, b in pairs), default=1)
    return [math.floor(a * scale + 0.5) for a, _ in pairs]


@rule("Upsample=", "shape")
def upsample(c: Call, x: Tensor, scales: Tensor | None = None) -> Tensor:
    return NOTHING if x.rank is None else _scaled(c, x, range(x.rank), c.either("scales", scales))


def _scaled(c: Call, x: Tensor, positions: Sequence[int], scales: Tensor | None) -> Tensor:
    factors = constants.elements(scales) or [UNKNOWN] * len(positions)
    c.require_length("scales", factors, len(positions))
    dims = list(x.dims)
    for axis, factor in zip(positions, factors):
        dims[axis] = c.resized(dims[axis], constants.scaled(dims[axis].size, factor))
        c.exact &= (
            constants.multiply(x.dims[axis].size, factor) == dims[axis].size
        )  # else it steps by the factor
    return _interpolated(c, x, shaped(dims))


def _interpolated(c: Call, x: Tensor, y: Tensor) -> Tensor:
    """Our op interpolates as PyTorch does, which is only some of the ways that ONNX has."""
    method: Any = {"linear": "bilinear", "cubic": "bicubic"}.get(c.get("mode", "nearest"), "nearest")
    is_old = c.op.kind == "Upsample" or c.op.opset < 11
    coordinates = "asymmetric" if is_old else c.get("coordinate_transformation_mode", "half_pixel")
    rounding = "floor" if is_old else c.get("nearest_mode", "round_prefer_floor")
    new = [dim.size for dim in y.dims[2:]]
    is_centred = coordinates == "half_pixel" or (coordinates == "pytorch_half_pixel" and 1 not in new)
    if method == "nearest":
        is_whole = all(
            sizes.exact_quotient(size, dim.size) for size, dim in zip(new, x.dims[2:]) if dim.size != 0
        )
        c.exact &= (coordinates, rounding) == ("asymmetric", "floor") or (
            is_whole and is_centred and "round" in rounding
        )
    else:
        c.exact &= (is_centred or coordinates == "align_corners") and not c.get("antialias", 0)
        c.exact &= c.get("cubic_coeff_a", -0.75) == -0.75 and not c.get("exclude_outside", 0)
    c.exact &= _stretches(c)
    c.lowers = x.rank == 4 and x.dims[:2] == y.dims[:2]
    return c.given_by(y, ops.Resize(new, method, False, align_corners=coordinates == "align_corners"), x)


@rule("GridSample", "index")
def grid_sample(c: Call, x: Tensor, grid: Tensor) -> Tensor:
    if (image := _image(c, x, (x.rank or grid.rank or 2) - 2)) is None:
        return NOTHING
    count = len(image.dims) - 2
    c.expect(grid, "the grid", image.dims[0], *[ANY] * count, count, why=f"for the input {x}")
    return shaped((*image.dims[:2], *(grid.dims[1:-1] if grid.rank == count + 2 else [ANY] * count)))


@rule("AffineGrid", "input")
def affine_grid(c: Call, theta: Tensor, size: Tensor) -> Tensor:
    listed = constants.whole_numbers(size)
    return shaped([listed[0], *listed[2:], len(listed) - 2]) if listed and len(listed) in (4, 5) else NOTHING


@rule("MaxUnpool", "pool")
def max_unpool(c: Call, x: Tensor, indices: Tensor, shape: Tensor | None = None) -> Tensor:
    image = _image(c, x, len(c.numbers("kernel_shape") or ()))
    if shape is not None or image is None:
        return shaped(constants.whole_numbers(shape))
    kernel = c.per_axis("kernel_shape", len(image.dims) - 2, 0)
    y = c.apply(ops.ConvTranspose(1, kernel, **_sliding(c, len(kernel))), image)  # it has the same sizes
    c.multiply_adds = 0
    return shaped(shapes.replaced(y, 1, image.dims[1]))


@rule("Col2Im", "shape")
def col2im(c: Call, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
    spatial, kernel = constants.whole_numbers(image), constants.whole_numbers(block)
    if not c.rank(x, 3, 3, "[batch, channels * block, blocks]") or spatial is None or kernel is None:
        return NOTHING
    return shaped([x.dims[0], sizes.floor_divide(x.dims[1].size, sizes.product(kernel)), *spatial])


@rule("STFT", "other")
def stft(
    c: Call, signal: Tensor, step: Tensor, window: Tensor | None = None, frame: Tensor | None = None
) -> Tensor:
    if not c.rank(signal, 2, 3, "[batch, length, 1 or 2]"):
        return NOTHING
    width = constants.size_in(frame) if frame else window.elements if window else UNKNOWN
    frames = sizes.floor_divide(signal.dims[1].size - width, constants.size_in(step)) + 1
    return shaped([signal.dims[0], frames, width // 2 + 1 if c.get("onesided", 1) else width, 2])
