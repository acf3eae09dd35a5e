"""Loads a model from Python: `file.py` (its variable `model`), `file.py:NAME` or `package.module:NAME`."""

from __future__ import annotations

import importlib
import os
import re
import sys
import traceback
import types
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import PurePath

from modelviz.graphlib.base.code_owners import is_users, users_line
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.edits import Texts
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.common.user_code import (
    as_malformed,
    edited,
    imported_by,
    new_module,
    run_file,
    user_code,
)
from modelviz.graphlib.guard.guard import Guard, guarded
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.front_ends import is_model, load_object
from modelviz.graphlib.load.member import Member
from modelviz.graphlib.load.naming import Name

_NEED_WEIGHTS = {"keras", "onnx"}
_TORCH_USERS = {
    "torch",
    "torchvision",
    "torchaudio",
    "timm",
    "diffusers",
    "peft",
    "transformers",
    "lightning",
    "pytorch_lightning",
}


class _StartsToTrain(BaseException):
    """Ends a script whose model is built, whatever exceptions the script catches."""


def load_python(name: Name, request: Request) -> Model:
    member, packages = Member(name.source, name.member, request.vars), _packages_of(name)
    is_file, start = name.kind == "python", os.getcwd()
    loads: list[Diagnostic] = []
    with (
        guarded() as guard,
        edited(request.texts),
        user_code(name.source),
    ):  # a module's name stands for a file in the current folder
        with _without_weights(bool(packages & _TORCH_USERS) and not packages & _NEED_WEIGHTS, loads):
            module, stopped = _run_script(guard, name, member, request.texts)
        target = member.found.get(member.text, vars(module).get(member.text))
        if not is_model(target):
            with _without_weights("torch" in sys.modules and not packages & _NEED_WEIGHTS, loads):
                target = member.model_in(module)
        if (
            request.weights
        ):  # its path is relative to where the command was given, and the script may have left
            os.chdir(start)
        model = load_object(target, request._replace(vars=member.settings))
    return model._replace(
        path=name.source if is_file else member.label,
        name=model.name or (PurePath(name.source).stem if is_file else member.first_name),
        diagnostics=[*loads, *model.diagnostics, *guard.notes, *stopped],
    )


def uses_torch(name: Name) -> bool:
    return bool(_packages_of(name) & _TORCH_USERS)


def _packages_of(name: Name) -> set[str]:
    if name.kind == "python":
        return imported_by(name.source)
    top = name.source.partition(".")[0]
    file = None if top in _TORCH_USERS else file_of_module(name.source)
    return {top, *(imported_by(file) if file else ())}


def file_of_module(module: str) -> str | None:
    """Found without importing anything."""
    folders, file = [os.getcwd(), *sys.path], None
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, folders)):
            return None
        folders, file = list(spec.submodule_search_locations or ()), spec.origin
    return file if file and file.endswith(".py") else None


def _run_script(
    guard: Guard, name: Name, member: Member, texts: Texts
) -> tuple[types.ModuleType, list[Diagnostic]]:
    """The module, and a note if the script was stopped before its end."""
    path, key = name.source, member.first_name
    module = new_module(path) if name.kind == "python" else None
    notes: list[Diagnostic] = []

    def stop_if_built() -> None:
        nonlocal module
        module = module or sys.modules.get(path)
        target = vars(module).get(key, _local_model(key)) if module else None
        if is_model(target) or callable(target):
            member.found.setdefault(key, target)
            notes.append(_stop_note("it starts to train", users_line()))
            raise _StartsToTrain

    outer, guard.on_training = guard.on_training, stop_if_built
    try:
        if module:
            run_file(path, module, texts)
        else:
            module = _imported(name)
    except _StartsToTrain:
        pass
    except (Exception, SystemExit) as error:
        if not notes and module and key in vars(module) and _misses_a_held_file(error, guard):
            at = as_malformed(error, path).diagnostic.location
            notes.append(_stop_note("it needs a file that was held back", at))
        if not notes:
            raise
    finally:
        guard.on_training = outer
    assert module
    return module, notes[:1]


def _imported(name: Name) -> types.ModuleType:
    try:
        return importlib.import_module(name.source)
    except ModuleNotFoundError as error:
        if not f"{name.source}.".startswith(f"{error.name}."):
            raise
        raise ModelvizError(
            f"no such file: {name.source}:{name.member}, and Python finds no module {quote(error.name)}"
        ) from None
    except Exception as error:
        files = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
        if isinstance(error, SyntaxError) or any(map(is_users, files)):
            raise
        raise ModelvizError(f"can't import {name.source}: {type(error).__name__}: {error}") from None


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


def _without_weights(is_needed: bool, findings: list[Diagnostic]) -> AbstractContextManager[None]:
    if not is_needed or find_spec("torch") is None:
        return nullcontext()
    from modelviz.graphlib.frontends.torch import building

    return building(findings)
