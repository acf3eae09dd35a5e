"""Loads `file.py` (its variable `model`) or `file.py:NAME`."""

from __future__ import annotations

import inspect
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import PurePath

from modelviz.graphlib.base.code_owners import is_users, users_line
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import ModelvizError, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.common.user_code import (
    as_malformed,
    imported_by,
    literal,
    new_module,
    run_file,
    user_code,
)
from modelviz.graphlib.frontends.native.builder import Sequential
from modelviz.graphlib.guard.guard import Guard, guarded
from modelviz.graphlib.ir.calls import Value
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.front_ends import is_model, load_object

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


class _StartsToTrain(BaseException):
    """Ends a script whose model is built, whatever exceptions the script catches."""


def load_python(path: str, name: str | None, request: Request) -> Model:
    packages = imported_by(path)
    with guarded() as guard, user_code(path):
        with _without_weights(uses_torch(packages) and not packages & _NEED_WEIGHTS):
            target, stopped = _run_script(guard, path, name)
        if not is_model(target) and callable(target):
            with _without_weights("torch" in sys.modules and not packages & _NEED_WEIGHTS):
                target = call_with(target, request.vars, f"{path}:{name or 'model'}")
            request = request._replace(vars={})
        if not is_model(target):
            raise ModelvizError(f"{path}:{name or 'model'} gives a {type(target).__name__}, not a model")
        model = load_object(target, request)
    diagnostics = [*model.diagnostics, *guard.notes, *stopped]
    return model._replace(path=path, name=model.name or PurePath(path).stem, diagnostics=diagnostics)


def uses_torch(packages: set[str]) -> bool:
    return bool(packages & _TORCH_USERS)


def _run_script(guard: Guard, path: str, name: str | None) -> tuple[object, list[Diagnostic]]:
    """The model or its maker, and a note if the script was stopped before its end."""
    module, key = new_module(path), name or "model"
    found: list[tuple[object, Diagnostic]] = []

    def stop_if_built() -> None:
        target = vars(module).get(key, _local_model(key))
        if is_model(target) or callable(target):
            found.append((target, _stop_note("it starts to train", users_line())))
            raise _StartsToTrain

    outer, guard.on_training = guard.on_training, stop_if_built
    try:
        run_file(path, module)
    except _StartsToTrain:
        pass
    except (Exception, SystemExit) as error:
        if not found and key in vars(module) and _misses_a_held_file(error, guard):
            at = as_malformed(error, path).diagnostic.location
            found.append((vars(module)[key], _stop_note("it needs a file that was held back", at)))
        if not found:
            raise
    finally:
        guard.on_training = outer
    return (found[0][0], [found[0][1]]) if found else (find_target(module, path, name), [])


def _local_model(name: str) -> object:
    """The model of that name in a running function of the user's, such as `main`."""
    frames = (
        frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_users(frame.f_code.co_filename)
    )
    return next((each for frame in frames if is_model(each := frame.f_locals.get(name))), None)


def _misses_a_held_file(error: BaseException, guard: Guard) -> bool:
    """A library that reads files from C doesn't see the script's copies."""
    stems = {
        os.path.basename(part) for path in guard.files.overlay.held for part in (path, os.path.dirname(path))
    }
    is_about_files = isinstance(error, OSError) or type(error).__name__ == "SafetensorError"
    named = set(re.split(r"""[\s'"/\\:,]+""", str(error).rstrip(".")))
    return is_about_files and bool(stems) and (not isinstance(error, OSError) or bool(named & stems))


def _stop_note(why: str, at: Location | None) -> Diagnostic:
    message = f"the script was stopped here, where {why}; its model is checked as it then stood"
    return Diagnostic("note", "stopped", message, location=at)


def _without_weights(is_needed: bool) -> AbstractContextManager[None]:
    if not is_needed or find_spec("torch") is None:
        return nullcontext()
    from modelviz.graphlib.frontends.torch import building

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
            (is_model(value) and not isinstance(value, Value | Sequential))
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
