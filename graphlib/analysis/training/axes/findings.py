"""Judges what the flow of the axes has met, and says it in words."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from modelviz.graphlib import ops
from modelviz.graphlib.analysis.training.axes.flow import RECURRENCES, SOFTMAXES, Flow, Mixing
from modelviz.graphlib.analysis.training.axes.pieces import Axis, has_batch, size_of
from modelviz.graphlib.analysis.training.axes.reshapes import grouping
from modelviz.graphlib.analysis.training.steps import Step, Steps, Value
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found, path_between
from modelviz.graphlib.shapes.tensor import Tensor, spell


def faults_of_axes(walk: Walk) -> Iterator[Found]:
    steps, flow = walk.steps, walk.flow
    yield from (_single_softmax(step, steps) for step in flow.single_softmaxes)
    yield from (_mixes(mixing, end, flow) for mixing, end in _harmful_mixings(flow).items())
    changed = {
        flow.cut_rows[axis]: value
        for value in steps.outputs
        for axis in flow.axes[value][:1]
        if axis in flow.cut_rows and (flow.batch.is_confirmed or not _keeps_the_rival(value, flow))
    }
    yield from (_cut_rows(step, output) for step, output in changed.items())
    yield from (
        _scrambles(step, reader, steps) for step, reader in flow.scrambles.items() if step not in changed
    )
    yield from _picked_sample(flow)
    yield from (_disorder(*each) for each in flow.disorders)
    yield from (_crosses(step, end) for step, end in walk.crossings.reaching_the_samples().items())
    yield from _unknown_batch(flow)
    yield from _demanded_causality(walk)


def _disorder(loss: Step, predicted: Axis, target: Axis) -> Found:
    orders = (
        " by ".join("batch" if piece.root.is_batch else str(piece.size) for piece in axis)
        for axis in (predicted, target)
    )
    message = "the predictions are flattened as {} and the targets as {}, so most are held to the wrong target".format(
        *orders
    )
    made = loss.values[1].step.node
    help = "put the axes of both in one order before flattening them"
    return Found(
        "scrambled-axes",
        loss.node,
        message,
        help,
        None,
        made,
        "the targets are flattened here",
        (made.id, loss.node.id),
    )


def _crosses(step: Step, end: Value) -> Found:
    node = step.node
    message = (
        f"{node.op.kind} reads across the batch of {_given(step).tensor}, "
        "so a sample's result depends on the other samples"
    )
    return Found(
        "mixes-samples",
        node,
        message,
        "work along an axis within the sample",
        "axis",
        path=(node.id, end.step.node.id),
    )


def _unknown_batch(flow: Flow) -> Iterator[Found]:
    """Only where it matters: some layer works along the axis that may be the batch."""
    value = flow.batch.unnamed
    if value is None or any(each.code == "mixes-samples" for each in flow.steps.model.testimony.diagnostics):
        return
    first = flow.axes[value][0]
    for step in flow.steps.all:
        routes = (
            flow.steps.routes_to(step.outputs[0])
            if step.input(0) and step.op.family in ("activation", "norm")
            else None
        )
        if routes and any(
            axis == first and route.how == "across"
            for axis, route in zip(flow.axes[step.values[0]], routes.inputs[0])
        ):
            name = value.tensor.dims[0]
            message = (
                f"{step.node.op.kind} works along {name}; no axis is known as "
                "the batch, so nobody looked for mixed samples"
            )
            yield Found(
                "check-skipped",
                step.node,
                message,
                f"if {name} counts the samples, call it batch",
                severity="note",
            )
            return


def _demanded_causality(walk: Walk) -> Iterator[Found]:
    name = walk.steps.model.causal
    for end in walk.steps.outputs:
        reach = walk.future.reach.get(end)
        if reach and reach.leak:
            node = reach.leak.node
            message = (
                f"{node.op.kind} lets a later position of {name} reach an "
                "earlier one, though the model must be causal"
            )
            help = "mask the later positions, pad only the start, or work within each position"
            yield Found("leaks-future", node, message, help, path=(node.id, end.step.node.id))
        elif reach and reach.lost_at:
            message = (
                f"{name} can't be followed through {reach.lost_at.node.op.kind}, "
                "so causality is not checked from here on"
            )
            yield Found(
                "check-skipped", reach.lost_at.node, message, "check the rest on its own", severity="note"
            )


def _keeps_the_rival(value: Value, flow: Flow) -> bool:
    return any(
        piece.root is flow.batch.rival and piece.size == piece.root.size
        for axis in flow.axes[value]
        for piece in axis
    )


def _harmful_mixings(flow: Flow) -> dict[Mixing, Step]:
    """Each with the step where it does its harm: a loss, or an output with a row for each sample."""
    batch, harmful = flow.batch, dict[Mixing, Step]()
    ends = [(value, value.step) for value in flow.steps.outputs]
    for value, end in (*ends, *((step.values[0], step) for step in flow.losses)):
        for mixing in flow.mixed.get(value, ()):
            mixes_the_rival = any(piece.root is batch.rival for piece in mixing.axis)
            may_be_time = _keeps_the_rival(value, flow) and not mixes_the_rival
            is_unsure = may_be_time or mixing.positions or size_of(mixing.axis) == 1
            is_a_bag = mixing.step in flow.pooled
            is_one_sequence = (
                mixing.step.op.family in ("attention", "recurrent")
                and prod((mixing.step.values[0].shape or ())[:-2]) == 1
            )
            if batch.is_named or not (is_a_bag or is_one_sequence or (is_unsure and not batch.is_confirmed)):
                harmful.setdefault(mixing, end)
    for mixing in (
        flow.mixings if batch.is_named else ()
    ):  # its last state has a row for each step, not sample
        step = mixing.step
        if isinstance(step.op, RECURRENCES) and size_of(flow.axes[step.values[0]][0]) > 1:
            harmful.setdefault(mixing, step)
    return harmful


def _given(step: Step) -> Value:
    """The first input of the step's node, which is what the author passed."""
    value = step.values[0]
    while value.step.node is step.node and value.step.values:
        value = value.step.values[0]
    return value


