"""`modelviz run`: rehearses a training script, by running a short form of it for real.

What it does goes into one log (events.py), of which each check of the loop is a pure function (checks/).
The calls from the model to the loss are noted (tape.py), and then made again in the ordinary tracer (replay.py), so a
script gets every finding that a module does. This file imports no PyTorch, since a script may want to be the first to.
"""

from __future__ import annotations

import gc
import io
import linecache
import os
import runpy
import sys
import traceback
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import TYPE_CHECKING

from modelviz.graphlib.base.code_owners import is_ours
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.notebooks import is_notebook, read_notebook
from modelviz.graphlib.frontends.common.request import Script
from modelviz.graphlib.frontends.common.user_code import run_file
from modelviz.graphlib.frontends.torch.script.threads import Threads
from modelviz.graphlib.guard.guard import Guard, guarded
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.guard.stopping import Stopper
from modelviz.graphlib.ir.model import Model

if TYPE_CHECKING:
    from modelviz.graphlib.frontends.torch.script.watch import Watch


def model_of_script(target: str, script: Script) -> Model:
    """Only for a process that ends afterwards: the script's changes to it are not undone."""
    with guarded() as guard:
        model = _watched(target, script, guard)
    return model._replace(diagnostics=[*model.diagnostics, *guard.notes])


def _watched(target: str, script: Script, guard: Guard) -> Model:
    start, threads, stopper = os.getcwd(), Threads(), Stopper()
    watches: list[Watch] = []
    failure: BaseException | None = None
    with ExitStack() as stack:
        patches = stack.enter_context(Patches(lambda: not threads.is_another()))

        def watch(torch: ModuleType) -> None:
            from modelviz.graphlib.frontends.torch.script.watch import Watch

            watches.append(Watch(patches, stack, stopper, threads))

        patches.on_import("torch", watch)
        try:
            with stopper.running():
                _run(target, script)
        except (Exception, SystemExit) as error:
            is_an_end = isinstance(error, SystemExit) and not error.code
            failure = None if is_an_end or stopper.has_stopped else error
    _flush_open_files()
    os.chdir(start)
    if failure and guard.is_behind(failure):
        _print_traceback(failure)
        raise ModelvizError(
            f"{target} needs something that modelviz holds back; to let a write through, give --allow-write PATH"
        )
    if watches and (model := watches[0].model(target, failure)):
        return model
    if failure is None:
        if excuse := threads.excuse():
            raise ModelvizError(f"{target} was not checked{excuse}")
        raise ModelvizError(f"{target} ended without calling a PyTorch model, so there is nothing to check")
    if isinstance(failure, SystemExit):
        why = f"with status {failure.code}" if isinstance(failure.code, int) else f"saying {failure.code!s}"
        raise ModelvizError(f"{target} exited {why} before it called a model")
    _print_traceback(failure)
    raise ModelvizError(f"{target} failed with {type(failure).__name__} before it called a model")


def _run(target: str, script: Script) -> None:
    """As `python SCRIPT` or `python -m MODULE` would."""
    sys.argv = [target, *script.arguments]
    sys.path.insert(0, os.getcwd() if script.is_module else os.path.dirname(os.path.realpath(target)))
    if script.is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        module = sys.modules["__main__"] = ModuleType("__main__")
        module.__file__ = os.path.abspath(target)
        if is_notebook(target):
            _run_notebook(target, module)
        else:
            run_file(target, module, {})


def _run_notebook(path: str, module: ModuleType) -> None:
    code = read_notebook(path).code
    linecache.cache[path] = len(code), None, code.splitlines(True), path
    vars(module)["display"] = print
    exec(compile(code, path, "exec", dont_inherit=True), vars(module))


def _flush_open_files() -> None:
    """Python would do this as it ends, but the worker's process ends abruptly."""
    for item in gc.get_objects():
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                item.flush()


def _print_traceback(error: BaseException) -> None:
    entry = error.__traceback__
    while entry and (is_ours(file := entry.tb_frame.f_code.co_filename) or "runpy" in file):
        entry = entry.tb_next
    traceback.print_exception(type(error), error, entry)
