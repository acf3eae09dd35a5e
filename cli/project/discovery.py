"""Works out which files to check, from the paths that are named and the project's settings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

from modelviz.cli.project.settings import Listed, Settings
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.load.front_ends import suffixes
from modelviz.graphlib.load.naming import read_name
from modelviz.graphlib.load.project.files import CODE, is_searched
from modelviz.graphlib.load.target import config_in
from modelviz.render.text.outcome import Failure

_SUFFIXES = tuple(suffixes(only_in_folders=True))


class Target(NamedTuple):
    path: str
    request: Request = Request()
    """The inputs and vars that the settings give it."""
    found: bool = False
    """It was met in a folder, and may be no model."""
    variant: str = ""
    """The inputs and vars that the settings give it, in words."""
    is_one_of_several: bool = False
    """The settings ask for other runs of the same model."""
    stands_for: str | None = None
    """The named folder whose config.json this is. It is the folder's model if nothing else there is one."""


class Finder:
    def __init__(self, settings: Settings) -> None:
        self.failures: list[Failure] = []
        """The folders that could not be read."""
        self.folders: list[str] = []
        """The folders that were searched."""
        self.places: list[str] = []
        """Where to look for PyTorch modules: the folders that hold Python, and the files that name no model."""
        self._settings = settings
        self._listed: dict[str, list[Listed]] = {}
        for entry in settings.models:
            self._listed.setdefault(_identity(entry.path), []).append(entry)

    def targets(self, paths: Sequence[str]) -> list[Target]:
        """What `paths` name, or with none, what the settings do. Each file comes once."""
        files: dict[str, Target] = {}
        for path in paths or [entry.path for entry in self._settings.models]:
            if os.path.isdir(path):
                config = config_in(path)
                for file in sorted(self._walk(path), key=lambda file: file == config):
                    stands_for = path if file == config else None
                    files.setdefault(_identity(file), Target(file, found=True, stands_for=stands_for))
            elif self._names_no_model(path):
                self.places.append(path)
            else:
                files[_identity(path)] = Target(path)
        return [variant for identity, target in files.items() for variant in self._variants(identity, target)]

    def _names_no_model(self, path: str) -> bool:
        if not (path.lower().endswith(CODE) and os.path.isfile(path)) or _identity(path) in self._listed:
            return False
        from modelviz.graphlib.load.project.jobs import names_no_model

        return names_no_model(path)

    def among(self, paths: Sequence[str]) -> list[Target]:
        """The project's own targets, as far as their files are among `paths` or in those folders.

        Any Python file may be imported by any Python model, so with one of those, they are all taken.
        """
        named = {file_of(target.path) for target in self.targets(paths)} | set(map(os.path.realpath, paths))
        has_code, self.places = any(path.lower().endswith(CODE) for path in paths), []
        return [
            each
            for each in self.targets(())
            if file_of(each.path) in named or (has_code and read_name(each.path).is_code)
        ]

    def listed_in(self, file: str) -> list[Target]:
        """The runs of the models that the settings name in `file`. Listing a folder names none."""
        real = os.path.realpath(file)
        return (
            self.targets(paths)
            if (paths := [entry.path for entry in self._settings.models if file_of(entry.path) == real])
            else []
        )

    def _variants(self, identity: str, target: Target) -> list[Target]:
        requests = [entry.request for entry in self._listed.get(identity, ())]
        if requests and all(map(any, requests)) and file_of(target.path) in self._in_listed_folders:
            requests.insert(0, Request())
        several = len(requests) > 1
        own = "its own inputs and vars" if several else ""
        return [Target(target.path, each, False, _words(each) or own, several) for each in requests] or [
            target
        ]

    @cached_property
    def _in_listed_folders(self) -> set[str]:
        """The files that the settings list by listing a folder."""
        folders = [entry.path for entry in self._settings.models if os.path.isdir(entry.path)]
        return {file_of(file) for folder in folders for file in Finder(self._settings)._walk(folder)}

    def _walk(self, top: str) -> Iterator[str]:
        for folder, folders, names in os.walk(top, onerror=self._unreadable):
            self.folders.append(folder)
            folders[:] = sorted(name for name in folders if self._enters(os.path.join(folder, name)))
            for name in sorted(names):
                path = os.path.join(folder, name).removeprefix(os.curdir + os.sep)
                if name.lower().endswith(_SUFFIXES) and os.path.isfile(path) and not self.is_excluded(path):
                    yield path
                elif name.lower().endswith(CODE) and top not in self.places:
                    self.places.append(top)

    def _enters(self, folder: str) -> bool:
        return is_searched(folder) and not self.is_excluded(folder)

    def is_within_excluded(self, file: str) -> bool:
        """Whether the settings exclude `file`, or a folder that holds it."""
        top = PurePath(self._settings.folder)
        inside = (each for each in (PurePath(file), *PurePath(file).parents) if top in each.parents)
        return any(self.is_excluded(str(each)) for each in inside)

    def is_excluded(self, path: str) -> bool:
        if not self._settings.exclude:
            return False
        inside = PurePath(os.path.relpath(path, self._settings.folder))
        return any(
            fnmatchcase(spelling, pattern)
            for pattern in self._settings.exclude
            for spelling in (str(inside), inside.name)
        )

    def _unreadable(self, error: OSError) -> None:
        self.failures.append(Failure(error.filename, f"can't read {error.filename}: {error.strerror}"))


def file_of(target: str) -> str:
    name = read_name(target)
    if name.kind == "module":
        from modelviz.graphlib.load.python_file import file_of_module

        return os.path.realpath(file_of_module(name.source) or name.source)
    return os.path.realpath(name.source)


def _identity(target: str) -> str:
    """The same for every spelling of one model."""
    return f"{file_of(target)}:{read_name(target).member or 'model'}"


def _words(request: Request) -> str:
    pairs = [
        *request.vars.items(),
        *request.inputs.items(),
        *((k, repr(v)) for k, v in request.values.items()),
    ]
    return ", ".join(f"{name}={value}" for name, value in pairs)
