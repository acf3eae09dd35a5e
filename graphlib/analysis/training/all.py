"""Runs every analysis of training on a model that has no errors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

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


class Analysed(NamedTuple):
    faults: Iterable[Fault]
    causal: Collection[str] = ()
    """The ids of the nodes whose mask hides the future."""


def analyse_training(engine: Engine, outputs: Sequence[ModelOutput]) -> Analysed:
    """A bug of ours in one analysis is reported as `internal`, and the others still run."""
    try:
        walk = Walk(Steps(engine, outputs))
    except Exception as bug:
        return Analysed([Fault(our_bug("the layers", bug), engine.model.nodes[-1])])
    findings: list[Found] = []
    bugs = []
    for subject, analysis in ANALYSES.items():
        try:
            findings += analysis(walk)
        except Exception as bug:
            bugs.append(Fault(our_bug(subject, bug), engine.model.nodes[-1]))
    causal = tuple(step.node.id for step, each in walk.masks.readings.items() if each.sense == "causal")
    walk.steps.close()
    del walk  # the warnings can have its memory
    return Analysed([*bugs, *faults_from(findings, engine)], causal)
