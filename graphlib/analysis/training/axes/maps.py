"""For each op, which axes of its inputs the axes of an output are. An op that has no map here gives unknown axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.pieces import Axis, Role, has_batch, new_axis, resized, size_of
from modelviz.graphlib.analysis.training.axes.reshapes import reshaped
from modelviz.graphlib.analysis.training.steps import Value
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.subscript import Span
from modelviz.graphlib.ops.layers.convolutions import _Convolution
from modelviz.graphlib.ops.layers.pools import _Global
from modelviz.graphlib.ops.math.binary import _Broadcasting
from modelviz.graphlib.ops.math.fourier import _Transform
from modelviz.graphlib.ops.math.reductions import _Cumulative, _Reduction
from modelviz.graphlib.ops.math.unary import _Unary
from modelviz.graphlib.ops.unnamed import Elementwise, Shaped

Known: TypeAlias = Mapping[Value, Sequence[Axis]]
Entry: TypeAlias = Axis | Role
"""An axis of an input, which is resized if the output's size differs, or the role of a new axis."""


class Mapped:
    """What a map works with: one output of one step."""

    __slots__ = ("step", "op", "output", "shape", "known", "channels")

    def __init__(self, output: Value, known: Known, channels: str) -> None:
        self.step, self.op, self.output = output.step, output.step.op, output
        self.shape = output.shape or ()
        self.known = known
        self.channels = channels

    @property
    def x(self) -> Sequence[Axis]:
        return self.known[self.step.values[0]]

    def axes(self, slot: int) -> Sequence[Axis]:
        value = self.step.input(slot)
        return self.known[value] if value else ()

    @property
    def channel_axis(self) -> int:
        return 1 if (self.op.channels or self.channels) == "first" else -1


Map: TypeAlias = Callable[[Mapped], Sequence[Entry]]
_MAPS: dict[type, Map | None] = {}


def _maps(*kinds: type) -> Callable[[Map], Map]:
    def register(map: Map) -> Map:
        _MAPS.update(dict.fromkeys(kinds, map))
        return map

    return register


def map_of(op: Op) -> Map | None:
    kind = type(op)
    if kind not in _MAPS:
        by_family = in_place if kind.family in ("activation", "norm", "pool") else None
        _MAPS[kind] = next((_MAPS[base] for base in kind.__mro__ if _MAPS.get(base)), by_family)
    return _MAPS[kind]


def axes_of(output: Value, known: Known, channels: str) -> Sequence[Axis]:
    """`known` holds the axes of the step's inputs. A value of unknown rank has none."""
    step, shape = output.step, output.shape or ()
    map = map_of(step.op)
    entries: Sequence[Entry] = ()
    if map and shape and None not in [value.shape for value in step.values]:
        try:
            entries = map(Mapped(output, known, channels))
        except (IndexError, KeyError, TypeError):  # an unusual use of the op
            entries = ()
    if len(entries) != len(shape):
        return [new_axis(size, "unknown") for size in shape]
    return [
        new_axis(size, entry, made_by=step)
        if isinstance(entry, str)
        else entry
        if size_of(entry) == size
        else resized(entry, size, step)
        for entry, size in zip(entries, shape)
    ]


@_maps(_Unary, _Cumulative, _Transform, ops.Clip, ops.AsType, ops.StopGrad, ops.Rename, ops.Bias, ops.Sort)
@_maps(
    ops.Argsort, ops.Reverse, ops.Roll, ops.Tril, ops.Triu, ops.PositionalEncoding, ops.Attention, ops.TopK
)
@_maps(ops.Split, ops.Slice, ops.SliceAlongAxis, ops.PixelShuffle, ops.PixelUnshuffle, ops.Optional)
def in_place(m: Mapped) -> Sequence[Entry]:
    return m.x


