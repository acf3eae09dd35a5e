"""Runs every analysis of training on a model that has no errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from modelviz.graphlib.analysis.training.axes.findings import faults_of_axes
from modelviz.graphlib.analysis.training.channels import faults_of_channels
from modelviz.graphlib.analysis.training.losses import faults_of_losses
from modelviz.graphlib.analysis.training.masks import faults_of_masks
from modelviz.graphlib.analysis.training.steps import Steps
from modelviz.graphlib.analysis.training.unused import dead_branches
from modelviz.graphlib.analysis.training.warning import PATHS_MARKED, Found, fault_for, our_bug
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.report import ModelOutput

ANALYSES: dict[str, Callable[[Steps], Iterable[Found]]] = {
    "axes": faults_of_axes,
    "losses": faults_of_losses,
    "masks": faults_of_masks,
    "channels": faults_of_channels,
    "unused weights": dead_branches,
}


def faults_of_training(engine: Engine, outputs: Sequence[ModelOutput]) -> Iterator[Fault]:
    """A bug of ours in one analysis is reported as `internal`, and the others still run."""
    try:
        steps = Steps(engine, outputs)
    except Exception as bug:
        yield Fault(our_bug("the layers", bug), engine.model.nodes[-1])
        return
    findings: list[Found] = []
    for subject, analysis in ANALYSES.items():
        try:
            findings += analysis(steps)
        except Exception as bug:
            yield Fault(our_bug(subject, bug), engine.model.nodes[-1])
    steps.close()
    told: set[str] = set()  # two analyses that blame one layer have seen one fault
    for count, found in enumerate(findings):
        if found.node.id not in told and not any(
            node and found.code in node.allow for node in (found.node, found.origin)
        ):
            told.add(found.node.id)
            yield fault_for(found if count < PATHS_MARKED else found._replace(path=None), engine.nodes)
