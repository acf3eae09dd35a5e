"""Checks one class of a project: builds it in each way that is known, until one finds inputs that it takes."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from modelviz.graphlib.base.code_owners import home_of, is_users
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import Malformed, ModelvizError, Unavailable
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends import jax
from modelviz.graphlib.frontends.common.config_object import Config, arguments_from
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.model import Model, Ref
from modelviz.graphlib.load.front_ends import load_object
from modelviz.graphlib.load.project import guessed_arguments
from modelviz.graphlib.load.project.index import ModuleClass, classes_in
from modelviz.graphlib.load.project.recipes import Argument, Recipe, Recipes, call_of, spelled
from modelviz.graphlib.load.project.results import Checked
from modelviz.graphlib.load.project.session import Session
from modelviz.graphlib.load.project.sites import Site
from modelviz.graphlib.load.project.stand_in import StandIn, reason_of
from modelviz.graphlib.load.project.time_limit import TooSlow, time_limit
from modelviz.graphlib.load.project.undefined import undefined_name, undefined_name_behind

if TYPE_CHECKING:
    from modelviz.graphlib.frontends.torch.inputs.found import Found

_MOST_BUILDS = 3
_MOST_MISSING_FIELDS = 16
_ABOUT_THE_ARGUMENTS = ("unused", "size-condition", "squeeze-all", "no-activation")
"""Warnings that another choice of a guessed argument might well remove."""


class _Built(NamedTuple):
    module: Any
    recipe: Recipe


def check_class(session: Session, subject: ModuleClass, request: Request, seconds: float) -> Checked:
    """Whatever the project's code raises, the class is only skipped."""
    session.importer.doubts.last, start = None, os.getcwd()
    try:
        with time_limit(seconds):
            return _Check(session, subject, request).run()
    except TooSlow:
        return Checked(subject, reason=f"it took more than {seconds:g} s; --timeout sets that limit")
    except (ModelvizError, Malformed, Unavailable) as error:
        return Checked(subject, reason=str(error))
    except Exception as error:
        reason = f"modelviz failed with {type(error).__name__}: {error}; please report this bug"
        return Checked(subject, reason=reason, is_our_bug=True)
    finally:
        os.chdir(start)


