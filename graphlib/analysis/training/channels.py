"""Finds a declared image whose channels seem to be at the other end from where the model's rules look."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.analysis.training.steps import Value
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.ops.layers.convolutions import _Convolution

_COLOURS = (1, 3, 4)
_SMALLEST_IMAGE = 16


def faults_of_channels(walk: Walk) -> Iterator[Found]:
    steps = walk.steps
    images: dict[Value, Value] = {}  # the input that a value is, but for arithmetic and activations
    for step in steps.all if steps.model.dialect.is_native else ():
        if isinstance(step.op, Source):
            images.update((x, x) for x in step.outputs if len(x.shape or ()) == 4)
        if not step.values or step.values[0] not in images:
            continue
        x = images[step.values[0]]
        if step.op.family in ("activation", "arithmetic"):
            images.update((y, x) for y in step.outputs if y.shape == x.shape)
        if not isinstance(step.op, _Convolution) or step.op.channels or step.op.in_channels:
            continue
        ends = [dim.size for dim in x.tensor.dims[1:]][:: 1 if steps.channels == "last" else -1]
        other, middle, taken = ends
        looks_like_an_image = all(
            not isinstance(size, int) or size >= _SMALLEST_IMAGE for size in (middle, taken)
        )
        is_square = middle == taken or not isinstance(taken, int)
        if other in _COLOURS and looks_like_an_image and (other == 3 or is_square):
            seems = "first" if steps.channels == "last" else "last"
            message = (
                f"{x.tensor} looks channels-{seems}, but this model's channels come {steps.channels}, so "
                f"{step.node.id} sees {taken} channels and slides over the colours"
            )
            help = (
                f"{steps.model.dialect.syntax.setting('channels', seems)}, or move the channels of the input"
            )
            yield Found("channel-order", x.step.node, message, help, path=(x.step.node.id, step.node.id))
