"""The domain of axes: which axis is which in every value, and what goes wrong with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes import maps
from modelviz.graphlib.analysis.training.axes.batch import Batch
from modelviz.graphlib.analysis.training.axes.pieces import (
    Axis,
    are_whole,
    has_batch,
    is_batch,
    is_unknown,
    new_axis,
    size_of,
)
from modelviz.graphlib.analysis.training.axes.reshapes import Doubt, reshaped
from modelviz.graphlib.analysis.training.steps import Step, Steps, Value
from modelviz.graphlib.ir.options.subscript import Span
from modelviz.graphlib.ir.routes import ACROSS
from modelviz.graphlib.ops.layers.convolutions import _Convolution
from modelviz.graphlib.shapes import dtypes

SOFTMAXES = (ops.Softmax, ops.LogSoftmax)
RECURRENCES = (ops.Rnn, ops.Lstm, ops.Gru)
CLASS_LOSSES = (ops.CrossEntropy, ops.NllLoss)
_READ_THE_LAYOUT = (ops.Matmul, ops.Einsum, *SOFTMAXES, *CLASS_LOSSES)
"""Like layers with weights, these give other results on scrambled axes."""
_ALONG_AN_AXIS = ("activation", "norm", "attention", "recurrent", "loss")
"""The families in which a step may make the entries of an axis depend on each other."""
_TELL_OF_THE_BATCH = (_Convolution, ops.Matmul, ops.Add, ops.Index)


class Mixing(NamedTuple):
    """A step that works along the batch."""

    step: Step
    axis: Axis
    positions: Step | None = None
    """For positions that are added along the batch, the step that counted them."""


class Scramble(NamedTuple):
    step: Step
    doubt: Doubt
    before: Sequence[Axis] | None
    """The axes that another reshape could restore, where this one has lost their pieces."""


class Flow:
    is_needed = True

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.batch = Batch(steps)
        self.axes: dict[Value, Sequence[Axis]] = {**self.batch.axes}
        self.mixed: dict[Value, tuple[Mixing, ...]] = {}
        """For a value that has a row for each sample, what has mixed those."""
        self.mixings: list[Mixing] = []
        self.pooled: set[Step] = set()
        """The mixing steps whose results are later summed over the batch, as those of a bag are."""
        self.scrambles: dict[Step, Step] = {}
        """Each reshape that scrambles, and the first step that reads its result."""
        self.cut_rows: dict[Axis, Step] = {}
        """The first axis that each `view(-1, n)` made by cutting into the axes after the batch."""
        self.picks: list[tuple[Step, object]] = []
        """The steps that take one sample, and which they take."""
        self.single_softmaxes: list[Step] = []
        self.losses: list[Step] = []
        self._suspects: dict[Value, Scramble] = {}
        self.disorders: list[tuple[Step, Axis, Axis]] = []
        """Each loss whose predictions and targets have the same pieces on one axis, in different orders."""

    def visit(self, step: Step) -> None:
        if (
            isinstance(step.op, ops.Reshape)
            and step.values
            and step.values[0].shape
            and step.outputs[0].shape
        ):
            self._reshape(step)
        else:
            self._follow(step)
        if step.is_data and step.values:
            self._watch(step)

    def finish(self) -> None:
        for value in self.steps.outputs:
            if value in self._suspects:
                self.scrambles.setdefault(self._suspects[value].step, value.step)

    def _follow(self, step: Step) -> None:
        for output in step.outputs:
            if step.keeps_the_axes and output.shape == step.values[0].shape and output.tensor.dtype != "bool":
                self.axes[output] = self.axes[step.values[0]]
            elif output not in self.axes:
                self.axes[output] = maps.axes_of(output, self.steps.routes_to(output), self.axes)
        if self._suspects:
            for value in step.values:
                if value in self._suspects:
                    self._pass_on(self._suspects[value], value, step)

    # Reshapes

    def _reshape(self, step: Step) -> None:
        x, output = step.values[0], step.outputs[0]
        earlier = self._suspects.get(x)
        if earlier and earlier.before:
            result = reshaped(earlier.before, output.shape or (), ())
        else:
            result = reshaped(self.axes[x], output.shape or (), step.sizes_read_from)
        self.axes[output] = result.axes
        if not x.is_data:
            return
        if result.cuts_rows and step.op.shape[0] in (-1, "auto"):
            self.cut_rows[result.axes[0]] = step
        before = None if result.is_even else (earlier and earlier.before) or self.axes[x]
        if earlier and not (result.is_even and are_whole(result.axes)):
            self._suspects[output] = earlier._replace(before=before)
        elif result.doubt and not earlier:
            self._suspects[output] = Scramble(step, result.doubt, before)

    def _pass_on(self, suspect: Scramble, value: Value, step: Step) -> None:
        """A scramble counts once a step reads the layout. Until then, another reshape may undo it."""
        op, output = step.op, step.outputs[0]
        routes = self.steps.routes_to(output)
        own = routes.inputs[step.inputs.index(value)] if routes else ()
        has_weights = op.family in ("weights", "attention", "recurrent") and not isinstance(op, ops.Embedding)
        works_along_an_axis = op.family in ("norm", "pool") or (ACROSS in own and output.shape)
        is_sliced = isinstance(op, ops.SliceAlongAxis | ops.Slice | ops.Split | ops.Pad) or (
            isinstance(op, ops.Index) and len(output.shape or ()) == len(value.shape or ())
        )
        if (
            has_weights
            or isinstance(op, _READ_THE_LAYOUT)
            or (works_along_an_axis and suspect.doubt == "scrambles")
        ):
            self.scrambles.setdefault(suspect.step, step)
        elif is_sliced and output.shape != value.shape:  # relative attention shifts its rows in this way
            self.axes[output] = [
                axis if is_batch(axis) else new_axis(size_of(axis), "unknown") for axis in self.axes[output]
            ]
        elif routes and ACROSS not in own and op.family != "loss":
            keeps_the_order = (
                all(route.to == at for at, route in enumerate(own)) and output.shape == value.shape
            )
            for each in step.outputs:
                self._suspects[each] = suspect if keeps_the_order else suspect._replace(before=None)

    # The batch

    def _watch(self, step: Step) -> None:
        op, x = step.op, step.values[0]
        if not (self.mixed or op.family in _ALONG_AN_AXIS or isinstance(op, _TELL_OF_THE_BATCH)):
            return
        axes = self.axes[x]
        mixed = (
            tuple({each: None for value in step.values for each in self.mixed.get(value, ())})
            if self.mixed
            else ()
        )
        if axes and isinstance(op, (_Convolution, ops.Attention, *RECURRENCES)) and is_batch(axes[0]):
            self.batch.is_confirmed = True
        if (
            isinstance(op, ops.Matmul | ops.ScaledDotProductAttention)
            and len(axes) > 2
            and has_batch(axes[0])
        ):
            summed = axes[-1 if isinstance(op, ops.Matmul) else -2]  # attention over the second axis
            self.batch.is_confirmed |= any(piece.root is self.batch.rival for piece in summed)
        along = self._works_along(step) if axes else []
        if along and sum(piece.root.is_batch for axis in axes for piece in axis) == 1:
            fresh = [Mixing(step, axis) for axis in along if has_batch(axis)]
        else:
            fresh = self._positions(step) if isinstance(op, ops.Add) else []
        fresh = [] if x in self._suspects else fresh  # the reshape is to blame
        self.mixings += fresh
        is_over_classes = isinstance(op, (*SOFTMAXES, ops.CrossEntropy))
        if (
            is_over_classes
            and len(along) == 1
            and [(p.size, p.root.role) for p in along[0]] == [(1, "features")]
        ):
            self.single_softmaxes.append(step)
        if isinstance(op, ops.Index):
            self._note_picks(step, axes)
        if op.family == "loss":
            self.losses.append(step)
            self._compare_orders(step)
        elif mixed or fresh:
            for output in step.outputs:
                if any(map(has_batch, self.axes[output])):
                    self.mixed[output] = (*mixed, *fresh)[:_MOST_MIXINGS]
                elif self.steps.model.dialect.is_a_script and not (step.node.group or output.shape):
                    self.losses.append(step)  # it is written by hand, and so has its own reasons to mix
                    self.pooled.update(each.step for each in mixed if not each.step.node.group)
                elif op.family in ("reduction", "arithmetic", "pool"):
                    self.pooled.update(each.step for each in mixed)

    def _works_along(self, step: Step) -> list[Axis]:
        """The axes of its first input whose entries a step makes depend on each other."""
        op, x = step.op, step.values[0]
        option: object
        if op.family not in _ALONG_AN_AXIS:
            return []
        if isinstance(op, (*SOFTMAXES, ops.Normalize, ops.PositionalEncoding)):
            option = op.axis
        elif isinstance(op, ops.LayerNorm | ops.RmsNorm):
            option = op.normalized_axes()
        elif isinstance(op, ops.CrossEntropy):
            option = op.axis if op.axis is not None else 1 if self.steps.channels == "first" else -1
        elif isinstance(op, RECURRENCES):
            option = 1
        elif isinstance(op, ops.Attention | ops.ScaledDotProductAttention):
            keys = self.axes[step.input(1) or x]
            return list(keys[-2:-1]) if has_batch(self.axes[x][-2]) else []
        else:
            return []
        return [self.axes[x][at] for at in x.positions(option)]

    def _positions(self, step: Step) -> list[Mixing]:
        """A table of positions that is added so that each sample gets another row of it."""
        output = step.outputs[0]
        if output.tensor.dtype not in dtypes.INEXACT:
            return []
        return [
            Mixing(step, met, axis[0].root.made_by)
            for value in step.values
            if not value.is_data
            for axis, met in zip(self.axes[value][::-1], self.axes[output][::-1])
            if len(axis) == 1 and axis[0].root.role == "positions" and is_batch(met)
            and sum(map(has_batch, self.axes[output])) == 1
        ]  # fmt: skip

    def _compare_orders(self, loss: Step) -> None:
        if len(loss.values) < 2 or not self._suspects.keys().isdisjoint(loss.values):
            return
        predicted, target = self.axes[loss.values[0]], self.axes[loss.values[1]]
        if len(predicted) == len(target) + 1:
            classes = self._works_along(loss) or predicted[1:2] or predicted
            predicted = [axis for axis in predicted if axis is not classes[0]]
        for one, other in zip(predicted, target) if len(predicted) == len(target) else ():
            orders = [
                [(piece.size, piece.root.is_batch) for piece in axis if piece.size > 1]
                for axis in (one, other)
            ]
            is_known = are_whole([one, other]) and not (is_unknown(one) or is_unknown(other))
            if is_known and orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]):
                self.disorders.append((loss, one, other))

    def _note_picks(self, step: Step, axes: Sequence[Axis]) -> None:
        entries = [entry for entry in step.op.entries_for(len(axes)) if entry is not None]
        for entry, axis in zip(entries, axes):
            if not isinstance(entry, Span) and is_batch(axis) and size_of(axis) > 1:
                self.picks.append((step, entry))


_MOST_MIXINGS = 8
"""That one value remembers, so that the work stays linear. The others are found once those are put right."""