class _Check:
    def __init__(self, session: Session, subject: ModuleClass, request: Request) -> None:
        self._session, self._importer, self._subject, self._request = (
            session,
            session.importer,
            subject,
            request,
        )
        self._reasons: list[str] = []
        self._undefined: list[Diagnostic | None] = []
        self._is_jax = False

    def run(self) -> Checked:
        with self._session.building():
            cls = self._class()
            self._is_jax = bool(jax.library_of(cls))
            if self._is_jax:
                self._session.load_what_jax_needs(cls)
            elif not any(home_of(base) == "torch.nn.modules.module" for base in cls.__mro__):
                return Checked(self._subject, is_a_module=False)
            self._recipes = Recipes(cls, self._subject.path, self._importer, self._session.configs)
        for _, (module, recipe) in zip(range(_MOST_BUILDS), self._builds(cls)):
            with self._session.building():
                self._session.load_what_forward_needs(module)
                lack, examples = self._importer.doubts.last, list(recipe.examples())
                self._importer.doubts.last = lack
            finder = "jax.guessing" if self._is_jax else "torch.inputs.found"
            found = import_module(f"modelviz.graphlib.frontends.{finder}").find_inputs(
                module, self._request, examples, self._numbers(recipe)
            )
            is_misbuilt = not self._is_jax and found.trial.is_a_misbuilt_layer and not _guesses_a_list(recipe)
            is_trusted = is_misbuilt or (recipe.is_the_projects and not self._is_in_doubt())
            is_certain = found.is_the_models_fault and is_trusted
            if found.trial.failure and (lack := self._importer.doubts.last):
                self._reasons.insert(0, lack)
                break
            if not found.trial.failure or is_certain:
                return self._checked(module, recipe, found)
            self._reasons.insert(sum(each.startswith("no input") for each in self._reasons), _why_not(found))
            self._undefined.append(undefined_name(found.trial.failure, found.trial.location))
            if found.trial.is_hopeless:
                break
        if error := next(filter(None, self._undefined), None):
            path, name, _ = self._subject
            model = Model(name, diagnostics=[error], path=path, target=f"{path}:{name}", parsed=False)
            return Checked(self._subject, infer(model), is_made_up=True, can_be_named=False)
        return Checked(self._subject, reason=self._reasons[0])

    def _class(self) -> type:
        path, name, _ = self._subject
        tree, scope = self._importer.sources.tree(path), self._importer.scope_of(path)
        if not scope.binds(name):  # it is defined in a function or in another class
            site = Site(classes_in(tree)[name], path, tree, scope)
            scope = site.scope(self._importer, self._session.configs.for_a_function(path), after=True)
        found = scope.value_of(name)
        if isinstance(found, StandIn):
            raise Unavailable(vars(found)["_reason"])
        if not isinstance(found, type):
            raise Unavailable(f"once its file has run, {name} is no class")
        return found

    def _is_in_doubt(self) -> bool:
        """A global of its file, such as a vocabulary's size, may be a guess of ours."""
        return self._importer.scope_of(self._subject.path).has_doubts()

    # Building

    def _builds(self, cls: type) -> Iterator[_Built]:
        recipes, seen = iter(self._recipes), set()
        given = arguments_from(self._request.vars)
        own = {
            key: Argument(each, spelled(each) or "")
            for key, each in given.items()
            if key in self._recipes.parameters
        }
        while True:
            with self._session.building():
                if (recipe := next(recipes, None)) is None:
                    return
                recipe = recipe._replace(arguments=recipe.arguments | own)
                if (key := (call_of("", recipe.arguments), repr(self._settings(recipe)))) in seen:
                    continue
                seen.add(key)
                self._importer.doubts.last = None
                module = self._built(cls, recipe)
            if module is not None:
                yield _Built(module, recipe)

    def _built(self, cls: type, recipe: Recipe) -> Any:
        has_defined_all = False
        for _ in range(_MOST_MISSING_FIELDS):
            try:
                make = partial(cls, **{name: _fresh(each.value) for name, each in recipe.arguments.items()})
                return jax.made(make) if self._is_jax else make()
            except (Exception, SystemExit) as error:
                if self._has_filled_in(error, recipe):
                    continue
                if isinstance(error, LookupError) and not has_defined_all:
                    self._importer.define_all()
                    has_defined_all = True
                    continue
                missing = self._importer.doubts.last if not isinstance(error, Unavailable) else str(error)
                call = call_of(cls.__name__, recipe.arguments)
                fails = f"{call} raises {reason_of(error)}; give its arguments with --set NAME=VALUE"
                self._reasons.append(missing or fails)
                if isinstance(error, NameError):
                    self._undefined.append(undefined_name_behind(error))
                break
        return None

    def _has_filled_in(self, error: BaseException, recipe: Recipe) -> bool:
        """A block further in may read a field that the class itself doesn't."""
        holder, field = getattr(error, "obj", None), getattr(error, "name", None)
        for name, each in recipe.arguments.items():
            if (
                isinstance(holder, Config)
                and isinstance(each.value, Config)
                and field
                and field not in each.value
            ):
                each.value[field] = guessed_arguments.guess(field, "", None, 0)[0]
                recipe.arguments[name] = each._replace(is_a_guess=True)
                return True
        return False

    def _numbers(self, recipe: Recipe) -> dict[str, Any]:
        """By name, the numbers that the class is built from: its arguments, and the fields that it reads."""
        parameters = self._recipes.parameters.items()
        given = {name: each.value for name, each in recipe.arguments.items()}
        numbers = {name: each.default for name, each in parameters if each.default is not each.empty} | given
        globals_ = self._importer.scope_of(self._subject.path).names
        for node in ast.walk(self._recipes.node) if self._recipes.node else ():
            if isinstance(node, ast.Name) and node.id in globals_:
                numbers.setdefault(node.id, globals_[node.id])
            elif isinstance(node, ast.Attribute):
                name = ast.unparse(node.value).removeprefix("self.")
                holder = given.get(name, globals_.get(name))
                fields = holder if isinstance(holder, Config) else getattr(holder, "__dict__", {})
                if node.attr in fields:
                    numbers.setdefault(node.attr, fields[node.attr])
        return {name: each for name, each in numbers.items() if spelled(each)}

    def _settings(self, recipe: Recipe) -> dict[str, str]:
        """What `--set` would give: the fields of each config that the project's loaded files name."""
        texts = [
            self._importer.sources.text(path)
            for path in self._importer.paths.values()
            if path.endswith(".py")
        ]
        texts = [text for text in texts if "def forward" in text] or [""]
        configs = ((name, each.value) for name, each in recipe.arguments.items() if _is_a_config(each.value))
        return {
            f"{name}.{field}": text
            for name, config in configs
            for field, value in (config if isinstance(config, Config) else vars(config)).items()
            if any(str(field) in each for each in texts) and (text := spelled(value))
        }

    # The report

    def _checked(self, module: Any, recipe: Recipe, found: Found) -> Checked:
        request = self._request._replace(inputs=found.request.inputs, values=found.request.values, vars={})
        report = infer(load_object(module, request._replace(causal=None)))
        is_ours = found.is_a_guess or not recipe.is_the_projects
        if is_ours and report.has_errors and not (found.trial.failure or report.our_bug):  # on another path
            error = next(each for each in report.diagnostics if each.severity == "error")
            return Checked(self._subject, reason=_why_not(found, error.message))
        if report.failure and not report.our_bug:
            return Checked(self._subject, reason=report.failure)
        doubted: tuple[str, ...] = () if recipe.is_the_projects else _ABOUT_THE_ARGUMENTS
        doubted += getattr(found, "doubted", ())
        kept = [each for each in report.diagnostics if each.severity != "note" and each.code not in doubted]
        if found.is_a_guess:
            kept = [each for each in kept if not _takes_an_input_for_a_list(each, report.model)]
        errors = [each for each in kept if each.severity == "error"]
        kept = [
            each for each in kept if each not in errors[1:] or each == report.our_bug
        ]  # the rest follow a guess
        path, name, _ = self._subject
        arguments = {key: each for key, each in recipe.arguments.items() if not _is_a_config(each.value)}
        can_be_named = all(self._has_the_names_in(each.text) for each in arguments.values() if each.text)
        target = f"{path}:{call_of(name, arguments) if can_be_named else name}"
        settings, inputs = self._settings(recipe), _inputs(request)
        report = report._replace(
            model=report.model._replace(name=name, path=path, target=target),
            diagnostics=kept,
            variant=", ".join(f"{key}={value}" for key, value in (settings | inputs).items()),
        )
        reached = {pair for kind in (type(module), *found.trial.reached) for pair in self._owners_of(kind)}
        taken = [("inputs", name) for name in self._request.inputs if name in request.inputs]
        taken += [("vars", name) for name in self._request.vars if name.partition(".")[0] in recipe.arguments]
        checked = Checked(self._subject, report, None, sorted(reached), settings, inputs, taken)
        return checked._replace(is_made_up=recipe.is_made_up, can_be_named=can_be_named)

    def _has_the_names_in(self, text: str) -> bool:
        """Whether the class's own file has them."""
        scope = self._importer.scope_of(self._subject.path)
        try:
            nodes = list(ast.walk(ast.parse(text, mode="eval")))
        except SyntaxError:  # it is the `repr` of an object
            return False
        return all(each.id in scope or scope.binds(each.id) for each in nodes if isinstance(each, ast.Name))

    def _owners_of(self, kind: type) -> Iterator[tuple[str, str]]:
        """The class, and its bases as far as the one whose `forward` it has."""
        for base in kind.__mro__:
            if path := self._importer.paths.get(home_of(base)):
                yield path, base.__name__
            code = getattr(vars(base).get("forward"), "__code__", None)
            if code and "super" not in code.co_names:
                return


