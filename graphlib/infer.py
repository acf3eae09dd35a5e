"""From a model to its report."""

from __future__ import annotations

from modelviz.graphlib.analysis.free_weights import notes_on
from modelviz.graphlib.analysis.training.all import Analysed, analyse_training
from modelviz.graphlib.analysis.training.gradients import find_cuts
from modelviz.graphlib.base.allow_comments import is_allowed
from modelviz.graphlib.base.codes import OUR_BUGS
from modelviz.graphlib.base.gc_pause import making_what_lasts
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.ir.report import Report


def infer(model: Model) -> Report:
    with making_what_lasts():
        engine = Engine(model)
        outputs = engine.propagate()
        ledger = engine.run.ledger
        failed = {fault.node.id for fault in ledger.faults if fault.diagnostic.severity == "error"}
        for fault in find_cuts(engine.nodes, outputs, failed, model):
            ledger.add(fault)
        is_sound = not failed and all(diagnostic.severity != "error" for diagnostic in model.diagnostics)
        training = analyse_training(engine, outputs) if is_sound else Analysed(())
        for fault in training.faults:
            ledger.add(fault)
        faults = ledger.settled()
        if failed:
            from modelviz.graphlib.analysis.fixes.prove import advise

            faults = advise(engine, faults)
        loaded = [
            each for each in model.diagnostics if each.code != "implicit-inputs" or each.node not in failed
        ]
        diagnostics = [*loaded, *(fault.diagnostic for fault in faults)]
        if model.dialect.is_native and not failed:
            diagnostics += notes_on(engine.nodes)
        diagnostics = [
            each._replace(severity="error") if each.code in OUR_BUGS else each for each in diagnostics
        ]
        diagnostics = [diagnostic for diagnostic in diagnostics if not is_allowed(diagnostic)]
        if len(diagnostics) > 1:
            order = {id: position for position, id in enumerate(engine.nodes)}
            diagnostics.sort(key=lambda diagnostic: order.get(diagnostic.node or "", -1))
        fixes = {(f.diagnostic.node, f.diagnostic.code): f.proved for f in faults if f.proved}
        assumed = engine.run.facts.multiples.items()
        multiples = {**model.multiples, **{name: m.modulus for name, m in assumed if not m.remainder}}
        model = model._replace(subject=None)
        return Report(model, engine.nodes, outputs, diagnostics, fixes, "", multiples, training.causal)
