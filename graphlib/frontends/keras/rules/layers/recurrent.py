"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from modelviz.graphlib import ops
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, LayerCheck, by, notes, reads
from modelviz.graphlib.frontends.keras.rules.layers.core import activated
from modelviz.graphlib.frontends.keras.rules.layers.images import sliding
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Flag, PerAxis, kind, word
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes.tensor import Tensor

_WORDS = {"hidden": "initial_state", "cell": "initial_state"}
_LIKE_THE_STATE = "give this layer as many units as the one whose state it takes"


def _is_cell(value: object) -> bool:
    return isinstance(value, Layer) and value.reading.rule in (one_cell, stacked_cells)


def _is_recurrent(value: object) -> bool:
    return isinstance(value, Layer) and value.reading.rule in (recurrent, any_cell, conv_lstm)


Cell: TypeAlias = Annotated[Layer, kind("a cell", _is_cell)]
Cells: TypeAlias = Annotated[
    Sequence[Layer], kind("cells", lambda value: type(value) is list and value and all(map(_is_cell, value)))
]
OneWay: TypeAlias = Annotated[Layer, kind("a recurrent layer", _is_recurrent)]
MergeMode: TypeAlias = Annotated[str, word("concat", "sum", "mul", "ave")]


def _unrolled(c: LayerCheck, x: Tensor, first: Sequence[Tensor], mask: Tensor | None) -> list[Tensor]:
    """Run the cell `c.layer` over time. Gives its last output, its output at every step, and its last states."""
    settings = c.layer.settings
    states: list[Tensor] = []
    if inner := settings.get("cells") or ([settings["cell"]] if "cell" in settings else []):
        for index, cell in enumerate(inner):
            with c.part(f"{index}_", cell):
                last, x, *own = _unrolled(c, x, first[len(states) :], mask)
            states += own
        return [last, x, *states]
    c.advice["size-mismatch"] = _LIKE_THE_STATE
    c.exact &= c.common.activation == "tanh"
    hidden, memory, *_ = (*map(c.floated, first), None, None)
    given = (memory, hidden) if c.ours is ops.Lstm else (hidden,)
    op = c.ours(settings["units"], use_bias=c.common.use_bias)
    sequence, *states = map(c.floated, c.apply_all(op, c.floated(x), *given, mask))
    if c.ours is ops.Gru and c.common.use_bias and not settings["reset_after"]:
        c.params.pop()  # then it has one bias, not two
        c.param("bias", 3 * settings["units"])
    activated(c, states[-1])  # for the weights that it may have
    c.lowers &= c.ours is not ops.Gru or settings["reset_after"]
    return [states[-1], sequence, *reversed(states)]


def _require_states(c: LayerCheck, given: Sequence[Tensor], count: int) -> None:
    if given and len(given) != count:
        c.error("input-count", f"initial_state must have {counted(count, 'tensor')}, got {len(given)}")


@reads(LAYERS, "SimpleRNNCell=rnn GRUCell=gru LSTMCell=lstm", shows="{units}", words=_WORDS)
def one_cell(
    c: LayerCheck, x: Tensor, states: Sequence[Tensor] = (), *, units: Count, reset_after: Flag = False
) -> list[Tensor]:
    return _one_step(c, x, states)


@reads(
    LAYERS, "StackedRNNCells", family="recurrent", shows=lambda it: notes(*(c.describe() for c in it.cells))
)
def stacked_cells(c: LayerCheck, x: Tensor, states: Sequence[Tensor] = (), *, cells: Cells) -> list[Tensor]:
    return _one_step(c, x, states)


def _one_step(c: LayerCheck, x: Tensor, first: Sequence[Tensor]) -> list[Tensor]:
    last, _, *states = _unrolled(c, c.apply(ops.NewAxis(1), c.ranked(x, 2, "[batch, features]")), first, None)
    _require_states(c, first, len(states))
    return [last, *states]


@reads(LAYERS, "SimpleRNN=rnn GRU= LSTM=", shows="{units}", words=_WORDS)
def recurrent(
    c: LayerCheck,
    x: Tensor,
    initial_state: Sequence[Tensor] = (),
    mask: Tensor | None = None,
    *,
    units: Count,
    reset_after: Flag = False,
) -> list[Tensor]:
    return _over_time(c, x, initial_state, mask)


