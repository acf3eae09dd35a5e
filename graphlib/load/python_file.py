"""Loads a model from Python: `file.py` (its variable `model`), `file.py:NAME` or `package.module:NAME`."""

from __future__ import annotations

import importlib
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import PurePath
from typing import Any

from modelviz.graphlib.base.code_owners import is_users, users_line
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.edits import Texts
from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.notebooks import is_notebook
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
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.guard.stopping import Stopper
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.front_ends import is_model, load_object
from modelviz.graphlib.load.member import Member, NeedsArguments
from modelviz.graphlib.load.naming import Name

_LACKS = (ImportError, OSError, SystemExit)
"""What a script raises without its packages, its data or its command line."""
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


def load_python(name: Name, request: Request) -> Model:
    """A file is run from its top. If it can't be, as for want of its data, only what the named class needs is run."""
    if name.kind == "module":
        return _load_by_running(name, request)
    from modelviz.graphlib.load.project import jobs

    is_found = request.is_unlisted or (is_notebook(name.source) and (name.member or "").isidentifier())
    if is_found or (name.member is None and jobs.names_no_model(name.source)):
        return jobs.load_found(name.source, name.member, request)
    member = Member(name.source, name.member, request.vars)
    if jobs.needs_main_block(name.source, member.first_name) and (
        model := jobs.load_lazily(name.source, member, request)
    ):
        return model
    try:
        if is_notebook(name.source):
            raise _CannotRun(f"{name.source} has no PyTorch module that can be built by that name")
        return _load_by_running(name, request)
    except (_CannotRun, Malformed, NeedsArguments) as error:
        lacks_something = isinstance(error, _CannotRun) or isinstance(error.__context__, _LACKS)
        if lacks_something and (model := jobs.load_lazily(name.source, member, request)):
            return model
        if (lacks_something or isinstance(error, NeedsArguments)) and member.text.isidentifier():
            with suppress(ModelvizError):
                return jobs.load_found(name.source, member.text, request, must_be_the_projects=True)
        raise


class _CannotRun(ModelvizError):
    pass


def _load_by_running(name: Name, request: Request) -> Model:
    member, start = Member(name.source, name.member, request.vars), os.getcwd()
    # A module's name stands for a file in the current folder.
    with guarded() as guard, edited(request.texts), user_code(name.source):
        script = _Script(name, member, guard)
        target = script.model(request.texts)
        if (
            request.weights
        ):  # its path is relative to where the command was given, and the script may have left
            os.chdir(start)
        model = load_object(target, request._replace(vars=member.settings))
    is_file = name.kind == "python"
    return model._replace(
        path=name.source if is_file else member.label,
        name=model.name or (PurePath(name.source).stem if is_file else member.first_name),
        diagnostics=[*script.findings, *model.diagnostics, *guard.notes, *script.stops[:1]],
    )


class _Script:
    """Runs a file until its model is built."""

    def __init__(self, name: Name, member: Member, guard: Guard) -> None:
        self.findings: list[Diagnostic] = []
        self.stops: list[Diagnostic] = []
        self._name, self._member, self._guard = name, member, guard
        self._module = new_module(name.source) if name.kind == "python" else None
        self._stopper: Stopper | None = None

    def model(self, texts: Texts) -> object:
        thread, top = threading.get_ident(), sys._getframe()
        with Patches(lambda: threading.get_ident() == thread) as patches:

            def on_torch(torch: types.ModuleType) -> None:
                if patches.applies() and hasattr(torch, "nn"):  # else it is a folder of that name
                    from modelviz.graphlib.frontends.torch.building import building

                    patches.enter_context(building(self.findings, self._stop_if_built, top))

            def on_keras(keras: Any) -> None:
                for method in "fit", "train_on_batch":
                    patches.wrap(getattr(keras, "Model", None), method, self._fit)

            for package, hook in ("torch", on_torch), ("keras", on_keras), ("tf_keras", on_keras):
                patches.on_import(package, hook)
            try:
                return self._member.model_in(self._run(texts))
            except Exception as error:
                if isinstance(error, ModelvizError) or not self._guard.is_behind(error):
                    raise
                raise self._not_built(error) from None

    def _run(self, texts: Texts) -> types.ModuleType:
        stopper = self._stopper = Stopper()
        try:
            with stopper.running():
                if self._module:
                    run_file(self._name.source, self._module, texts)
                else:
                    self._module = _imported(self._name)
        except (Exception, SystemExit) as error:
            is_built = self._module and self._member.first_name in vars(self._module)
            if is_built and self._guard.is_behind(error):
                at = as_malformed(error, self._name.source).diagnostic.location
                self.stops.append(_stop_note("it needs something that was held back", at))
            if not self.stops:
                raise
        finally:
            self._stopper = None
        assert self._module
        return self._module

    def _fit(self, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._stop_if_built("it starts to train")
        return real(*args, **kwargs)

    def _stop_if_built(self, why: str) -> None:
        key, module = self._member.first_name, self._module or sys.modules.get(self._name.source)
        target = vars(module).get(key, _local_model(key)) if module and self._stopper else None
        if self._stopper and (is_model(target) or callable(target)):
            self._module = module
            self._member.found.setdefault(key, target)
            self.stops.append(_stop_note(why, users_line()))
            self._stopper.stop()

    def _not_built(self, error: Exception) -> ModelvizError:
        found = as_malformed(error, self._name.source).diagnostic
        return _CannotRun(
            f"{found.file}:{found.line} needs something that a check holds back, before the model is built "
            f"({found.message}); to let a write through, give --allow-write PATH"
        )


def likely_packages(name: Name) -> set[str]:
    """A guess from the source, so that the worker can import a framework once for many models."""
    top = name.source.partition(".")[0] if name.kind == "module" else ""
    file = name.source if name.kind == "python" else top not in _TORCH_USERS and file_of_module(name.source)
    packages = {top, *(imported_by(file) if file else ())}
    return packages | {"torch"} if packages & _TORCH_USERS else packages


def file_of_module(module: str) -> str | None:
    """Found without importing anything."""
    folders, file = [os.getcwd(), *sys.path], None
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, folders)):
            return None
        folders, file = list(spec.submodule_search_locations or ()), spec.origin
    return file if file and file.endswith(".py") else None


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


def _stop_note(why: str, at: Location | None) -> Diagnostic:
    message = f"the script was stopped here, where {why}; its model is checked as it then stood"
    return Diagnostic("note", "stopped", message, location=at)
