"""What a front end is given, and what it has to offer. `load/front_ends.py` lists them."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any, Protocol

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.source_text import text_of
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model


class NotAModel(Exception):
    """A YAML or JSON file that was found in a folder, and is something else."""


@dataclass(eq=False, repr=False)
class Target:
    """A file, or else a live object."""

    path: str = ""
    value: object = None
    found: bool = False
    """The file was met in a folder, and may be no model."""
    unsaved: bytes | None = None
    """What to read in place of the file's content."""

    @cached_property
    def suffix(self) -> str:
        return PurePath(self.path).suffix.lower()

    @cached_property
    def data(self) -> bytes:
        """The file's bytes, up to one more than a model file may have."""
        if self.unsaved is not None:
            return self.unsaved
        with open(self.path, "rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size or limits.FILE_BYTES, limits.FILE_BYTES) + 1)

    def config_with(self, *keys: str) -> dict[str, Any] | None:
        """The file's content, if it is some library's JSON with all these top-level keys."""
        if self.suffix != ".json" or not re.search(f'"{keys[0]}"', text_of(self.data)):
            return None
        config = self._json
        is_ours = "inputs" in config and "layers" in config
        return config if config.keys() >= set(keys) and not is_ours else None

    def is_instance_of(self, package: str, name: str) -> bool:
        """Judged by the names of its classes, so that the package needn't be imported."""
        bases = type(self.value).__mro__
        return any(base.__name__ == name and home_of(base).partition(".")[0] == package for base in bases)

    @cached_property
    def _json(self) -> dict[str, Any]:
        with suppress(
            ValueError, RecursionError
        ):  # then the model file's reader says what is wrong, and where
            content = json.loads(self.data)
            return content if isinstance(content, dict) else {}
        return {}


class FrontEnd(Protocol):
    """A front end is a package with these three names. Importing it imports no framework."""

    SUFFIXES: dict[str, bool]
    """Those of the files that are always its own, each with whether to look for it in folders."""

    def claims(self, target: Target) -> bool: ...

    def load(self, target: Target, request: Request) -> Model:
        """Raises `Malformed` if the target gives no model at all."""