@reads(LAYERS, "RNN", family="recurrent", shows=lambda layer: notes(layer.cell.kind, layer.cell.describe()))
def any_cell(
    c: LayerCheck, x: Tensor, initial_state: Sequence[Tensor] = (), mask: Tensor | None = None, *, cell: Cell
) -> list[Tensor]:
    return _over_time(c, x, initial_state, mask)


def _over_time(c: LayerCheck, x: Tensor, first: Sequence[Tensor], mask: Tensor | None) -> list[Tensor]:
    x = _with_time(c, x, 3, "[batch, time, features]")
    if mask and mask.rank != 2:  # Keras stretches it
        c.lowers, mask = False, None
    if c.common.go_backwards:
        x, mask = c.apply(ops.Reverse([1]), x), mask and c.apply(ops.Reverse([1]), mask)
    return _chosen(c, first, *_unrolled(c, x, first, mask))


def _chosen(
    c: LayerCheck, first: Sequence[Tensor], last: Tensor, steps: Tensor, *states: Tensor
) -> list[Tensor]:
    _require_states(c, first, len(states))
    return [steps if c.common.return_sequences else last, *(states if c.common.return_state else ())]


def _with_time(c: LayerCheck, x: Tensor, rank: int, layout: str) -> Tensor:
    origin = x.rank_origin
    help = "add the missing axis: in the Input's shape, or with Embedding, Reshape or RepeatVector"
    if x.rank != rank - 1 or c.node.has_error:
        return c.ranked(x, rank, layout)
    if origin and origin != c.node.id and c.run.ledger.node(origin).op.family == "recurrent":
        help = f"set return_sequences=True on {origin}"
    return c.ranked(x, rank, layout, help)


@reads(
    LAYERS, "ConvLSTM?D", family="recurrent", shows=lambda it: f"{it.filters}, kernel {by(it.kernel_size)}"
)
def conv_lstm(
    c: LayerCheck, x: Tensor, initial_state: Sequence[Tensor] = (), *, filters: Count, kernel_size: PerAxis
) -> list[Tensor]:
    """Each of the four gates has a convolution of the input, and one of the state."""
    batch, time, *rest = _with_time(c, x, 3 + (c.layer.spatial or 1), "[batch, time, ..., channels]").dims
    for gate in "ifco":
        with c.part(f"{gate}_"):
            state = c.compute(ops.Conv(filters, kernel_size, **sliding(c)), x._replace(dims=(batch, *rest)))
        with c.part(f"recurrent_{gate}_"):
            c.compute(
                ops.Conv(filters, kernel_size, padding="same", use_bias=False, channels=c.channels), state
            )
    c.multiply_adds *= time.size
    c.advice["size-mismatch"] = _LIKE_THE_STATE
    shapes.agree(c, [state, *initial_state])
    state = c.computed(activated(c, state).dims)
    return _chosen(c, initial_state, state, c.computed((batch, time, *state.dims[1:])), state, state)


def _both_ways_words(both: Any) -> str:
    return notes(
        f"{both.layer.kind} {both.layer.describe()}", both.merge_mode != "concat" and both.merge_mode
    )


@reads(LAYERS, "Bidirectional=", shows=_both_ways_words)
def bidirectional(
    c: LayerCheck,
    x: Tensor,
    initial_state: Sequence[Tensor] = (),
    mask: Tensor | None = None,
    *,
    layer: OneWay,
    backward_layer: OneWay | None = None,
    merge_mode: MergeMode | None = None,
) -> list[Tensor]:
    turned = layer.common._replace(go_backwards=not layer.common.go_backwards)
    other, half = backward_layer or layer.with_options({"common": turned}), (len(initial_state) + 1) // 2
    masks = [] if conv_lstm in (layer.reading.rule, other.reading.rule) else [mask]
    ahead, *states = c.call(layer, "forward_", x, initial_state[:half], *masks)
    back, *more = c.call(other, "backward_", x, initial_state[half:], *masks)
    if other.common.return_sequences:
        back = c.apply(ops.Reverse([1]), back)
    if merge_mode is None:
        return [ahead, back, *states, *more]
    op = {"concat": ops.Concatenate(), "mul": ops.Multiply()}.get(merge_mode, ops.Add())
    merged = c.apply(op, ahead, back)
    return [c.apply(ops.Divide(), merged, 2) if merge_mode == "ave" else merged, *states, *more]
