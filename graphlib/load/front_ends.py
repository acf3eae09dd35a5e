"""The table of front ends. The first that claims a target loads it."""

from __future__ import annotations

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends import jax, keras, native, onnx, torch
from modelviz.graphlib.frontends.common.front_end import FrontEnd, Target
from modelviz.graphlib.frontends.common.request import Request, refuse_values, refuse_vars
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.witnessing import witnessed

FRONT_ENDS: tuple[FrontEnd, ...] = (
    keras,  # before torch: on PyTorch, a Keras model is a Module too
    torch,
    jax,
    onnx,
    native,  # last, since it takes any JSON
)


def front_end_for(target: Target) -> FrontEnd | None:
    return next((each for each in FRONT_ENDS if each.claims(target)), None)


def is_model(value: object) -> bool:
    return front_end_for(Target(value=value)) is not None


def load_object(value: object, request: Request) -> Model:
    target = Target(value=value)
    if not (front_end := front_end_for(target)):
        raise TypeError(f"expected a model or a path, got {type(value).__name__}")
    refuse_vars(request, "the model is already built")
    return load_with(front_end, target, request)


def load_with(front_end: FrontEnd, target: Target, request: Request) -> Model:
    if front_end is torch:
        return witnessed(torch.load(target, request), request)
    if front_end is not jax:
        refuse_values(request)  # only a model that is run can be given anything but tensors
    model = front_end.load(target, request)
    if request.weights:
        raise ModelvizError(
            "--weights compares a checkpoint with a PyTorch module or a config, and this is neither"
        )
    return witnessed(model, request)


def suffixes(only_in_folders: bool = False) -> list[str]:
    pairs = (pair for each in reversed(FRONT_ENDS) for pair in each.SUFFIXES.items())
    return [suffix for suffix, is_in_folders in pairs if is_in_folders or not only_in_folders]
