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
from modelviz.graphlib.analysis.training.walk import Walk
from modelviz.graphlib.analysis.training.warning import PATHS_MARKED, Found, fault_for, our_bug
from modelviz.graphlib.base.diagnostics import Diagnostic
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
_LEAKS = ("mixes-samples", "leaks-future", "leaks-padding")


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
    testimony = engine.model.testimony
    seen = list(testimony.diagnostics)
    told: set[str] = set()  # two analyses that blame one layer have seen one fault
    for count, found in enumerate(findings):
        is_told_better = found.code == "leaks-future" and any(
            each.code == found.code for each in testimony.diagnostics
        )
        is_refuted = found.is_testable and found.code in testimony.cleared
        # An importer marks a node `unused` whose result may live on, as the base of a view does.
        origin = found.origin if found.code != "unused" or engine.model.dialect.is_native else None
        is_allowed = any(node and found.code in node.allow for node in (found.node, origin))
        if is_refuted or is_told_better or found.node.id in told:
            continue
        told.add(found.node.id)
        fault = fault_for(found if count < PATHS_MARKED else found._replace(path=None), engine.nodes)
        if witness := next((each for each in seen if _is_the_same_fault(fault.diagnostic, each)), None):
            seen.remove(witness)
            fault = fault._replace(diagnostic=_with_evidence(fault.diagnostic, witness))
        if not is_allowed:
            yield fault
    if any(found.code == "loss-input" for found in findings):  # that is why a real run would stop
        seen = [each for each in seen if each.code != "check-skipped"]
    for each in seen:
        entry = engine.nodes.get(each.node or "")
        if not (entry and each.code in entry.node.allow - {"unused"}):
            yield Fault(each, entry.node if entry else engine.model.nodes[-1])


def _is_the_same_fault(found: Diagnostic, witness: Diagnostic) -> bool:
    """A reshape that scrambles an axis also leaks along it, though maybe only at a later layer."""
    if witness.code in _LEAKS and found.code in ("scrambled-axes", "batch-changed"):
        return True
    if (found.code, witness.code) == (
        "leaks-future",
        "not-finite",
    ):  # a reversed mask leaves the last row empty
        return found.node == witness.node
    return found.code == witness.code and (
        found.node in witness.path or bool(_lines(found) & _lines(witness))
    )


def _lines(found: Diagnostic) -> set[tuple[object, ...]]:
    return {at[:2] for at in (found.location, found.origin_location) if at}


def _with_evidence(found: Diagnostic, witness: Diagnostic) -> Diagnostic:
    """Where the witness has proved its help, that is taken too."""
    is_proved = found.code == witness.code and (witness.help or "").startswith("use ")
    shown = _lines(found) | {place.location[:2] for place in found.places}
    places = [place for place in witness.places if place.location[:2] not in shown]
    help = witness.help if is_proved else found.help
    return found._replace(evidence=witness.evidence, help=help).with_details(places)
