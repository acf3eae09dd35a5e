"""Convolutions, pools and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from modelviz.graphlib.engine.check import LOST
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.context import NOTHING, Call, Refused, rule, shaped
from modelviz.graphlib.frontends.onnx.rules.layout import resized
from modelviz.graphlib.rules import windows
from modelviz.graphlib.rules.windows import Image, Window
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor, spell


def _windows(n: Call, kernel: Sequence[Size]) -> list[Window]:
    count = len(kernel)
    strides, dilations = n.per_axis("strides", count, 1), n.per_axis("dilations", count, 1)
    mode = n.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = n.per_axis("pads", 2 * count, 0, least=0) if mode == "NOTSET" else [0] * 2 * count
    return [
        Window(size, stride, "same" if mode.startswith("SAME") else (low, high), dilation)
        for size, stride, low, high, dilation in zip(kernel, strides, pads, pads[count:], dilations)
    ]


def _slide(n: Call, image: Image, along: Sequence[Window], ceil: bool = False) -> list[Dim]:
    spatial = []
    for axis, (dim, window) in enumerate(zip(image.spatial, along), 2):
        plain = _rounded_up(window) if ceil and not isinstance(dim.size, int) else None
        moved = (
            LOST if n.c.size_guessed else windows.slide(n.c, dim, plain or window, axis, ceil and not plain)
        )
        spatial.append(resized(n, moved, moved.size))
    return spatial


def _rounded_up(window: Window) -> Window | None:
    """`ceil_mode` as more padding, which gives a simpler formula. None if the last window may lie in it."""
    if isinstance(window.padding, str):
        return None
    low, high = window.padding[0], window.padding[1] + window.stride - 1
    return window._replace(padding=(low, high)) if sizes.never_negative(window.extent - high - 1) else None


def _image(n: Call, x: Tensor, spatial: int) -> Image | None:
    """`x` by role, with unknown axes if its rank is unknown."""
    if x.rank is None and spatial > 0:
        return Image(ANY, ANY, (ANY,) * spatial, True)
    return windows.image(n.c, x, "first", spatial if spatial > 0 else None)


def _kernel(n: Call, w: Tensor) -> list[Size]:
    kernel, stated = [dim.size for dim in w.dims[2:]], n.numbers("kernel_shape")
    if stated and (len(stated) != len(kernel) or not all(map(n.c.equal, stated, kernel))):
        raise Refused("size-mismatch", f"kernel_shape is {stated}, but the weights {w} have {spell(kernel)}")
    return kernel


def _weights(n: Call, x: Tensor, w: Tensor) -> Tensor | None:
    """`w` with a known rank, if anything tells it."""
    if w.rank is None:
        kernel = [*map(Dim, n.numbers("kernel_shape") or ())] or [ANY] * ((x.rank or 0) - 2)
        return w._replace(dims=(ANY, ANY, *kernel)) if kernel else None
    return w if n.c.rank(w, 3, what="the weights") else None


def _require_channels(n: Call, x: Tensor, w: Tensor, have: Dim, wanted: Dim, groups: int) -> None:
    split = f" in {groups} groups" if groups > 1 else ""
    message = f"the weights {w} take {wanted.size} channels{split}, but the input {x} has {have.size}"
    if not n.c.size_guessed:
        n.c.fits(wanted, have, message)


def _with_bias(n: Call, filters: Dim, w: Tensor, bias: Tensor | None) -> Dim:
    """The output's channels. If the weights and the bias disagree on them, either may be wrong."""
    sound = not n.c.size_guessed
    n.expect(bias, "the bias", filters, why=f"for the weights {w}")
    return LOST if sound and n.c.size_guessed else filters


def convolve(n: Call, x: Tensor, given: Tensor, bias: Tensor | None) -> Tensor:
    w = _weights(n, x, given)
    image = _image(n, x, len(w.dims) - 2) if w else None
    if w is None or image is None:
        return NOTHING
    groups, (filters, depth) = n.count("group", 1), w.dims[:2]
    along = _windows(n, _kernel(n, w))
    wanted = depth._replace(size=depth.size * groups)
    if image.spatial[-1].size == wanted.size:  # if the channels stand last, the spatial axes are wrong too
        _require_channels(n, x, w, image.channels, wanted, groups)
    spatial = _slide(n, image, along)
    _require_channels(n, x, w, image.channels, wanted, groups)
    if not n.c.size_guessed and not n.c.divides(groups, filters.size):
        n.c.error("not-divisible", f"group is {groups}, which doesn't divide the {filters.size} filters")
    dims = image.dims(_with_bias(n, filters, w, bias), spatial)
    n.c.multiply_adds = sizes.product(dim.size for dim in (*dims, *w.dims[1:]))
    return shaped(dims)