def _mixes(mixing: Mixing, end: Step, flow: Flow) -> Found:
    step, dialect = mixing.step, flow.steps.model.dialect
    op, node, x = step.op, step.node, _given(step)
    path = node.id, end.node.id
    if mixing.positions or isinstance(op, ops.PositionalEncoding):
        message = (
            f"the positions run along the batch of {step.outputs[0].tensor}, so all the tokens of a sample get the "
            "same one, and the model can't learn their order"
        )
        help = "count the positions along the sequence's axis, and give them an axis of 1 for the batch"
        origin = mixing.positions.node if mixing.positions else None
        return Found(
            "mixes-samples", node, message, help, "axis", origin, "the positions are counted here", path
        )
    message = (
        f"{node.op.kind} runs along the batch of {x.tensor}, so a sample's result depends on the other samples "
        "in its batch"
    )
    if isinstance(op, (*SOFTMAXES, ops.Normalize)):
        axes = flow.axes[x]
        features = [
            at for at, axis in enumerate(axes[:-1]) if at and axis and axis[-1].root.role == "features"
        ]
        is_last = not features or (axes[-1] and axes[-1][-1].root.role == "features")
        within = 0 if has_batch(axes[-1]) else -1 if is_last else features[0]
        help = f"name an axis within the sample, as in {dialect.spell_axis(within)}"
    elif isinstance(op, ops.LayerNorm | ops.RmsNorm):
        help = "normalise only over the axes that come after the batch"
    elif (
        dialect.batch_first
        and not isinstance(op, ops.ScaledDotProductAttention)
        and has_batch(flow.axes[x][0])
    ):
        help = f"it takes [sequence, batch, features] unless it is made with {dialect.batch_first}"
    elif isinstance(op, ops.ScaledDotProductAttention):
        help = "it attends along the last axis but one: transpose its inputs so that the sequence is there"
    else:
        help = "it takes [batch, sequence, features]: swap the first two axes of its input"
    return Found("mixes-samples", node, message, help, "axis", path=path, is_testable=op.family != "loss")


