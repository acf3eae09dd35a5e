"""Loads `file.py` (its variable `model`) or `file.py:NAME`."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import PurePath

from modelviz.graphlib.diagnostics import ModelvizError, NoSuchName, did_you_mean, listed, quote
from modelviz.graphlib.load.objects import is_model, load_object
from modelviz.graphlib.load.request import Request
from modelviz.graphlib.load.user_code import imported_by, literal, run_file, user_code
from modelviz.graphlib.model import Model

_NEED_WEIGHTS = {"keras", "onnx"}
_TORCH_USERS = {
    "torch",
    "torchvision",
    "torchaudio",
    "timm",
    "transformers",
    "lightning",
    "pytorch_lightning",
}


def load_python(path: str, name: str | None, request: Request) -> Model:
    packages = imported_by(path)
    with user_code(path):
        with _without_weights(bool(packages & _TORCH_USERS) and not packages & _NEED_WEIGHTS):
            target = find_target(run_file(path), path, name)
        if not is_model(target) and callable(target):
            with _without_weights("torch" in sys.modules and not packages & _NEED_WEIGHTS):
                target = call_with(target, request.vars, f"{path}:{name or 'model'}")
            request = request._replace(vars={})
        if not is_model(target):
            raise ModelvizError(f"{path}:{name or 'model'} gives a {type(target).__name__}, not a model")
        model = load_object(target, request)
    return model._replace(path=path, name=model.name or PurePath(path).stem)


def _without_weights(uses_torch: bool) -> AbstractContextManager[None]:
    if not uses_torch or find_spec("torch") is None:
        return nullcontext()
    from modelviz.graphlib.importers.torch import building

    return building()


def find_target(module: types.ModuleType, path: str, name: str | None) -> object:
    members = vars(module)
    if (name or "model") in members:
        return members[name or "model"]
    own = [
        key
        for key, value in members.items()
        if not key.startswith("_")
        and (
            is_model(value, whole=True)
            or (callable(value) and getattr(value, "__module__", "") == module.__name__)
        )
    ]
    hint = did_you_mean(name or "model", own) if name else None
    choices = (
        f"name one, as in {path}:{own[-1]} (it has {listed(own)})"
        if own
        else "assign one to a variable model"
    )
    raise ModelvizError(f"{path} defines no {quote(name or 'model')}; {hint or choices}")


def call_with(make: Callable[..., object], settings: Mapping[str, object], label: str) -> object:
    """Call a class or a function, with `--set` as its keyword arguments."""
    arguments = {key: literal(value) for key, value in settings.items()}
    signature = inspect.signature(make)
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for key in arguments:
            if key not in signature.parameters:
                hint = did_you_mean(key, signature.parameters)
                hint = hint or f"its arguments are: {listed(signature.parameters, most=12) or 'none'}"
                raise NoSuchName(f"{label} has no argument {quote(key)}; {hint}", "vars", key)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ModelvizError(
            f"can't call {label}: {error}; give its arguments with --set NAME=VALUE"
        ) from None
    return make(**arguments)
