"""Recurrent layers. Each takes [batch, time, ...], and may be given its first state and a mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, Literal, NamedTuple

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.model import Ref
from modelviz.graphlib.ir.op import Op, signature_of
from modelviz.graphlib.ir.options.option_types import ActivationName, Anything, Axis, Count, Padding, PerAxis
from modelviz.graphlib.ir.routes import ACROSS, Route, Routes, Use, running
from modelviz.graphlib.rules import shapes, windows
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.weights import check_declared, weigh
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor


class LstmOutputs(NamedTuple):
    sequence: Tensor
    cell: Tensor
    hidden: Tensor


class GruOutputs(NamedTuple):
    sequence: Tensor
    hidden: Tensor


class _Recurrent(Op):
    family = "recurrent"
    dtype_rule = "recurrent"
    states_kept: ClassVar[int] = 7
    """How many arrays like its result it keeps for the backward pass: its gates and states at each step."""

    units: Annotated[Count, "The width of the state."]
    _: KW_ONLY
    use_bias: Annotated[bool, "Whether it has biases."] = True
    activation: Annotated[ActivationName, "The activation of the state."] = "tanh"
    unroll: Annotated[Literal["dynamic", "static"], "How the loop is compiled."] = "dynamic"
    in_features: Annotated[Count | None, "The width that must arrive; by default any."] = None

    def describe(self) -> str:
        return str(self.units)

    def _states(
        self, c: Check, state: Dims, steps: Dims, mask: Tensor | None, **given: Tensor | None
    ) -> None:
        """Check the first states against the shape `state`, and the mask against [batch, time]."""
        given_ports = [argument.output for argument in c.node.inputs[1:3] if isinstance(argument, Ref)]
        if given_ports == ["hidden", "cell"]:
            help = "the order is x, cell, hidden; swap the two, or give the inputs by name"
            c.warn("swapped-state", "cell gets a hidden state, and hidden gets a cell", help, option="inputs")
        for name, x in {**given, "mask": mask}.items():
            if x is not None:
                shapes.require_shape(c, c.word(name), x, steps if name == "mask" else state)

    def _run(
        self, c: Check, gates: int, x: Tensor, mask: Tensor | None, **given: Tensor | None
    ) -> list[Tensor]:
        """The sequence, then each state."""
        batch, time, width = x.dims if c.rank(x, 3, 3, "[batch, time, features]") else (LOST, LOST, LOST)
        width = check_declared(c, x, width, self.in_features, "in_features")
        units = c.dim(self.units, "units")
        c.param("input_kernel", width.size, gates * units.size)
        c.param("hidden_kernel", units.size, gates * units.size)
        if self.use_bias:
            c.param("bias", c.policy.recurrent_biases[self.kind] * units.size)
        c.multiply_adds = batch.size * time.size * (width.size + units.size) * gates * units.size
        self._states(c, (batch, units), (batch, time), mask, **given)
        flows = [x, *filter(None, given.values())]
        dtype = result_dtype(c, *flows, weights=True)
        return [
            c.output(dims, dtype, flows) for dims in [(batch, time, units), *[(batch, units)] * len(given)]
        ]

    def routes(self, use: Use) -> Routes:
        time = running(1, use.input(0, 3)[1]) if use.output == 0 else ACROSS
        mask_slot = signature_of(type(self)).names.index("mask")
        routes = [
            [Route(0), time if slot in (0, mask_slot) else ACROSS, *[ACROSS] * (len(shape) - 2)]
            if shape
            else []
            for slot, shape in enumerate(use.inputs)
        ]
        return Routes(routes, {2 if use.rank > 2 else 1: "features"})

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        return [output] * self.states_kept


class Rnn(_Recurrent):
    """A plain recurrent layer, with no gates.

    >>> preview(Rnn(32), "f32[batch, time, 8]")
    sequence: f32[batch, time, 32]
    hidden: f32[batch, 32]
    """

    states_kept = 1

    def infer(
        self, c: Check, x: Tensor, hidden: Tensor | None = None, mask: Tensor | None = None
    ) -> GruOutputs:
        return GruOutputs(*self._run(c, 1, x, mask, hidden=hidden))


class _Gated(_Recurrent):
    _: KW_ONLY
    gate: Annotated[ActivationName, "The activation of the gates."] = "sigmoid"


class Lstm(_Gated):
    """A long short-term memory.

    >>> preview(Lstm(32), "f32[batch, time, 8]")
    sequence: f32[batch, time, 32]
    cell: f32[batch, 32]
    hidden: f32[batch, 32]
    """

    def infer(
        self,
        c: Check,
        x: Tensor,
        cell: Tensor | None = None,
        hidden: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> LstmOutputs:
        return LstmOutputs(*self._run(c, 4, x, mask, cell=cell, hidden=hidden))

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """The workspace of oneDNN, as measured. Part of it is as wide as the wider of the input and the state."""
        x = inputs[0] or output
        wider = sizes.maximum(*(each.split_last(1)[1][0].size for each in (x, output)))
        return [*[output] * 11, *[output._replace(dims=(*output.split_last(1)[0], Dim(wider)))] * 6]


class Gru(_Gated):
    """A gated recurrent unit.

    >>> preview(Gru(32), "f32[batch, time, 8]")
    sequence: f32[batch, time, 32]
    hidden: f32[batch, 32]
    """

    def infer(
        self, c: Check, x: Tensor, hidden: Tensor | None = None, mask: Tensor | None = None
    ) -> GruOutputs:
        return GruOutputs(*self._run(c, 3, x, mask, hidden=hidden))


class ConvLstm(_Gated):
    """An LSTM whose gates are convolutions. It always takes [batch, time, channels, spatial...].

    >>> preview(ConvLstm(4, 3), "f32[batch, time, 1, 16, 16]")
    sequence: f32[batch, time, 4, 16, 16]
    cell: f32[batch, 1, 4, 16, 16]
    hidden: f32[batch, 1, 4, 16, 16]
    """

    kernel_size: Annotated[PerAxis, "The window's size."] = 1
    _: KW_ONLY
    strides: Annotated[PerAxis, "The step between windows on the input."] = 1
    padding: Annotated[Padding, "The input's padding."] = "same"

    def infer(
        self,
        c: Check,
        x: Tensor,
        cell: Tensor | None = None,
        hidden: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> LstmOutputs:
        dtype, units = result_dtype(c, x, weights=True), c.dim(self.units, "units")
        if not c.rank(x, 4, layout="[batch, time, channels, spatial...]"):
            c.param("input_kernel", UNKNOWN)
            return LstmOutputs(*(c.output(None, dtype) for _ in range(3)))
        batch, time, width, *image = x.dims
        width = check_declared(c, x, width, self.in_features, "in_features")
        along = windows.read(c, len(image), self.kernel_size, self.strides, self.padding, 1, "")
        spatial = [
            windows.slide(c, dim, window, axis + 3) for axis, (dim, window) in enumerate(zip(image, along))
        ]
        taps = tuple(window.size for window in along)
        weigh(c, (4 * units.size, width.size, *taps), 4 * units.size if self.use_bias else None, "input_")
        c.param("hidden_kernel", 4 * units.size, units.size, *taps)
        places = (dim.size for dim in (batch, time, units, *spatial))
        c.multiply_adds = sizes.product((4, width.size + units.size, *taps, *places))
        state = (batch, Dim(1), units, *spatial)
        self._states(c, state, (batch, time), mask, cell=cell, hidden=hidden)
        return LstmOutputs(
            *(c.output(dims, dtype) for dims in ((batch, time, units, *spatial), state, state))
        )


class Bidirectional(Op):
    """Run a layer or a block along a sequence and along its reverse, and merge the two.

    It expands to a block that is drawn as one node, and has the outputs of the layer that it wraps.
    In a model file: `{op: bidirectional, layer: {op: lstm, units: 32}}`.

    >>> preview(Bidirectional(Gru(32)), "f32[batch, time, 8]")
    f32[batch, time, 64]
    """

    family = "recurrent"

    layer: Annotated[Anything, "The layer or block to run both ways."]
    axis: Annotated[Axis, "The axis of time."] = 1
    merge: Annotated[Literal["concatenate", "add", "multiply"], "How to merge the two."] = "concatenate"
    shared: Annotated[
        bool | None, "Whether both ways have the same parameters; by default only under nx."
    ] = None

    def output_count(self) -> int:
        return self.layer.output_count() if isinstance(self.layer, Op) else 1

    def infer(self, c: Check, x: Tensor) -> Tensor:
        """Only reached when its options are at fault; otherwise it has been expanded."""
        c.unchecked = "its options can't be read"
        return c.output(None, None)