@_maps(ops.Pad, ops.Tile, ops.TakeAlongAxis)
def _with_unknown_changes(m: Mapped) -> Sequence[Entry]:
    """Code pads an axis in order to reshape across it on purpose, as relative attention does."""
    axes = [*[()] * (len(m.shape) - len(m.x)), *m.x]
    return [
        axis if size_of(axis) == size else new_axis(size, "unknown", has_batch(axis))
        for axis, size in zip(axes, m.shape)
    ]


@_maps(Shaped)
def _as_it_says(m: Mapped) -> Sequence[Entry]:
    return ["unknown" if at is None else m.x[at] for at in m.op.kept]


@_maps(ops.Param, ops.Constant)
def _table(m: Mapped) -> Sequence[Entry]:
    return ["table" if getattr(m.op, "value", None) is None else "plain"] * len(m.shape)


@_maps(ops.Iota)
def _count(m: Mapped) -> Sequence[Entry]:
    counted = m.output.positions(m.op.axis)
    return ["positions" if at in counted else "plain" for at in range(len(m.shape))]


def _met(choices: Sequence[Axis], size: int) -> Entry:
    """Of the axes that meet in one place, that which says most."""
    fitting = [axis for axis in choices if size_of(axis) == size]
    if len(fitting) < 2:
        return fitting[0] if fitting else "plain"
    return min(
        fitting, key=lambda axis: (not has_batch(axis), not axis or axis[0].root.role in _NOT_FROM_DATA)
    )


_NOT_FROM_DATA = ("table", "positions", "unknown")


def _lined_up(sides: Sequence[Sequence[Axis]], shape: Sequence[int]) -> list[Entry]:
    return [_met([axes[at] for axes in sides if -at <= len(axes)], shape[at]) for at in range(-len(shape), 0)]


@_maps(_Broadcasting, Elementwise, ops.Select, ops.MeanSquaredError, ops.L1Loss, ops.BinaryCrossEntropy)
def broadcast(m: Mapped) -> Sequence[Entry]:
    return _lined_up(
        [m.known[value] for value in sorted(m.step.values, key=lambda value: not value.is_data)], m.shape
    )


@_maps(ops.Broadcast)
def _stretched(m: Mapped) -> Sequence[Entry]:
    return _lined_up([m.x], m.shape) if m.op.axes is None else ()


@_maps(ops.Dense, ops.Bilinear)
def _on_the_last_axis(m: Mapped) -> Sequence[Entry]:
    return [*m.x[:-1], "features"]


@_maps(ops.Embedding, ops.OneHot)
def _with_features(m: Mapped) -> Sequence[Entry]:
    return [*m.x, "features"]


@_maps(_Convolution)
def _convolved(m: Mapped) -> Sequence[Entry]:
    axes: list[Entry] = ["plain"] * len(m.shape)
    axes[0] = m.x[0]
    axes[m.channel_axis] = "features"
    return axes


@_maps(_Global)
def _pooled(m: Mapped) -> Sequence[Entry]:
    return m.x if m.op.keep_axes else [m.x[0], m.x[m.channel_axis]]


@_maps(_Reduction, ops.Argmax, ops.Argmin, ops.Median, ops.Mode, ops.CosineSimilarity)
def reduced(m: Mapped) -> Sequence[Entry]:
    gone = m.step.values[0].positions(m.op.axes if isinstance(m.op, _Reduction) else m.op.axis)
    if len(m.x) == len(m.shape):
        return ["features" if at in gone and size_of(axis) != 1 else axis for at, axis in enumerate(m.x)]
    return [axis for at, axis in enumerate(m.x) if at not in gone]


@_maps(ops.Transpose)
def _transposed(m: Mapped) -> Sequence[Entry]:
    return m.x[::-1] if m.op.axes is None else [m.x[at] for at in m.step.values[0].positions(m.op.axes)]


def _inserted(m: Mapped, axes: Sequence[Entry]) -> Sequence[Entry]:
    at = m.op.axis % len(m.shape)
    return [*axes[:at], "plain", *axes[at:]]


