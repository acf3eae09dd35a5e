"""Loads `file.py` (its variable `model`) or `file.py:NAME`."""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Callable, Mapping
from pathlib import PurePath

from modelviz.graphlib.diagnostics import ModelvizError, did_you_mean, listed, quote
from modelviz.graphlib.load.objects import is_model, load_object
from modelviz.graphlib.load.request import Request
from modelviz.graphlib.load.user_code import run_file, user_code
from modelviz.graphlib.model import Model


def load_python(path: str, name: str | None, request: Request) -> Model:
    with user_code(path):
        target = find_target(run_file(path), path, name)
        if not is_model(target) and callable(target):
            target = call_with(target, request.vars, f"{path}:{name or 'model'}")
            request = request._replace(vars={})
        if not is_model(target):
            raise ModelvizError(f"{path}:{name or 'model'} gives a {type(target).__name__}, not a model")
        model = load_object(target, request)
    return model._replace(path=path, name=model.name or PurePath(path).stem)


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
    arguments = {key: _literal(value) for key, value in settings.items()}
    try:
        inspect.signature(make).bind(**arguments)
    except TypeError as error:
        raise ModelvizError(
            f"can't call {label}: {error}; give its arguments with --set NAME=VALUE"
        ) from None
    return make(**arguments)


def _literal(value: object) -> object:
    """Text from the command line as the Python value that it spells, or else as it is."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval({"true": "True", "false": "False", "null": "None"}.get(value, value))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value
