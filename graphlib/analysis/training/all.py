"""Runs every analysis of training on a model that has no errors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from modelviz.graphlib.analysis.training.axes.findings import faults_of_axes
from modelviz.graphlib.analysis.training.channels import faults_of_channels
from modelviz.graphlib.analysis.training.losses import faults_of_losses
from modelviz.graphlib.analysis.training.masks import faults_of_masks
from modelviz.graphlib.analysis.training.steps import Steps
from modelviz.graphlib.analysis.training.unused import dead_branches
from modelviz.graphlib.analysis.training.warning import PATHS_MARKED, fault_for
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.report import ModelOutput


def faults_of_training(engine: Engine, outputs: Sequence[ModelOutput]) -> Iterator[Fault]:
    steps = Steps(engine, outputs)
    findings = [
        *faults_of_axes(steps),
        *faults_of_losses(steps),
        *faults_of_masks(steps),
        *(faults_of_channels(steps) if engine.model.dialect.is_native else ()),
        *(dead_branches(engine.model, engine.nodes, outputs) if outputs else ()),
    ]
    steps.close()
    told: set[str] = set()  # two analyses that blame one layer have seen one fault
    for count, found in enumerate(findings):
        if found.node.id not in told and not any(
            node and found.code in node.allow for node in (found.node, found.origin)
        ):
            told.add(found.node.id)
            yield fault_for(found if count < PATHS_MARKED else found._replace(path=None), engine.nodes)
