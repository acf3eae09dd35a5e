"""A project's settings: the defaults of its command lines, and each section of its YAML, JSON and TOML files."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.config_object import SUFFIXES, Config, as_config, read_config
from modelviz.graphlib.load.project.importer import Importer
from modelviz.graphlib.load.project.sites import calls_of, nearness
from modelviz.graphlib.load.project.stand_in import holds_a_stand_in

CONFIG_NAMES = re.compile(r"(\w+_)?(configs?|cfg|conf|args|opts?|options|hparams|hps?|params|settings|h)")
_LARGEST = 200_000
"""A larger file holds data."""
_NAMING_KEYS = ("name", "type", "_target_", "target", "class_path", "class", "arch", "model", "model_name")
_ARGUMENT_KEYS = ("params", "args", "init_args", "kwargs")


class Section(NamedTuple):
    path: str
    values: Config


class Configs:
    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        self._sections: dict[str, list[Section]] = {}

    def naming(self, names: Collection[str]) -> Iterator[Section]:
        """The sections that say which class they are for, by its name or by its key in a registry."""
        for path, values in self._in_files(names, least=1):
            said = (values[key] for key in _NAMING_KEYS if isinstance(values.get(key), str))
            if any(word.rpartition(".")[2] in names for word in said):
                inner = (values[key] for key in _ARGUMENT_KEYS if isinstance(values.get(key), Config))
                yield Section(path, next(inner, values))

    def covering(self, keys: Collection[str], near: str) -> Section | None:
        """A copy of the section that has the most of `keys`, if one has at least half. Of several, the nearest."""
        least = (max(len(keys), 1) + 1) // 2
        sections = [*self._on_command_lines, *self._in_files(keys, least)]
        best = max(
            sections,
            key=lambda each: (len(each.values.keys() & keys), nearness(each.path, near)),
            default=None,
        )
        if best is None or len(best.values.keys() & keys) < least:
            return None
        return best._replace(values=as_config(best.values))

    def for_a_function(self, path: str) -> Callable[[str], Any]:
        """What an argument such as `args` holds, in a function of that file."""

        def config_for(name: str) -> Any:
            if not CONFIG_NAMES.fullmatch(name):
                return None
            section = self.covering(
                set(re.findall(rf"\b{name}\.(\w+)", self._importer.sources.text(path))), path
            )
            return section and section.values

        return config_for

    def _in_files(self, words: Collection[str], least: int) -> Iterator[Section]:
        """Parsing is slow, and a project may have thousands, so only a file with `least` of the words is read."""
        for path in self._paths:
            text = self._importer.sources.text(path).replace("\0", "")  # UTF-16 too
            if sum(word in text for word in words) >= least:
                if path not in self._sections:
                    self._sections[path] = []
                    with suppress(ModelvizError):
                        self._sections[path] += (
                            Section(path, each) for each in _sections_of(read_config(path))
                        )
                yield from self._sections[path]

    @cached_property
    def _paths(self) -> list[str]:
        paths = []
        for path in self._importer.sources.paths:
            if path.lower().endswith(SUFFIXES) and os.path.basename(path) != "pyproject.toml":
                with suppress(OSError):
                    paths += [path] * (os.path.getsize(path) <= _LARGEST)
        return paths

    @cached_property
    def _on_command_lines(self) -> list[Section]:
        sections = []
        for site in (
            *calls_of("parse_args", self._importer, ""),
            *calls_of("parse_known_args", self._importer, ""),
        ):
            statement = site.leading_here()[-1][1]
            scope = site.scope(self._importer, lambda name: None, after=True)
            with suppress(Exception, SystemExit):  # it is the user's code
                if isinstance(statement, ast.Assign):
                    values = scope.value_of(ast.unparse(statement.targets[0]).strip("(").partition(",")[0])
                else:
                    values = scope.evaluate(site.node)
                known = {key: each for key, each in vars(values).items() if not holds_a_stand_in(each)}
                sections.append(Section(site.path, Config(known)))
        return sections


def with_no_command_line(parse: Callable[..., Any], parser: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for argparse's `parse_known_args`. A flag that is required gets its default, or its first choice."""
    for action in parser._actions:
        if (
            action.required
            and action.default is None
            and action.choices
            and not isinstance(action.choices, dict)
        ):
            action.default = next(iter(action.choices))
        action.required = False
    return parse(parser, [], None)


def _sections_of(value: Any) -> Iterator[Config]:
    if isinstance(value, Config):
        yield value
        for each in value.values():
            yield from _sections_of(each)