def _single_softmax(step: Step, steps: Steps) -> Found:
    x, node = step.values[0], step.node
    if isinstance(step.op, ops.CrossEntropy):
        message = f"{x.tensor} has one class, so this loss is always 0 and no gradient flows back through it"
        help = (
            "for a yes-or-no answer use binary cross-entropy on the logit, or give the last layer two outputs"
        )
    else:
        always = 1 if isinstance(step.op, ops.Softmax) else 0
        message = f"a softmax over one element of {x.tensor} always gives {always}, so it passes no gradient"
        help = f"for one probability use {steps.model.dialect.syntax.op('sigmoid')}"
        if others := [at for at, size in enumerate(x.shape or ()) if size != 1 and at]:
            axis = steps.model.dialect.spell_axis(others[-1])
            help += f"; to choose among the entries of another axis, set {axis}"
    return Found("no-gradient", node, message, help, "activation", path=(x.step.node.id, node.id))


def _cut_rows(step: Step, output: Value) -> Found:
    x, result = step.values[0].tensor, step.outputs[0].tensor
    message = (
        f"{x} becomes {result}: the -1 takes in part of the other axes, so the output's rows are no longer the "
        "samples, and won't match their targets"
    )
    width = Tensor(dims=x.dims[1:]).elements
    help = f"keep the batch and flatten the rest, which gives {width} features; then size the next layer for those"
    return Found("batch-changed", step.node, message, help, "shape", path=(step.node.id, output.step.node.id))


def _picked_sample(flow: Flow) -> Iterator[Found]:
    """`x[0]` for `x[:, 0]`. Code that goes through the samples one by one picks several."""
    steps = flow.steps
    if not flow.batch.is_confirmed or len({str(which) for _, which in flow.picks}) != 1:
        return
    outputs = [value for value in steps.outputs if value.shape]
    is_followed = all(
        piece.root.role != "unknown" for value in outputs for axis in flow.axes[value] for piece in axis
    )
    if not is_followed or any(has_batch(axis) for value in outputs for axis in flow.axes[value]):
        return
    for step, which in flow.picks[:8]:
        ends = (value.step.node.id for value in outputs)
        end = next((id for id in ends if path_between(step.node.id, id, steps.nodes)), None)
        if end and step.outputs[0].shape:
            message = (
                f"this takes one sample of {step.values[0].tensor}, so the other samples never train, and the "
                "output's rows are no longer the samples"
            )
            help = f"to take entry {which} of every sample, index with [:, {which}]"
            yield Found("batch-changed", step.node, message, help, "at", path=(step.node.id, end))


def _scrambles(step: Step, reader: Step, steps: Steps) -> Found:
    x, result = step.values[0], step.outputs[0]
    message = (
        f"reshaping {x.tensor} to {spell(result.tensor.dims)} keeps the elements in their order, so they "
        "land on the wrong axes, and later layers learn from scrambled values"
    )
    return Found(
        "scrambled-axes",
        step.node,
        message,
        _transpose_for(step, steps),
        "shape",
        path=(step.node.id, reader.node.id),
    )


def _transpose_for(step: Step, steps: Steps) -> str:
    x, result = step.values[0], step.outputs[0]
    old, new, dims = x.shape or (), result.shape or (), result.tensor.dims
    transpose = steps.model.dialect.spell_transpose
    order = grouping(old, new)
    if order and order != sorted(order):
        is_enough = [old[at] for at in order] == list(new)
        return f"{'use' if is_enough else 'first move the axes, with'} {transpose(order)}{' in its place' * is_enough}"
    if len(new) == 4 == len(old) + 1 and (new[0], new[2], new[1] * new[3]) == old:
        return f"reshape to {spell([dims[0], dims[2], dims[1], dims[3]])}, and then use {transpose([0, 2, 1, 3])}"
    return (
        "a reshape can only split an axis or join neighbours: split first, then move the axes with a transpose, "
        "and then join"
    )