@_maps(ops.NewAxis)
def _with_a_new_axis(m: Mapped) -> Sequence[Entry]:
    return _inserted(m, m.x)


@_maps(ops.Stack)
def _stacked(m: Mapped) -> Sequence[Entry]:
    return _inserted(
        m, _lined_up([m.known[value] for value in m.step.values[:8]], m.step.values[0].shape or ())
    )


@_maps(ops.Concatenate)
def _joined(m: Mapped) -> Sequence[Entry]:
    values = m.step.values
    axes = _lined_up([m.known[value] for value in values[:8]], m.shape)
    for at in values[0].positions(m.op.axis):
        parts = [m.known[value][at] for value in values]
        is_plain = all(value.is_data for value in values) and not any(map(has_batch, parts))
        is_plain &= all(piece.root.role != "unknown" for part in parts for piece in part)
        axes[at] = new_axis(m.shape[at], "plain" if is_plain else "unknown", any(map(has_batch, parts)))
    return axes


@_maps(ops.Squeeze, ops.Flatten)
def _regrouped(m: Mapped) -> Sequence[Entry]:
    return reshaped(m.x, m.shape, ()).axes


@_maps(ops.Rearrange)
def _rearranged(m: Mapped) -> Sequence[Entry]:
    """Only the axes that pass through whole, or are joined, are followed."""
    before, after = m.op.sides()
    if ["..."] in before:
        return ()
    named = {names[0]: axis for names, axis in zip(before, m.x) if len(names) == 1}
    return [
        tuple(piece for name in names for piece in named[name]) if set(names) <= set(named) else "unknown"
        for names in after
    ]


@_maps(ops.Index)
def _indexed(m: Mapped) -> Sequence[Entry]:
    axes, result = iter(m.x), list[Entry]()
    for entry in m.op.entries_for(len(m.x)):
        axis = () if entry is None else next(axes)
        if entry is None or isinstance(entry, Span):
            result.append(axis)
    return result


@_maps(ops.Take)
def _taken(m: Mapped) -> Sequence[Entry]:
    (at,) = m.step.values[0].positions(m.op.axis) or [0]
    picked: list[Entry] = ["unknown" if has_batch(m.x[at]) else axis for axis in m.axes(1)]
    return [*m.x[:at], *picked, *m.x[at + 1 :]]


@_maps(ops.Matmul)
def _multiplied(m: Mapped) -> Sequence[Entry]:
    a, b = m.axes(0), m.axes(1)
    columns: Sequence[Entry] = b[-1:] if m.step.values[1].is_data else ["features"]
    last = [*a[-2:-1], *(columns if len(b) > 1 else ())]
    return [*_lined_up([a[:-2], b[:-2]], m.shape[: len(m.shape) - len(last)]), *last]


@_maps(ops.Einsum)
def _by_letters(m: Mapped) -> Sequence[Entry]:
    terms, _, result = "".join(m.op.equation.split()).partition("->")
    choices: dict[str, list[Axis]] = {}

    def letters(term: str, rank: int) -> list[str]:
        head, dots, tail = term.partition("...")
        return [*head, *map(str, range(len(head + tail) - rank, 0) if dots else ()), *tail]

    for term, value in zip(terms.split(","), m.step.values):
        for letter, axis in zip(letters(term, len(m.known[value])), m.known[value]):
            choices.setdefault(letter, []).append(axis)
    return [_met(choices[letter], size) for letter, size in zip(letters(result, len(m.shape)), m.shape)]


@_maps(ops.ScaledDotProductAttention)
def _attended(m: Mapped) -> Sequence[Entry]:
    return [*m.x[:-1], m.axes(2)[-1]]


@_maps(ops.Rnn, ops.Lstm, ops.Gru)
def _recurred(m: Mapped) -> Sequence[Entry]:
    return [*m.x[: len(m.shape) - 1], "features"]