def _fresh(value: Any) -> Any:
    """A constructor may change a list that it is given, as with `reverse()`."""
    return list(value) if type(value) is list else value


def _guesses_a_list(recipe: Recipe) -> bool:
    """Or a config, which may hold one. No guess at a number changes how many axes a kernel has."""
    guesses = (each.value for each in recipe.arguments.values() if each.is_a_guess)
    return any(isinstance(each, list | tuple) or _is_a_config(each) for each in guesses)


def _is_a_config(value: Any) -> bool:
    return isinstance(value, Config) or type(value).__name__ in ("Namespace", "SimpleNamespace")


def _inputs(request: Request) -> dict[str, str]:
    with_tensors = {name.partition(".")[0] for name in request.inputs} | request.inputs.keys()
    plain = {name: repr(value) for name, value in request.values.items() if name not in with_tensors}
    return {name: str(template) for name, template in request.inputs.items()} | plain


def _takes_an_input_for_a_list(found: Diagnostic, model: Model) -> bool:
    """`features[0]` is one sample of the tensor that we guessed, where the project passes a list of tensors."""
    if found.code != "batch-changed":
        return False
    inputs = {Ref(node.id) for node in model.nodes if isinstance(node.op, Source)}
    return any(node.id == found.node and node.inputs[:1] and node.inputs[0] in inputs for node in model.nodes)


def _why_not(found: Found, failure: str | None = None) -> str:
    failure = " ".join((failure or found.trial.failure or "").split())
    if found.trial.is_hopeless:
        return found.trial.complaint.partition(": Unavailable")[0] or failure
    inputs = _inputs(found.request)
    tried = listed(f"{name}={each}" for name, each in inputs.items())
    hint = f'; give one, as in --input "{next(iter(inputs))}=..."' if inputs else ""
    failure += f" ({at.file}:{at.line})" if (at := found.trial.location) and is_users(at.file) else ""
    return f"no input fits: with {tried}, {failure}{hint}" if inputs else failure