@rule("Conv", "weights")
def conv(n: Call, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return convolve(n, x, w, bias)


@rule("ConvInteger", "weights")
def conv_integer(n: Call, x: Tensor, w: Tensor, *zero_points: Tensor | None) -> Tensor:
    return convolve(n, x, w, None)


@rule("QLinearConv", "weights")
def quantized_conv(
    n: Call, x: Tensor, scale: Tensor, zero: Tensor, w: Tensor, *rest: Tensor | None
) -> Tensor:
    return convolve(n, x, w, rest[4] if len(rest) > 4 else None)


@rule("DeformConv", "weights")
def deform_conv(
    n: Call, x: Tensor, w: Tensor, offset: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    return convolve(n, x, w, bias)


@rule("ConvTranspose", "weights")
def conv_transpose(n: Call, x: Tensor, given: Tensor, bias: Tensor | None = None) -> Tensor:
    w = _weights(n, x, given)
    image = _image(n, x, len(w.dims) - 2) if w else None
    if w is None or image is None:
        return NOTHING
    count, groups = len(image.spatial), n.count("group", 1)
    along, extras = _windows(n, _kernel(n, w)), n.per_axis("output_padding", count, 0, least=0)
    _require_channels(n, x, w, image.channels, w.dims[0], 1)
    filters = w.dims[1]._replace(size=w.dims[1].size * groups)
    stated = (n.numbers("output_shape") or [])[-count:]
    n.require_length("output_shape", stated, count if stated else 0)
    spatial = []
    for axis, (dim, window, extra) in enumerate(zip(image.spatial, along, extras)):
        size = (dim.size - 1) * window.stride + window.extent + extra
        if stated:
            size = stated[axis]
        elif isinstance(window.padding, str):
            size = sizes.minimum(size, dim.size * window.stride)
        else:
            size -= sizes.total(window.padding)
        grown = LOST if n.c.size_guessed else windows.unslide(n.c, dim, size, axis + 2)
        spatial.append(resized(n, grown, grown.size))
    n.c.multiply_adds = x.elements * sizes.product(dim.size for dim in w.dims[1:])
    return shaped(image.dims(_with_bias(n, filters, w, bias), spatial))


@rule("MaxPool AveragePool LpPool", "pool")
def pool(n: Call, x: Tensor) -> Tensor:
    count = len(n.numbers("kernel_shape") or ())
    image = _image(n, x, count)
    if image is None:
        return NOTHING
    along = _windows(n, n.per_axis("kernel_shape", len(image.spatial), 0))
    return shaped(image.dims(image.channels, _slide(n, image, along, bool(n.get("ceil_mode", 0)))))


@rule("Resize", "shape")
def resize(
    n: Call, x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, target: Tensor | None = None
) -> Tensor:
    if n.opset < 11:
        return upsample(n, x, roi)
    scales, target = (each if each and each.elements != 0 else None for each in (scales, target))
    if target is None and scales is None:
        raise Refused("input-count", "Resize needs scales or sizes")
    if scales and target and n.c.exceeds(scales.elements, 0) and n.c.exceeds(target.elements, 0):
        raise Refused("input-count", "Resize takes scales or sizes, not both")
    listed, wanted = n.numbers("axes"), constants.whole_numbers(target)
    if x.rank is None:
        return shaped(wanted if not listed and _stretches(n) else None)
    positions = n.c.axes(x, listed or range(x.rank))
    if positions is None:
        return NOTHING
    if target is None:
        cropped = n.get("coordinate_transformation_mode", "") == "tf_crop_and_resize"
        return _scaled(n, x, positions, None if cropped else scales)  # runtimes differ on whether roi counts
    wanted = wanted or [UNKNOWN] * len(positions)
    n.require_length("sizes", wanted, len(positions))
    if not _stretches(n):
        wanted = _in_proportion(n, [x.dims[axis].size for axis in positions], wanted)
    dims = list(x.dims)
    for axis, size in zip(positions, wanted):
        dims[axis] = dims[axis] if size == dims[axis].size is not UNKNOWN else n.c.derived(size, ())
    return shaped(dims)


def _stretches(n: Call) -> bool:
    return n.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller") == "stretch"


def _in_proportion(n: Call, have: Sequence[Size], wanted: Sequence[Size]) -> list[Size]:
    pairs = [(a, b) for a, b in zip(have, wanted) if isinstance(a, int) and isinstance(b, int) and a]
    if len(pairs) < len(have):
        return [UNKNOWN] * len(have)
    pick = min if n.get("keep_aspect_ratio_policy", "") == "not_larger" else max
    scale = pick((b / a for a, b in pairs), default=1)
    return [math.floor(a * scale + 0.5) for a, _ in pairs]


@rule("Upsample", "shape")
def upsample(n: Call, x: Tensor, scales: Tensor | None = None) -> Tensor:
    return NOTHING if x.rank is None else _scaled(n, x, range(x.rank), n.either("scales", scales))


def _scaled(n: Call, x: Tensor, positions: Sequence[int], scales: Tensor | None) -> Tensor:
    factors = constants.elements(scales) or [UNKNOWN] * len(positions)
    n.require_length("scales", factors, len(positions))
    dims = list(x.dims)
    for axis, factor in zip(positions, factors):
        dims[axis] = resized(n, dims[axis], constants.scaled(dims[axis].size, factor))
    return shaped(dims)


@rule("GridSample", "index")
def grid_sample(n: Call, x: Tensor, grid: Tensor) -> Tensor:
    image = _image(n, x, (x.rank or grid.rank or 2) - 2)
    if image is None:
        return NOTHING
    count = len(image.spatial)
    n.expect(grid, "the grid", image.batch, *[ANY] * count, count, why=f"for the input {x}")
    return shaped(image.dims(image.channels, grid.dims[1:-1] if grid.rank == count + 2 else [ANY] * count))


@rule("AffineGrid", "input")
def affine_grid(n: Call, theta: Tensor, size: Tensor) -> Tensor:
    listed = constants.whole_numbers(size)
    return shaped([listed[0], *listed[2:], len(listed) - 2]) if listed and len(listed) in (4, 5) else NOTHING


@rule("MaxUnpool", "pool")
def max_unpool(n: Call, x: Tensor, indices: Tensor, shape: Tensor | None = None) -> Tensor:
    image = _image(n, x, len(n.numbers("kernel_shape") or ()))
    if shape is not None or image is None:
        return shaped(constants.whole_numbers(shape))
    spatial = []
    for dim, window in zip(image.spatial, _windows(n, n.per_axis("kernel_shape", len(image.spatial), 0))):
        padding = 0 if isinstance(window.padding, str) else sizes.total(window.padding)
        spatial.append(resized(n, dim, (dim.size - 1) * window.stride + window.size - padding))
    return shaped(image.dims(image.channels, spatial))


@rule("Col2Im", "shape")
def col2im(n: Call, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
    spatial, kernel = constants.whole_numbers(image), constants.whole_numbers(block)
    if not n.c.rank(x, 3, 3, "[batch, channels * block, blocks]") or spatial is None or kernel is None:
        return NOTHING
    return shaped([x.dims[0], sizes.floor_divide(x.dims[1].size, sizes.product(kernel)), *spatial])


@rule("STFT", "other")
def stft(
    n: Call, signal: Tensor, step: Tensor, window: Tensor | None = None, frame: Tensor | None = None
) -> Tensor:
    if not n.c.rank(signal, 2, 3, "[batch, length, 1 or 2]"):
        return NOTHING
    width = constants.size_in(frame) if frame else window.elements if window else UNKNOWN
    frames = sizes.floor_divide(signal.dims[1].size - width, constants.size_in(step)) + 1
    return shaped([signal.dims[0], frames, width // 2 + 1 if n.get("onesided", 1) else width, 2])
