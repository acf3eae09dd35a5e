"""Loads a model that is already a Python object."""

from __future__ import annotations

from modelviz.graphlib.base.errors import NoSuchName
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.common.request import Request, with_inputs
from modelviz.graphlib.frontends.native.builder import Sequential, build
from modelviz.graphlib.ir.calls import Value
from modelviz.graphlib.ir.model import Model

_BASES = {
    "keras": {("keras", "Model"), ("tf_keras", "Model")},  # first: on PyTorch, a Keras model is a Module too
    "torch": {("torch", "Module")},
    "onnx": {("onnx", "ModelProto")},
}


class Holder:
    """The base of the public `Model`."""

    _model: Model


def framework_of(target: object) -> str | None:
    """Whose model `target` is, judged by the names of its classes so that no framework gets imported."""
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(target).__mro__}
    return next((framework for framework, marks in _BASES.items() if bases & marks), None)


def is_model(target: object, whole: bool = False) -> bool:
    """Whether `load_object` takes `target`. With `whole`, a bare output doesn't count."""
    built = isinstance(target, Holder) or (not whole and isinstance(target, Value | Sequential))
    return built or framework_of(target) is not None


def load_object(target: object, request: Request) -> Model:
    if not is_model(target):
        raise TypeError(f"expected a model or a path, got {type(target).__name__}")
    refuse_vars(request, "the model is already built")
    match framework_of(target):
        case "torch":
            from modelviz.graphlib.frontends.torch import load_module

            return load_module(target, request)
        case "keras":
            from modelviz.graphlib.frontends.keras import load_live

            return load_live(target, request)
        case "onnx":
            from modelviz.graphlib.frontends.onnx import load_proto

            return load_proto(target, request)
    if isinstance(target, Value | Sequential):
        return with_inputs(build(target if isinstance(target, Value) else target(), name=""), request.inputs)
    assert isinstance(target, Holder)
    return with_inputs(target._model, request.inputs)


def refuse_vars(request: Request, reason: str) -> None:
    for name in request.vars:
        raise NoSuchName(f"can't set {quote(name)}: {reason}", "vars", name)
