"""Loads a model that is already a Python object."""

from __future__ import annotations

from modelviz.graphlib.builder import Sequential, build
from modelviz.graphlib.diagnostics import ModelvizError, quote
from modelviz.graphlib.inputs import with_inputs
from modelviz.graphlib.load.request import Request
from modelviz.graphlib.model import Model
from modelviz.graphlib.values import Value


class Holder:
    """The base of the public `Model`."""

    _model: Model


def is_model(target: object, whole: bool = False) -> bool:
    """Whether `load_object` takes `target`. With `whole`, a bare output doesn't count."""
    return isinstance(target, Holder) or (not whole and isinstance(target, Value | Sequential))


def load_object(target: object, request: Request) -> Model:
    if isinstance(target, Holder):
        model = target._model
    elif isinstance(target, Value | Sequential):
        model = build(target if isinstance(target, Value) else target(), name="")
    else:
        raise TypeError(f"expected a model or a path, got {type(target).__name__}")
    if request.vars:
        name = quote(next(iter(request.vars)))
        raise ModelvizError(f"can't set {name}: the model is already built; vars go to a file or a function")
    return with_inputs(model, request.inputs)
