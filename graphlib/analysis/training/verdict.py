"""Joins what the analyses suspect with what the witnesses saw, so that each fault is told once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from modelviz.graphlib.analysis.training.warning import PATHS_MARKED, Found, fault_for, path_between
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.model import Model

_LEAKS = ("mixes-samples", "leaks-future", "leaks-padding")


def faults_from(findings: Sequence[Found], engine: Engine) -> Iterator[Fault]:
    seen = list(engine.model.testimony.diagnostics)
    if any(found.code == "loss-input" for found in findings):  # that is why a real run would stop
        seen = [each for each in seen if each.code != "check-skipped"]
    told: set[str] = set()  # two analyses that blame one layer have seen one fault
    for count, found in enumerate(findings):
        if found.node.id in told or _is_overruled(found, engine.model):
            continue
        told.add(found.node.id)
        fault = fault_for(found, engine.nodes, marks_the_path=count < PATHS_MARKED)
        witnesses = (*seen, *engine.model.testimony.observed)
        if witness := next((each for each in witnesses if _is_the_same_fault(fault.diagnostic, each)), None):
            seen = [each for each in seen if each is not witness]
            fault = fault._replace(diagnostic=_with_evidence(fault.diagnostic, witness))
        if not _is_allowed(found, engine.model):
            yield fault
    for each in seen:
        entry = engine.nodes.get(each.node or "")
        if not (entry and each.code in entry.node.allow):
            yield Fault(_with_whole_path(each, engine), entry.node if entry else engine.model.nodes[-1])


def _is_overruled(found: Found, model: Model) -> bool:
    """A witness has refuted it; or has seen the future leak, and knows better where."""
    is_seen = found.code == "leaks-future" and any(
        each.code == found.code for each in model.testimony.diagnostics
    )
    return is_seen or (found.is_testable and found.code in model.testimony.cleared)


def _is_allowed(found: Found, model: Model) -> bool:
    """An importer allows `unused` on a node whose result may live on, as the base of a view does."""
    origin = found.origin if found.code != "unused" or model.dialect.is_native else None
    return found.code in found.node.allow or (origin is not None and found.code in origin.allow)


def _with_whole_path(witness: Diagnostic, engine: Engine) -> Diagnostic:
    """It leads from the mask that is blamed to the softmax where the leak starts, and on."""
    path = witness.path
    lead = path_between(path[0], path[1], engine.nodes)[:-1] if len(path) > 1 else ()
    return witness._replace(path=(*(lead or path[:1]), *path[1:]))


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
