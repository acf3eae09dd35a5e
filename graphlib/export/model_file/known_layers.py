"""Layers that libraries write out by hand, and that a person would write as one op."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from modelviz.graphlib import ops
from modelviz.graphlib.ir.lowering import Lowering, Step, chain, steps_of
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.report import NodeReport
from modelviz.graphlib.shapes.tensor import Tensor


def by_its_name(
    entry: NodeReport, inputs: Sequence[Tensor | None], lowered: Lowering | None
) -> Iterator[Lowering]:
    """The one op that a class's name promises, if its steps bear that out."""
    steps, name = steps_of(lowered or ()), entry.node.op.kind.lower()
    kinds = {step.op.kind for step in steps}
    if len(inputs) != 1 or len(steps) < 2:
        return
    if name.endswith(("stochasticdepth", "droppath")):
        kept = (each for step in steps if isinstance(step.op, ops.Divide) for each in step.inputs)
        share = next((each for each in kept if isinstance(each, float)), None)
        yield chain(ops.DropPath.made_of({"rate": share and round(1 - share, 4)}))
    elif "quickgelu" in name and "sigmoid" in kinds:
        yield chain(ops.QuickGelu.made_of({}))
    elif re.search(r"gelu(activation|tanh)?$", name) and kinds & {"tanh", "erf"} and "clip" not in kinds:
        yield chain(ops.Gelu.made_of({}))
    elif re.search(r"(rms|layer)norm$", name) and "subtract" not in kinds and _is_over_the_last_axis(steps):
        yield chain(_with_epsilon(ops.RmsNorm, steps))


def _is_over_the_last_axis(steps: Sequence[Step]) -> bool:
    means = [step.op for step in steps if isinstance(step.op, ops.Mean)]
    return len(means) == 1 and means[0].axes == (-1,)


def _with_epsilon(kind: type[Op], steps: Sequence[Step]) -> Op:
    added = (each for step in steps if isinstance(step.op, ops.Add) for each in step.inputs)
    return kind.made_of(
        {"epsilon": next((each for each in added if isinstance(each, float) and each < 1), None)}
    )
