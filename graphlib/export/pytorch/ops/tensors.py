"""Translations of the ops that make tensors, move their elements, or pick some."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modelviz.graphlib.export.pytorch.ops.site import (
    DEVICE,
    MODULE,
    Code,
    Expression,
    Site,
    call,
    literal,
    per_axis,
    permuted,
    short,
    torch_dtype,
    translates,
)
from modelviz.graphlib.ir.options.subscript import Span
from modelviz.graphlib.ops.tensors.rearrange import parse_pattern
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size

_ON_THE_DEVICE = Code(DEVICE), None


def _dtype(site: Site, usual: str) -> tuple[Code, str]:
    return Code(torch_dtype(site.result.dtype)), torch_dtype(usual)


@translates("param")
def param(site: Site) -> str:
    if site.result.dtype not in dtypes.INEXACT:
        site.refuse("PyTorch trains only floats")
    return site.module("nn.Parameter", f"0.02 * {call('torch.randn', *site.op.shape or [()])}")


@translates("constant")
def constant(site: Site) -> str:
    op, dtype = site.op, site.result.dtype
    is_free = any(map(site.symbols.is_free, op.shape or ()))
    options = {"dtype": _dtype(site, "f32"), "device": _ON_THE_DEVICE if is_free else (None, None)}
    if op.value is None:
        code = call("torch.zeros", *op.shape or [()], **options)
    elif op.shape and not isinstance(op.value, list | tuple):
        options["dtype"] = Code(torch_dtype(dtype)), None
        code = call("torch.full", op.shape, _numbers(op.value, dtype in dtypes.INEXACT), **options)
    else:
        code = call("torch.tensor", _numbers(op.value, dtype in dtypes.INEXACT), **options)
        code += "" if op.shape is None else f".expand({literal(op.shape)}).clone()"
    if is_free:
        return code
    site.made, site.is_buffer = code, True
    return MODULE


def _numbers(value: Any, is_inexact: bool) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(_numbers(item, is_inexact) for item in value)}]"
    if isinstance(value, int) and not is_inexact:
        return str(int(value))
    number = float(value)
    return "math.nan" if number != number else literal(number if is_inexact or number % 1 else int(number))


@translates("iota")
def iota(site: Site) -> str:
    shape, axis = site.op.shape, site.op.axis
    count: Size = 1
    for size in shape if axis is None else [shape[axis]]:
        count *= size
    code = call("torch.arange", count, dtype=_dtype(site, "i64"), device=_ON_THE_DEVICE)
    if len(shape) == 1 or axis is None:
        return code if len(shape) == 1 else call(f"{code}.reshape", shape)
    line = [-1 if at == axis % len(shape) else 1 for at in range(len(shape))]
    return call(f"{call(f'{code}.reshape', *line)}.expand", *shape)


@translates("random_normal random_uniform")
def noise(site: Site, like: Expression | None = None) -> str:
    op, name = site.op, "torch.randn" if site.op.kind == "random_normal" else "torch.rand"
    if like is not None and op.shape is None:
        code = call(f"{name}_like", like, dtype=_dtype(site, like.checked.dtype or "f32"))
    else:
        code = call(name, *op.shape or [()], dtype=_dtype(site, "f32"), device=_ON_THE_DEVICE)
    start, scale = (op.mean, op.std) if op.kind == "random_normal" else (op.min, op.max)
    if op.kind == "random_uniform" and start != 0:
        scale = f"({scale} - {start})"
    return ("" if start == 0 else f"{start} + ") + ("" if scale == 1 else f"{scale} * ") + code


@translates("flatten")
def flatten(site: Site, x: Expression) -> str:
    if site.op.axes is None:
        return f"{x}[:, None]" if x.checked.rank == 1 else f"{x}.flatten(1)"
    axes = site.axes(x, site.op.axes)
    return f"{x}.flatten({axes[0]}, {axes[-1]})"


@translates("reshape")
def reshape(site: Site, x: Expression) -> str:
    written = getattr(site.entry.node.op, "shape", ())
    shape = [
        f"len({x})" if str(plain) == "batch" and "batch" not in site.symbols.size_names else size
        for size, plain in zip(site.op.shape, written)
    ]
    return call(f"{x}.reshape", *[-1 if size is UNKNOWN else size for size in shape] or [()])


@translates("transpose")
def transpose(site: Site, x: Expression) -> str:
    order = range(x.rank)[::-1] if site.op.axes is None else site.axes(x, site.op.axes)
    in_the_code = [0, *range(2, x.rank), 1] if x.is_moved else range(x.rank)
    return permuted(x.code, [in_the_code[axis] for axis in order])


@translates("squeeze")
def squeeze(site: Site, x: Expression) -> str:
    axes = range(x.rank) if site.op.axes is None else site.axes(x, site.op.axes)
    ones = [axis for axis in axes if x.checked.dims[axis].size == 1]
    return call(f"{x}.squeeze", short(ones)) if ones else str(x)


@translates("new_axis")
def new_axis(site: Site, x: Expression) -> str:
    return f"{x}.unsqueeze({site.op.axis})"


@translates("broadcast")
def broadcast(site: Site, x: Expression) -> str:
    shape, code = site.op.shape, str(x)
    if site.op.axes is not None:
        places = [axis % len(shape) for axis in site.op.axes]
        code += f"[{', '.join(':' if axis in places else 'None' for axis in range(len(shape))) or '...'}]"
    return call(f"{code}.expand", *shape or [()])


@translates("tile")
def tile(site: Site, x: Expression) -> str:
    return call(f"{x}.tile", site.op.repetitions)


@translates("reverse")
def reverse(site: Site, x: Expression) -> str:
    return call(f"{x}.flip", short(range(x.rank) if site.op.axes is None else site.axes(x, site.op.axes)))


@translates("roll")
def roll(site: Site, x: Expression) -> str:
    axes = None if site.op.axes is None else site.axes(x, site.op.axes)
    return call(f"{x}.roll", per_axis(site.op.shift, len(axes or [0])), dims=(axes, None))


@translates("tril triu")
def triangle(site: Site, x: Expression) -> str:
    return call(f"{x}.{site.op.kind}", diagonal=(site.op.k, 0))


@translates("rearrange")
def rearrange(site: Site, x: Expression) -> str:
    given = site.op.sizes or {}
    before, after = parse_pattern(site.op.pattern, given)
    rest = [f"...{at}" for at in range(x.rank - len(before) + 1)]

    def spelt_out(side: Sequence[list[str]]) -> list[list[str]]:
        """The names on each axis, with none for an axis of 1."""
        groups = [group for names in side for group in ([[n] for n in rest] if names == ["..."] else [names])]
        return [
            [n for name in names if name != "1" for n in (rest if name == "..." else [name])]
            for names in groups
        ]

    before, after, code = spelt_out(before), spelt_out(after), str(x)
    for axis, names in reversed(list(enumerate(before))):
        if len(names) > 1:
            code = call(f"{code}.unflatten", axis, [given.get(name, -1) for name in names])
        elif not names:
            code += f".squeeze({axis})"
    present = [name for names in before for name in names]
    code = permuted(code, [present.index(name) for names in after for name in names])
    for axis, names in enumerate(after):
        if len(names) != 1:
            code += f".flatten({axis}, {axis + len(names) - 1})" if names else f".unsqueeze({axis})"
    return code


@translates("concatenate")
def concatenate(site: Site, *inputs: Expression) -> str:
    axis = site.op.axis
    axis = (
        site.axis(next(x for x in inputs if any(d.name == axis for d in x.checked.dims)), axis)
        if isinstance(axis, str)
        else axis
    )
    if all(x.is_moved for x in inputs):
        site.is_moved, rank = True, inputs[0].rank
        return f"torch.cat([{', '.join(x.code for x in inputs)}], dim={[0, *range(2, rank), 1][axis]})"
    return f"torch.cat({site.listed(inputs)}, dim={axis})"


@translates("stack stack_columns")
def stack(site: Site, *inputs: Expression) -> str:
    if getattr(site.op, "ignore", ()):
        site.refuse("leave the ignored columns out of its inputs")
    return f"torch.stack({site.listed(inputs)}, dim={getattr(site.op, 'axis', -1)})"


@translates("split")
def split(site: Site, x: Expression) -> str:
    parts, axis = site.op.splits, site.axis(x, site.op.axis)
    if len(site.entry.result.outputs) == 1:
        return str(x)
    if isinstance(parts, tuple):
        return call(f"{x}.split", parts, dim=(axis, None))
    return f"{x}.chunk({site.fixed(parts)}, dim={axis})"


@translates("index")
def index(site: Site, x: Expression) -> str:
    entries, code = list(site.op.subscript().entries), str(x)
    for at, entry in enumerate(entries):
        if isinstance(entry, Span) and entry.step is not None and site.symbols.value(entry.step) < 0:
            # PyTorch has no negative steps. Position p is position -1 - p of the flipped axis.
            after = ... in entries[:at]
            counted = [each for each in (entries[at:] if after else entries[:at]) if each is not None]
            code += f".flip({-len(counted) if after else len(counted)})"
            start, stop = (None if end is None else -1 - end for end in entry[:2])
            entries[at] = Span(start, stop, None if entry.step == -1 else -entry.step)
    return f"{code}[{', '.join('...' if entry is ... else str(entry) for entry in entries) or '...'}]"


def _narrowed(code: str, axis: int, start: Size, length: Size, stride: Size) -> str:
    code = call(f"{code}.narrow", axis, start, length)
    whole = ":, " * axis if axis >= 0 else "..., "
    return code if stride == 1 else f"{code}[{whole}::{stride}{', :' * (-axis - 1)}]"


@translates("slice_along_axis")
def slice_along_axis(site: Site, x: Expression) -> str:
    return _narrowed(str(x), site.axis(x, site.op.axis), site.op.start_index, site.op.len, site.op.strides)


@translates("slice")
def box(site: Site, x: Expression) -> str:
    op, code = site.op, str(x)
    for axis, cut in enumerate(zip(op.start_indices, op.lengths, per_axis(op.strides, x.rank))):
        code = _narrowed(code, axis, *cut)
    return code


@translates("put_slice")
def put_slice(site: Site, x: Expression, part: Expression) -> str:
    return call("put_slice", *(each.as_dtype(site.result.dtype) for each in (x, part)), site.op.start_indices)


@translates("take")
def take(site: Site, x: Expression, indices: Expression) -> str:
    axis = site.axis(x, site.op.axis)
    before, after = (":, " * axis, "") if axis >= 0 else ("..., ", ", :" * (-axis - 1))
    return f"{x}[{before}{indices.as_dtype('i64')}{after}]"


@translates("take_along_axis")
def take_along_axis(site: Site, x: Expression, indices: Expression) -> str:
    return f"{x}.take_along_dim({indices.as_dtype('i64')}, dim={site.axis(x, site.op.axis)})"


@translates("gather indexed_add indexed_put")
def by_coordinates(site: Site, x: Expression, indices: Expression, updates: Expression | None = None) -> str:
    axes = [axis % x.rank for axis in site.axes(x, site.op.axes or ())]
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    code, coordinates = permuted(str(x), order), f"{indices.as_dtype('i64')}.unbind(-1)"
    if updates is None:
        return f"{code}[{coordinates}]"
    adds = site.op.kind == "indexed_add"
    pair = (each.as_dtype(site.result.dtype) for each in (x, updates))
    code = call(f"{permuted(str(next(pair)), order)}.index_put", coordinates, *pair, accumulate=(adds, False))
    return permuted(code, [order.index(axis) for axis in range(x.rank)])


@translates("one_hot")
def one_hot(site: Site, x: Expression) -> str:
    site.dtype = "i64"
    return call("F.one_hot", x.as_dtype("i64"), site.op.classes)
