"""Runs every analysis of training on a model that has no errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from modelviz.graphlib.analysis.training.axes.findings import faults_of_axes
from modelviz.graphlib.analysis.training.channels import faults_of_channels
from modelviz.graphlib.analysis.training.linear import collapsing_layers
from modelviz.graphlib.analysis.training.losses import faults_of_losses
from modelviz.graphlib.analysis.training.masks import faults_of_masks
from modelviz.graphlib.analysis.training.numerics import faults_of_numbers
from modelviz.graphlib.analysis.training.steps import Steps
from modelviz.graphlib.analysis.training.unused import dead_branches, unused_pieces, wasted_directions
from modelviz.graphlib.analysis.training.verdict import faults_from
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import Found, our_bug
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.report import ModelOutput

ANALYSES: dict[str, Callable[[Walk], Iterable[Found]]] = {
    "axes": faults_of_axes,
    "losses": faults_of_losses,
    "masks": faults_of_masks,
    "numbers": faults_of_numbers,
    "linear layers": collapsing_layers,
    "unused pieces": unused_pieces,
    "directions": wasted_directions,
    "channels": faults_of_channels,
    "unused weights": dead_branches,
}


def faults_of_training(engine: Engine, outputs: Sequence[ModelOutput]) -> Iterator[Fault]:
    """A bug of ours in one analysis is reported as `internal`, and the others still run."""
    try:
        walk = Walk(Steps(engine, outputs))
    except Exception as bug:
        yield Fault(our_bug("the layers", bug), engine.model.nodes[-1])
        return
    findings: list[Found] = []
    for subject, analysis in ANALYSES.items():
        try:
            findings += analysis(walk)
        except Exception as bug:
            yield Fault(our_bug(subject, bug), engine.model.nodes[-1])
    walk.steps.close()
    del walk  # the warnings can have its memory
    yield from faults_from(findings, engine)
