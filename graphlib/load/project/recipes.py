"""The ways to build a class: as the project's own calls and configs do, and then by guesses."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.frontends import jax
from modelviz.graphlib.frontends.common.config_object import Config
from modelviz.graphlib.load.project import guessed_arguments
from modelviz.graphlib.load.project.configs import CONFIG_NAMES, Configs
from modelviz.graphlib.load.project.importer import Importer
from modelviz.graphlib.load.project.index import classes_in
from modelviz.graphlib.load.project.scope import Scope
from modelviz.graphlib.load.project.sites import Site, calls_of
from modelviz.graphlib.load.project.stand_in import holds_a_stand_in
from modelviz.graphlib.load.project.time_limit import TooSlow, time_limit

_MOST_SITES, _MOST_USES = 3, 2
_SECONDS_FOR_AN_ARGUMENT = 5
_PLAIN = (int, float, str, bool, type(None))
_VARIADIC = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)


class Argument(NamedTuple):
    value: Any
    text: str
    is_a_guess: bool = False


class Example(NamedTuple):
    """What the project calls the model with."""

    args: list[Any]
    kwargs: dict[str, Any]
    is_a_guess: bool


class Recipe(NamedTuple):
    arguments: dict[str, Argument]
    examples: Callable[[], Iterator[Example]] = lambda: iter(())
    is_made_up: bool = False

    @property
    def is_the_projects(self) -> bool:
        return not any(each.is_a_guess for each in self.arguments.values())


class Recipes:
    def __init__(self, cls: type, path: str, importer: Importer, configs: Configs) -> None:
        self._cls, self._path, self._importer, self._configs = cls, path, importer, configs
        self.node = classes_in(importer.sources.tree(path)).get(cls.__name__)
        self.parameters = parameters_of(cls)
        self._keys = jax.keys_for(cls)
        """The random keys of a JAX module, which its front end supplies."""
        self._required = [
            name
            for name, each in self.parameters.items()
            if each.default is each.empty and name not in self._keys
        ]

    def __iter__(self) -> Iterator[Recipe]:
        yield from self._from_configs()
        sites = (
            site for site in calls_of(self._cls.__name__, self._importer, self._path) if self._builds_it(site)
        )
        recipes = [self._from(site) for site in islice(sites, _MOST_SITES)]
        yield from sorted(recipes, key=lambda recipe: not recipe.is_the_projects)
        for attempt in range(guessed_arguments.ATTEMPTS):
            arguments = self._completed({}, attempt)
            has_settings = any(
                isinstance(each.value, Config) and not each.is_a_guess for each in arguments.values()
            )
            yield Recipe(arguments, is_made_up=not has_settings)

    # From the project

    def _from_configs(self) -> Iterator[Recipe]:
        decorators = (
            each for decorator in getattr(self.node, "decorator_list", ()) for each in ast.walk(decorator)
        )
        keys = [str(each.value) for each in decorators if isinstance(each, ast.Constant)]
        for _, values in islice(self._configs.naming([self._cls.__name__, *keys]), 1):
            given = {
                key: Argument(values[key], repr(values[key])) for key in self.parameters if key in values
            }
            if given:
                yield Recipe(self._completed(given, 0), self._any_examples)

    def _scope(self, site: Site) -> Scope:
        return site.scope(self._importer, self._configs.for_a_function(site.path))

    def _builds_it(self, site: Site) -> bool:
        is_a_name = all(
            isinstance(each, ast.Name | ast.Attribute | ast.Load) for each in ast.walk(site.node.func)
        )
        return is_a_name and self._value(site.node.func, self._scope(site)).value is self._cls

    def _value(self, node: ast.expr, scope: Scope) -> Argument:
        """Its value is `...` if it can't be worked out."""
        doubts = self._importer.doubts.count
        try:
            with time_limit(_SECONDS_FOR_AN_ARGUMENT):
                value = scope.evaluate(node)
        except (Exception, SystemExit, TooSlow):  # it is the user's code, run without its data
            value = ...
        is_written_out = all(not isinstance(each, ast.Name) for each in ast.walk(node))
        is_a_guess = not is_written_out and (scope.has_doubts() or self._importer.doubts.count > doubts)
        return Argument(value, spelled(value) or ast.unparse(node), is_a_guess)

    def _arguments_at(self, site: Site) -> tuple[list[Argument], dict[str, Argument], bool]:
        """Those by position, those by name, and whether these are all."""
        scope, is_whole = self._scope(site), True
        ordered: list[Argument] = []
        named: dict[str, Argument] = {}
        for node in site.node.args[site.skipped :]:
            found = self._value(getattr(node, "value") if isinstance(node, ast.Starred) else node, scope)  # noqa: B009
            if not isinstance(node, ast.Starred):
                ordered.append(found)
            elif is_whole := isinstance(found.value, list | tuple):
                ordered += (Argument(each, repr(each), found.is_a_guess) for each in found.value)
            else:
                break
        for keyword in site.node.keywords:
            found = self._value(keyword.value, scope)
            if keyword.arg:
                named[keyword.arg] = found
            elif isinstance(found.value, Mapping):
                named |= {
                    key: Argument(each, repr(each), found.is_a_guess) for key, each in found.value.items()
                }
            else:
                is_whole = False
        return ordered, named, is_whole

    def _from(self, site: Site) -> Recipe:
        ordered, named, is_whole = self._arguments_at(site)
        given = {
            name: each
            for name, each in (*zip(self.parameters, ordered), *named.items())
            if name not in self._keys
        }
        known = {name: each for name, each in given.items() if _is_known(each.value)}
        if not is_whole or len(known) < len(given):  # a default is not what the project passes there
            known = {name: each._replace(is_a_guess=True) for name, each in known.items()}
            lost = [self.parameters[name] for name in given.keys() - known.keys() if name in self.parameters]
            for each in (each for each in lost or self.parameters.values() if each.default is not each.empty):
                known.setdefault(
                    each.name,
                    Argument(each.default, "", True) if each.default != [] else self._guess(each.name, 0),
                )
        return Recipe(self._completed(known, 0), lambda: self._examples(site))

    def _examples(self, site: Site) -> Iterator[Example]:
        for use in islice(site.uses(), _MOST_USES):
            ordered, named, is_whole = self._arguments_at(use)
            every = [*ordered, *named.values()]
            if is_whole and all(_is_known(each.value) for each in every):
                kwargs = {name: each.value for name, each in named.items()}
                yield Example(
                    [each.value for each in ordered], kwargs, any(each.is_a_guess for each in every)
                )

    def _any_examples(self) -> Iterator[Example]:
        """They may be for a model that was built with other numbers."""
        for site in islice(
            filter(self._builds_it, calls_of(self._cls.__name__, self._importer, self._path)), 2
        ):
            yield from (each._replace(is_a_guess=True) for each in self._examples(site))

    # By guesses

    def _completed(self, given: dict[str, Argument], attempt: int) -> dict[str, Argument]:
        hollow = [
            name for name, each in self.parameters.items() if type(each.default) is list and not each.default
        ]
        missing = [name for name in (*self._required, *(hollow if attempt else ())) if name not in given]
        section = self._configs.covering(missing, self._path) if missing and not attempt else None
        for name in missing:
            if (fields := self._fields_read(name)) or CONFIG_NAMES.fullmatch(name):
                given[name] = self._config(name, fields, attempt)
            elif section and section.values.get(name) is not None:
                given[name] = Argument(section.values[name], repr(section.values[name]), True)
            else:
                given[name] = self._guess(name, attempt)
        return given

    def _guess(self, name: str, attempt: int) -> Argument:
        return Argument(*guessed_arguments.guess(name, self._annotation(name), self.node, attempt), True)

    def _annotation(self, name: str) -> str:
        annotation = self.parameters[name].annotation
        return (
            "" if annotation is inspect.Parameter.empty else getattr(annotation, "__name__", str(annotation))
        )

    def _fields_read(self, name: str) -> set[str]:
        """What the class reads of an argument, as `config.width` or `config["width"]`. A method call is no field."""
        nodes = list(ast.walk(self.node)) if self.node else []
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        fields = {
            node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
            for node in nodes
            if isinstance(node, ast.Attribute | ast.Subscript) and id(node) not in called
            if ast.unparse(node.value) in (name, f"self.{name}")
        }
        return {each for each in fields if isinstance(each, str)} - {"shape", "weight", "device", "dtype"}

    def _config(self, name: str, fields: set[str], attempt: int) -> Argument:
        with suppress(KeyError):
            kind = self._importer.scope_of(self._path).value_of(self._annotation(name))
            if isinstance(kind, type) and home_of(kind) != "builtins" and (made := self._instance_of(kind)):
                return made
        # A class that only hands its config on is taken to need what the rest of its file reads.
        fields = fields or set(re.findall(rf"\b{name}\.(\w+)", self._importer.sources.text(self._path)))
        section = self._configs.covering(fields, self._path)
        for kind in () if section else self._dataclasses():
            if fields & {each.name for each in dataclasses.fields(kind)} and (
                made := self._instance_of(kind)
            ):
                return made._replace(is_a_guess=True)
        values = section.values if section else Config()
        lacking = [each for each in self._fields_read(name) if each not in values]
        values.update({each: guessed_arguments.guess(each, "", None, attempt)[0] for each in lacking})
        return Argument(values, "", bool(lacking) or not section)

    def _dataclasses(self) -> Iterator[Any]:
        for path in (self._path, *self._importer.sources.mentioning("dataclass")):
            names = classes_in(self._importer.sources.tree(path)) if path.endswith(".py") else ()
            for name in (each for each in names if each.endswith(("Config", "Args"))):
                yield from filter(
                    dataclasses.is_dataclass, [getattr(self._importer.module(path), name, None)]
                )

    def _instance_of(self, kind: type) -> Argument | None:
        path = self._importer.paths.get(home_of(kind), self._path)
        for recipe in Recipes(kind, path, self._importer, self._configs) if kind is not self._cls else ():
            with suppress(Exception):  # it is the user's code
                value = kind(**{name: each.value for name, each in recipe.arguments.items()})
                return Argument(value, call_of(kind.__name__, recipe.arguments), not recipe.is_the_projects)
        return None


def parameters_of(cls: type) -> dict[str, inspect.Parameter]:
    """Those of the constructor. One that only passes `*args, **kwargs` on takes those of its base."""
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base) and not home_of(base).startswith("torch.nn.modules.module"):
            every = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            if (named := {each.name: each for each in every if each.kind not in _VARIADIC}) or not every:
                return named
    return {}


def call_of(name: str, arguments: Mapping[str, Argument]) -> str:
    """An argument with no text has its default, or is a config, which `--set` gives."""
    return f"{name}({', '.join(f'{key}={each.text}' for key, each in arguments.items() if each.text)})"


def spelled(value: Any) -> str | None:
    """Source text for plain data and for a dataclass of it."""
    if type(value) in _PLAIN:
        return repr(value)
    is_a_dataclass = dataclasses.is_dataclass(type(value))
    parts = (
        [getattr(value, each.name, None) for each in dataclasses.fields(value)] if is_a_dataclass else value
    )
    if type(value) in (list, tuple) or parts is not value:
        return repr(value) if all(map(spelled, parts)) else None
    return None


def _is_known(value: Any) -> bool:
    return value is not ... and not holds_a_stand_in(value)
