"""Puts our functions in place of other libraries' for a while, and then puts theirs back."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from modelviz.graphlib.base.code_owners import within_library

StandIn = Callable[..., Any]
"""Takes the function that it stands in for, and then that function's arguments."""

Survey = Mapping[str, frozenset[int]]
"""The identities of the members of each module that `wrap_everywhere` searches."""

_identity: Callable[[object], int] = object.__hash__
"""As `id`, each call of which wakes the guard's audit hook."""


class Patches(ExitStack):
    """Every patch is undone on exit. A stand-in is used only by the threads for which `applies()` is true."""

    def __init__(self, applies: Callable[[], bool]) -> None:
        super().__init__()
        self._applies = applies
        self._waiting: dict[str, list[Callable[[Any], None]]] = {}
        self._gathered: dict[Any, StandIn] | None = None
        self._is_over = False
        self.callback(setattr, self, "_is_over", True)

    def applies(self) -> bool:
        return not self._is_over and self._applies()

    def replace(self, holder: Any, name: str, value: object) -> None:
        """For every thread."""
        if name in vars(holder):
            self.callback(setattr, holder, name, vars(holder)[name])
        else:  # it is inherited
            self.callback(delattr, holder, name)
        setattr(holder, name, value)

    def wrap(self, holder: Any, name: str, stand_in: StandIn) -> None:
        if hasattr(holder, name):
            self.replace(holder, name, self.wrapper(getattr(holder, name), stand_in))

    def wrap_everywhere(self, stand_ins: dict[Any, StandIn]) -> None:
        """Wrap functions under each name that they have, such as the one that `from os import remove` made.

        The installed packages are not searched: they have thousands of modules.
        """
        if self._gathered is not None:
            self._gathered.update(stand_ins)
        else:
            self._wrap_everywhere(stand_ins, None)

    @contextmanager
    def in_one_search(self, survey: Survey | None = None) -> Iterator[None]:
        """The calls of `wrap_everywhere` wait until this ends, since each search of the modules takes a while."""
        gathered: dict[Any, StandIn] = {}
        self._gathered = gathered
        try:
            yield
        finally:
            self._gathered = None
        self._wrap_everywhere(gathered, survey)

    def _wrap_everywhere(self, stand_ins: dict[Any, StandIn], survey: Survey | None) -> None:
        # Unlike a plain function, a partial doesn't become a method when a class holds it. Nor does a builtin.
        wrappers = [
            (
                original,
                functools.update_wrapper(functools.partial(self.wrapper(original, stand_in)), original),
            )
            for original, stand_in in stand_ins.items()
        ]
        before = set(sys.modules)
        if survey is None:
            searched = list(filter(_is_searched, before))
        else:
            wanted = set(map(id, stand_ins))
            searched = [name for name, members in survey.items() if not members.isdisjoint(wanted)]
        _swap(searched, wrappers)
        originals = [(wrapper, original) for original, wrapper in wrappers]
        self.callback(lambda: _swap([*searched, *(set(sys.modules) - before)], originals))

    def on_import(self, name: str, install: Callable[[Any], None]) -> None:
        """Call `install` with the module now, or else as soon as it has been imported."""
        if name in sys.modules:
            install(sys.modules[name])
            return
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            self.callback(sys.meta_path.remove, self)
        self._waiting.setdefault(name, []).append(install)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Python's import system asks this of everything in `sys.meta_path`."""
        installs = self._waiting.pop(name, None)
        if installs is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._waiting[name] = installs
        if spec and spec.loader and spec.has_location and not isinstance(spec.loader, type):
            run = spec.loader.exec_module

            def run_and_install(module: ModuleType) -> None:
                run(module)
                for install in () if self._is_over else installs:
                    install(module)

            spec.loader.exec_module = run_and_install  # type: ignore[method-assign]
        return spec

    def wrapper(self, original: Callable[..., Any], stand_in: StandIn) -> Callable[..., Any]:
        @functools.wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return stand_in(original, *args, **kwargs) if self.applies() else original(*args, **kwargs)

        return wrapper


def survey_modules() -> Survey:
    """For a process that is about to fork. A copy that read the modules itself would have to copy their memory."""
    searched = filter(_is_searched, list(sys.modules))
    return {name: frozenset(map(id, list(_members(name).values()))) for name in searched}


def _is_searched(name: str) -> bool:
    top = name.partition(".")[0]
    if top in ("posix", "nt", "_io", "importlib"):  # the import system's own copies
        return False
    return not within_library(_members(name).get("__file__") or "")


def _members(name: str) -> dict[str, Any]:
    module = sys.modules.get(name)
    if not issubclass(type(module), ModuleType):
        return {}
    members: dict[str, Any] = object.__getattribute__(module, "__dict__")  # without waking a lazy module
    return members


def _swap(modules: Iterable[str], pairs: Iterable[tuple[object, object]]) -> None:
    instead = {_identity(old): new for old, new in pairs}
    for members in map(_members, modules):
        if not instead.keys().isdisjoint(map(_identity, list(members.values()))):
            held = ((name, _identity(value)) for name, value in list(members.items()))
            members.update({name: instead[key] for name, key in held if key in instead})
