"""The surroundings in which a project's classes are built: lazy modules, no weights, no command line, no download."""

from __future__ import annotations

import argparse
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from modelviz.graphlib.base.errors import Unavailable
from modelviz.graphlib.frontends import jax
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.user_code import give_whole_paths
from modelviz.graphlib.frontends.torch import require_torch
from modelviz.graphlib.guard.guard import guarded
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.load.project.configs import Configs, with_no_command_line
from modelviz.graphlib.load.project.importer import Importer
from modelviz.graphlib.load.project.index import ModuleClass, Sources, uses_jax

_NO_WEIGHTS: dict[str, Any] = {}


class Session:
    def __init__(self, sources: Sources, classes: Sequence[ModuleClass]) -> None:
        self._needs_torch = not all(uses_jax(sources, each) for each in classes)
        self.importer = Importer(sources)
        self.configs = Configs(self.importer)

    @contextmanager
    def opened(self) -> Iterator[None]:
        if self._needs_torch:
            require_torch()
            importlib.import_module("modelviz.graphlib.frontends.torch.building")
        start = os.getcwd()
        with guarded() as guard, Patches(guard.patches.applies) as patches:
            patches.callback(self.importer.forget)
            patches.callback(os.chdir, start)
            patches.replace(sys, "argv", sys.argv[:1])
            patches.wrap(argparse.ArgumentParser, "parse_known_args", with_no_command_line)
            patches.wrap(importlib, "import_module", self._import_module)
            give_whole_paths(patches)
            patches.on_import(
                "multiprocessing.process", lambda it: patches.wrap(it.BaseProcess, "start", self._start)
            )
            _download_nothing(patches)
            yield

    def building(self) -> AbstractContextManager[None]:
        if not self._needs_torch:
            return nullcontext()
        from modelviz.graphlib.frontends.torch.building import building

        return building([], _refuse, sys._getframe(1))

    def _import_module(self, real: Callable[..., Any], name: str, package: str | None = None) -> Any:
        if file := self.importer.paths.get(sys._getframe(2).f_globals.get("__name__", "")):
            bare = name.lstrip(".")
            return self.importer.import_(file, bare, parts=["*"], level=len(name) - len(bare))
        return real(name, package)

    def _start(self, real: Callable[..., Any], process: object) -> None:
        """A project's own workers would get stand-ins for its data, and it would wait for them in vain."""
        if sys._getframe(2).f_globals.get("__name__") in self.importer.paths:
            _refuse("it starts a process")
        real(process)

    def load_what_forward_needs(self, model: Any) -> None:
        """Now, since a module-level tensor that was first made during a trace would be a made-up one."""
        if not jax.claims(Target(value=model)):
            self._load_what_is_named([(kind, "forward") for kind in set(map(type, model.modules()))])

    def load_what_jax_needs(self, cls: type) -> None:
        """The same before a module of Flax or Equinox is built, since its constructor is traced too."""
        methods = ("__init__", "__post_init__", "setup", "__call__")
        self._load_what_is_named([(cls, name) for name in methods], methods)

    def _load_what_is_named(self, waiting: list[tuple[Any, str]], always: Sequence[str] = ()) -> None:
        seen: set[object] = set()
        while waiting:
            holder, name = waiting.pop()
            is_ours = getattr(holder, "__name__" if isinstance(holder, ModuleType) else "__module__", "")
            if (holder, name) in seen or is_ours not in self.importer.paths:
                continue
            seen.add((holder, name))
            bases = getattr(holder, "__mro__", [holder])
            for found in (getattr(base, name, None) for base in bases):
                function = getattr(found, "fget", found)
                function = inspect.unwrap(function) if callable(function) else None
                if isinstance(function, FunctionType) and function.__module__ in self.importer.paths:
                    home = sys.modules[function.__module__]
                    words = {*_names_in(function.__code__), *always}
                    others = [
                        each for word in words if isinstance(each := _value(home, word), ModuleType | type)
                    ]
                    waiting += ((each, word) for each in (holder, home, *others) for word in words)


def _value(module: ModuleType, name: str) -> Any:
    with suppress(KeyError):
        return vars(module)["__builtins__"].value_of(name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        yield from _names_in(each) if isinstance(each, CodeType) else ()


def _refuse(why: str) -> NoReturn:
    raise Unavailable(f"it needs code that is not run, where {why}")


def _download_nothing(patches: Patches) -> None:
    """A backbone that asks for trained weights is built without them."""

    def load(real: Callable[..., Any], module: Any, weights: Any, *args: Any, **kwargs: Any) -> Any:
        return None if weights is _NO_WEIGHTS else real(module, weights, *args, **kwargs)

    def give_none(*args: Any, **kwargs: Any) -> Any:
        return _NO_WEIGHTS

    def on(module: str, holder: str, name: str, stand_in: Callable[..., Any]) -> None:
        patches.on_import(module, lambda it: patches.wrap(getattr(it, holder, it), name, stand_in))

    on("torch.nn", "Module", "load_state_dict", load)
    on("torch.hub", "", "load_state_dict_from_url", give_none)
    on("torch.utils.model_zoo", "", "load_url", give_none)
    on("torchvision.models._api", "WeightsEnum", "get_state_dict", give_none)
    on("timm.models._builder", "", "load_pretrained", give_none)
    for name in "download_url_to_file", "load":
        on("torch.hub", "", name, lambda *args, **kwargs: _refuse("it downloads"))
    patches.on_import("huggingface_hub.constants", lambda it: patches.replace(it, "HF_HUB_OFFLINE", True))
