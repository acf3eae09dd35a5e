"""Holds the lowering of each imported layer to what the layer's own rule gave."""

from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.inputs import size_names
from modelviz.graphlib.engine.lowered import arriving_at, infer_lowering
from modelviz.graphlib.ir.lowering import steps_of


def lowerings(report):
    for entry in report.nodes.values():
        inputs = arriving_at(report, entry)
        yield entry, inputs, entry.node.op.lower(inputs)


def lowered_kinds(report):
    return {
        entry.node.id: lowering and " ".join(step.op.kind for step in steps_of(lowering))
        for entry, _, lowering in lowerings(report)
    }


def unfaithful(report, count_parameters=False):
    """The layers whose lowering gives other shapes, or has other parameters."""
    wrong = {}
    for entry, inputs, lowering in lowerings(report):
        if lowering is not None and entry.result.outputs[0].rank is not None:
            c = Check(
                Run(report.model, size_names(report.model)), entry.node._replace(has_error=True), inputs
            )
            c.size_guessed = False
            ours = [[y.shape for y in infer_lowering(c, lowering)]]
            theirs = [[y.shape for y in entry.result.outputs]]
            if count_parameters and not entry.node.plumbing:
                ours.append(sum(param.scalars for param in c.params))
                theirs.append(sum(param.scalars for param in entry.result.params))
            if ours != theirs:
                wrong[entry.node.id] = entry.node.op.kind, ours, theirs
    return wrong
