"""Imports a project's own files as modules that run lazily, wherever its scripts expect to find them."""

from __future__ import annotations

import ast
import builtins
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from modelviz.graphlib.load.project.index import Sources
from modelviz.graphlib.load.project.scope import Scope
from modelviz.graphlib.load.project.stand_in import Doubts


class Importer:
    def __init__(self, sources: Sources) -> None:
        self.sources, self.doubts = sources, Doubts()
        self.paths: dict[str, str] = {}
        """For the `__module__` of a class, its file."""
        self._modules: dict[str, ModuleType] = {}
        self._found: dict[tuple[str, str], str | None] = {}

    def scope_of(self, path: str) -> Scope:
        scope: Scope = self.module(path).__builtins__
        return scope

    def scope_for(self, path: str, tree: ast.Module) -> Scope:
        """For an example in a document, which nothing imports."""
        return Scope(
            f"<{path}>", tree.body, {"__name__": "__example__"}, partial(self.import_, path), self.doubts
        )

    def module(self, path: str) -> ModuleType:
        """`path` is a file, or a folder that has no __init__.py. Two projects' `models` must not clash."""
        path = os.path.abspath(path) if os.path.isabs(self.sources.root) else os.path.relpath(path)
        if path in self._modules:
            return self._modules[path]
        name = f"_project_{len(sys.modules)}_{PurePath(path).stem}"
        module = sys.modules[name] = self._modules[path] = ModuleType(name)
        is_a_file = os.path.isfile(path)
        statements = self.sources.tree(path).body if is_a_file else []
        if is_a_file:
            module.__file__, self.paths[name] = os.path.abspath(path), path
            linecache.cache[path] = (
                0,
                None,
                [f"{line}\n" for line in self.sources.text(path).split("\n")],
                path,
            )
            linecache.cache[module.__file__] = linecache.cache[path]
        scope = Scope(path, statements, vars(module), partial(self.import_, path), self.doubts)
        folder = path if not is_a_file else os.path.dirname(path) if path.endswith("__init__.py") else None

        def attribute(name: str) -> Any:
            try:
                if not (name.startswith("__") or name in scope):  # else it is one of Python's own
                    return scope.value_of(name)
            except KeyError:
                pass
            if folder is not None and (file := _file_of(os.path.join(folder, name))):
                return self.module(file)
            problem = self.sources.problems.get(path)
            raise AttributeError(
                f"{path} can't be parsed ({problem})" if problem else f"{path} has no {name!r}"
            )

        vars(module)["__getattr__"] = attribute
        return module

    def import_(
        self,
        file: str,
        name: str,
        globals: Any = None,
        locals: Any = None,
        parts: Sequence[str] = (),
        level: int = 0,
    ) -> Any:
        """`__import__`, as the code in `file` calls it."""
        steps = name.split(".") if name else []
        if level:
            base: str | None = os.path.join(os.path.dirname(file), *[os.pardir] * (level - 1))
        elif (base := self._base_for(os.path.dirname(file), name)) is None:
            return builtins.__import__(name, None, None, parts, 0)
        found = _file_of(os.path.join(base or os.curdir, *(steps if parts else steps[:1])))
        if found is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return self.module(found)

    def forget(self) -> None:
        for module in self._modules.values():
            sys.modules.pop(module.__name__, None)

    def define_all(self) -> None:
        """Every definition of the files that are loaded, and of those that add to a registry."""
        registering = [path for path in self.sources.mentioning("register") if path.endswith(".py")]
        for path in {*registering, *self.paths.values()}:
            self.scope_of(path).define_all()

    def _base_for(self, folder: str, name: str) -> str | None:
        """The folder in which the project has a module of this name. None if the import is a library's."""
        if (folder, name) not in self._found:
            self._found[folder, name] = next(self._bases(folder, name), None)
        return self._found[folder, name]

    def _bases(self, folder: str, name: str) -> Iterator[str]:
        steps = name.split(".")
        is_installed = steps[0] in sys.stdlib_module_names or _is_installed(steps[0])
        around = [each for each in map(str, (Path(folder), *Path(folder).parents)) if self._is_inside(each)]
        for base in (
            place for each in (*around, self.sources.root) for place in (each, os.path.join(each, "src"))
        ):
            found = _file_of(os.path.join(base, *steps))
            is_a_package = os.path.isfile(os.path.join(base, "__init__.py"))
            is_shadowed = steps[0] in sys.stdlib_module_names or is_a_package or os.path.isdir(found or "")
            if found and not (is_installed and (is_shadowed or steps[0] in sys.modules)):
                yield base
        if not is_installed:  # a script may add any folder to `sys.path`
            endings = tuple(os.sep + os.path.join(*steps) + end for end in (".py", f"{os.sep}__init__.py"))
            matches = [(path, end) for path in self.sources.code for end in endings if path.endswith(end)]
            matches.sort(key=lambda match: -len(os.path.commonprefix([match[0], folder])))
            yield from (path.removesuffix(end) for path, end in matches)
            if os.path.basename(os.path.abspath(self.sources.root)) == steps[0]:
                yield os.path.join(self.sources.root, os.pardir)

    def _is_inside(self, folder: str) -> bool:
        return Path(os.path.abspath(folder)).is_relative_to(os.path.abspath(self.sources.root))


def _file_of(stem: str) -> str | None:
    files = (os.path.join(stem, "__init__.py"), f"{os.path.normpath(stem)}.py")
    return next(filter(os.path.isfile, files), stem if os.path.isdir(stem) else None)


def _is_installed(package: str) -> bool:
    return PathFinder.find_spec(package, [each for each in sys.path if os.path.isabs(each)]) is not None
