"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, ClassVar, TypeAlias

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, by, notes, ranked, reads
from modelviz.graphlib.frontends.keras.rules.layers.images import Sliding
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Flag, PerAxis
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import ANY, Dim, Dims, Tensor, spell


class _Stepping(Layer):
    """What turns one time step's input into an output and new states."""

    family = "recurrent"

    def step(self, c: Check, x: Tensor) -> tuple[Dims, list[Dims]]:
        """Declare the weights, and give the shapes of the output and of each state."""
        raise NotImplementedError

    def rule(self, c: Check, x: Tensor, states: Sequence[Tensor] = ()) -> list[Tensor]:
        fits = ranked(c, x, 2, 2, "[batch, features]")
        output, wanted = self.step(c, x if fits else x._replace(dims=(LOST, LOST)))
        _check_states(c, states, wanted)
        return [c.output(dims, self.computed(c, x)) for dims in (output, *wanted)]


def _check_states(c: Check, given: Sequence[Tensor], wanted: Sequence[Dims]) -> None:
    if given and len(given) != len(wanted):
        c.error("input-count", f"initial_state must have {counted(len(wanted), 'tensor')}, got {len(given)}")
        return
    for x, dims in zip(given, wanted):
        if c.rank(x, len(dims), len(dims), spell(dims), "initial_state"):
            message = f"initial_state must be {spell(dims)}, got {x}"
            for got, dim in zip(x.dims, dims):
                c.fits(got, dim, message, "give this layer as many units as the one whose state it takes")


@reads(LAYERS, "SimpleRNNCell", gates=1)
@reads(LAYERS, "GRUCell", gates=3)
@reads(LAYERS, "LSTMCell", gates=4)
class Cell(_Stepping):
    gates: ClassVar[int]

    units: Count
    use_bias: Flag = True
    reset_after: Flag = False

    def describe(self) -> str:
        return str(self.units)

    def step(self, c: Check, x: Tensor) -> tuple[Dims, list[Dims]]:
        (batch, width), inner = x.dims, self.gates * self.units
        c.param("kernel", width.size, inner)
        c.param("recurrent_kernel", self.units, inner)
        if self.use_bias:
            c.param("bias", *[2] * self.reset_after, inner)
        c.multiply_adds = batch.size * (width.size + self.units) * inner
        state = (batch, c.dim(self.units, "units"))
        return state, [state] * (2 if self.gates == 4 else 1)


def _is_cell(value: object) -> bool:
    return isinstance(value, _Stepping) and not isinstance(value, _Recurrent)


OneCell: TypeAlias = Annotated[_Stepping, option_types.kind("a cell", _is_cell)]
Cells: TypeAlias = Annotated[
    Sequence[_Stepping],
    option_types.kind("cells", lambda value: type(value) is list and all(map(_is_cell, value))),
]


@reads(LAYERS, "StackedRNNCells")
class StackedCells(_Stepping):
    cells: Cells

    def describe(self) -> str:
        return notes(*(cell.describe() for cell in self.cells))

    def step(self, c: Check, x: Tensor) -> tuple[Dims, list[Dims]]:
        dims, states = x.dims, []
        for index, cell in enumerate(self.cells):
            with cell.wrapped(c, f"{index}_"):
                dims, own = cell.step(c, x._replace(dims=dims))
            states += own
        return dims, states


class _Recurrent(_Stepping):
    return_sequences: Flag = False
    return_state: Flag = False

    def rule(self, c: Check, x: Tensor, initial_state: Sequence[Tensor] = ()) -> list[Tensor]:
        rank = 3 + (self.spatial or 0)
        layout = "[batch, time, ..., channels]" if self.spatial else "[batch, time, features]"
        fits = ranked(c, x, rank, rank, layout, _why_no_time(c, x) if x.rank == rank - 1 else None)
        batch, time, *rest = x.dims if fits else (LOST if c.size_guessed else ANY,) * rank
        output, states = self.step(c, x._replace(dims=(batch, *rest)))
        c.multiply_adds *= time.size
        _check_states(c, initial_state, states)
        if self.return_sequences:
            output = (batch, time, *output[1:])
        return [c.output(dims, self.computed(c, x)) for dims in (output, *states * self.return_state)]


def _why_no_time(c: Check, x: Tensor) -> str:
    origin = x.rank_origin
    if origin and origin != c.node.id and c.run.ledger.node(origin).op.family == "recurrent":
        return f"set return_sequences=True on {origin}"
    return "add the missing axis: in the Input's shape, or with Embedding, Reshape or RepeatVector"


@reads(LAYERS, "SimpleRNN", gates=1)
@reads(LAYERS, "GRU", gates=3)
@reads(LAYERS, "LSTM", gates=4)
class Recurrent(_Recurrent, Cell):
    pass


@reads(LAYERS, "RNN")
class Rnn(_Recurrent):
    cell: OneCell

    def describe(self) -> str:
        return notes(self.cell.kind, self.cell.describe())

    def step(self, c: Check, x: Tensor) -> tuple[Dims, list[Dims]]:
        with self.cell.wrapped(c, ""):
            return self.cell.step(c, x)


@reads(LAYERS, "ConvLSTM?D")
class ConvLstm(_Recurrent, Sliding):
    filters: Count
    kernel_size: PerAxis
    use_bias: Flag = True

    def describe(self) -> str:
        return f"{self.filters}, kernel {by(self.kernel_size)}"

    def step(self, c: Check, x: Tensor) -> tuple[Dims, list[Dims]]:
        image = self.image(c, x)
        along = self.windows(c, image, self.kernel_size, "kernel_size")
        taps, inner = [window.size for window in along], 4 * self.filters
        c.param("kernel", *taps, image.channels.size, inner)
        c.param("recurrent_kernel", *taps, self.filters, inner)
        if self.use_bias:
            c.param("bias", inner)
        state = image.dims(c.dim(self.filters, "filters"), self.slide(c, image, along))
        c.multiply_adds = sizes.product(
            (4, image.channels.size + self.filters, *taps, *(d.size for d in state))
        )
        return state, [state, state]


OneWay: TypeAlias = Annotated[
    _Recurrent, option_types.kind("a recurrent layer", lambda value: isinstance(value, _Recurrent))
]
MergeMode: TypeAlias = Annotated[str, option_types.word("concat", "sum", "mul", "ave")]


@reads(LAYERS, "Bidirectional")
class Bidirectional(Layer):
    family = "recurrent"

    layer: OneWay
    backward_layer: OneWay | None = None
    merge_mode: MergeMode | None = None

    def describe(self) -> str:
        return notes(
            f"{self.layer.kind} {self.layer.describe()}", self.merge_mode != "concat" and self.merge_mode
        )

    def rule(self, c: Check, x: Tensor, initial_state: Sequence[Tensor] = ()) -> list[Tensor]:
        half = (len(initial_state) + 1) // 2
        with self.layer.wrapped(c, "forward_"):
            ahead, *states = self.layer.rule(c, x, initial_state[:half])
        other = self.backward_layer or self.layer
        with other.wrapped(c, "backward_"):
            back, *more = other.rule(c, x, initial_state[half:])
        if self.merge_mode is None:
            return [ahead, back, *states, *more]
        dims: Sequence[Dim] | None
        if self.merge_mode == "concat":
            dims = shapes.concatenate(c, [ahead, back], -1)
        else:
            dims = shapes.agree(c, [ahead, back])
        return [c.output(dims, ahead.dtype), *states, *more]
