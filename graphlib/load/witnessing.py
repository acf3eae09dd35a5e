"""Has a model that is code witnessed, while its files and modules are still in place."""

from __future__ import annotations

from modelviz.graphlib.base.errors import NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.ir.testimony import Testimony
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Tensor


def witnessed(model: Model, request: Request) -> Model:
    subject, model = model.subject, model._replace(subject=None, causal=request.causal or model.causal)
    if model.causal and model.parsed:
        _require_axis(model, model.causal)
    if subject is None or request.no_witness or not (subject.has_users_code or model.causal):
        return model._replace(testimony=Testimony(is_possible=subject is not None))
    from modelviz.graphlib.analysis.witness.all import testimony_of

    axes = [
        (name, at)
        for name, template in subject.templates.items()
        for at in (template.axes_named(model.causal) if model.causal else ())
    ]
    is_guessed = any(each.code == "guessed-input" for each in model.diagnostics)
    testimony = testimony_of(subject, axes, is_guessed, model.takes_one_sample)._replace(is_possible=True)
    if not testimony.was_heard and any(getattr(node.op, "unchecked", None) for node in model.nodes):
        # The report already says that the model could not be followed.
        testimony = testimony._replace(
            diagnostics=[d for d in testimony.diagnostics if d.code != "check-skipped"]
        )
    return model._replace(testimony=testimony)


def _require_axis(model: Model, name: str) -> None:
    templates = [node.op.template for node in model.nodes if isinstance(node.op, Source)]
    if templates and not any(template.axes_named(name) for template in templates):
        known = list(dict.fromkeys(each for template in templates for each in _names_in(template)))
        hint = did_you_mean(name, known) or (f"the named ones are {listed(known)}" if known else None)
        hint = hint or f"name one, as in f32[batch, {name}, 8] or f32[4, {name}=10, 8]"
        raise NoSuchName(f"no input has an axis {quote(name)} to be causal along; {hint}", "causal", name)


def _names_in(template: Tensor) -> list[str]:
    return [name for dim in template.dims for name in (dim.name, sizes.name_of(dim.size)) if name]
