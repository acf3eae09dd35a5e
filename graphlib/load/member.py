"""Works out what follows the colon of `net.py:NAME`: a name, a call or a method."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import traceback
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.errors import ModelvizError, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends import jax
from modelviz.graphlib.frontends.common.config_object import arguments_from
from modelviz.graphlib.frontends.native.builder import Sequential
from modelviz.graphlib.ir.calls import Value
from modelviz.graphlib.load.front_ends import is_model

_ALWAYS_THERE = {"torch": "torch", "nn": "torch.nn"}
_LONGEST_VALUE = 200


class NeedsArguments(ModelvizError):
    pass


class Member:
    def __init__(self, source: str, text: str | None, settings: Mapping[str, object]) -> None:
        self.source, self.text, self.is_named = source, text or "model", text is not None
        self.label = f"{source}:{self.text}"
        self.settings = settings
        """What `--set` gives, until a call has taken it."""
        self.found: dict[str, object] = {}
        """Names to use in place of the module's, such as a local variable of a script that was stopped."""
        try:
            self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", error)
            raise ModelvizError(f"{self.label}: what follows the colon is not Python: {reason}") from None
        self.first_name = next(iter(_names_in(self._tree)), self.text)

    def model_in(self, module: ModuleType) -> object:
        """A model, or the bound method of one."""
        try:
            value = self._made(self._value(self._tree, module), module)
        except ModelvizError:
            raise
        except Exception as error:
            files = (frame.filename for frame in traceback.extract_tb(error.__traceback__))
            ran_users_code = any(is_users(file) and not file.startswith("<") for file in files)
            is_a_plain_call = self.text.isidentifier() and self.source.lower().endswith(".py")
            if ran_users_code or is_a_plain_call or isinstance(error, MemoryError):
                raise
            raise ModelvizError(f"can't build {self.label}: {type(error).__name__}: {error}") from None
        if not is_model(value):
            raise ModelvizError(f"{self.label} gives a {type(value).__name__}, not a model")
        return value

    def _value(self, node: ast.expr, module: ModuleType) -> Any:
        if isinstance(node, ast.Name):
            return self._look_up(node.id, module)
        if isinstance(node, ast.Attribute):
            owner = self._value(node.value, module)
            # In `Net.decode` and `Net.encoder`, the class stands for the model that it makes.
            is_a_method = isinstance(owner, type) and inspect.isfunction(
                inspect.getattr_static(owner, node.attr, None)
            )
            if is_a_method or not hasattr(owner, node.attr):
                owner = self._made(owner, module)
            if not hasattr(owner, node.attr):
                hint = did_you_mean(node.attr, dir(owner))
                words = f"{self.source}:{ast.unparse(node.value)} has no {quote(node.attr)}"
                raise ModelvizError(words + (f"; {hint}" if hint else ""))
            return getattr(owner, node.attr)
        names = {name: self._look_up(name, module) for name in _names_in(node)}
        called = names.get(getattr(getattr(node, "func", None), "id", ""))
        takes_a_key = jax.library_of(called) or jax.keys_for(called)
        if isinstance(node, ast.Call) and (self.settings or takes_a_key):  # we add to the call's arguments
            node = ast.Call(ast.Name("<partial>", ast.Load()), [node.func, *node.args], node.keywords)
            names["<partial>"] = functools.partial
        return eval(compile(ast.fix_missing_locations(ast.Expression(node)), "<model name>", "eval"), names)

    def _look_up(self, name: str, module: ModuleType) -> object:
        if name in self.found:
            return self.found[name]
        if hasattr(module, name):
            return getattr(module, name)
        if name != self.text:
            packages = {**_ALWAYS_THERE, (top := module.__name__.partition(".")[0]): top}
            if name in packages:
                return importlib.import_module(packages[name])
            if hasattr(builtins := importlib.import_module("builtins"), name):
                return getattr(builtins, name)
        if name != self.first_name:
            hint = did_you_mean(name, dir(module)) or "a call can use only the names that the module has"
            raise ModelvizError(f"{self.source} neither defines nor imports {quote(name)}; {hint}")
        raise ModelvizError(f"{self.source} defines no {quote(name)}; {self._choices(name, module)}")

    def _choices(self, name: str, module: ModuleType) -> str:
        own = [
            key
            for key, value in vars(module).items()
            if not key.startswith("_")
            and (
                (is_model(value) and not isinstance(value, Value | Sequential))
                or (callable(value) and str(getattr(value, "__module__", "")).startswith(module.__name__))
            )
        ]
        if self.is_named and (hint := did_you_mean(name, own) or did_you_mean(name, dir(module))):
            return hint
        if own:
            return f"name one, as in {self.source}:{own[-1]} (it has {listed(own)})"
        return "assign one to a variable model"

    def _made(self, value: object, module: ModuleType) -> object:
        """What a class or a function gives, with `--set` as its keyword arguments."""
        if not callable(value) or (is_model(value) and not (self.settings and jax.is_a_function(value))):
            return value
        arguments = arguments_from(self.settings)
        keys = dict.fromkeys(jax.keys_for(value, arguments))
        self._require_fit(jax.with_its_signature(value), arguments | keys)
        self.settings = {}
        if keys or jax.library_of(getattr(value, "func", value)) in ("nnx", "equinox"):
            return jax.Unbuilt(functools.partial(value, **arguments))
        try:
            return value(**arguments)
        except Exception as error:
            if code := {key: each for key, each in arguments.items() if _is_code(each, module)}:
                call = ", ".join(f"{k}={code.get(k) or repr(each)}" for k, each in arguments.items())
                raise ModelvizError(
                    f"--set gave {listed(code)} as text, and {self.label} raised {type(error).__name__}: "
                    f'{error}; to pass an object, name a call, as in "{self.source}:{self.first_name}({call})"'
                ) from None
            raise

    def _require_fit(self, make: Callable[..., object], arguments: Mapping[str, object]) -> None:
        signature = inspect.signature(make)
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
            for key in arguments:
                if key not in signature.parameters:
                    hint = did_you_mean(key, signature.parameters)
                    hint = hint or f"its arguments are: {listed(signature.parameters, most=12) or 'none'}"
                    given = next(each for each in self.settings if each.partition(".")[0] == key)
                    raise NoSuchName(f"{self.label} has no argument {quote(key)}; {hint}", "vars", given)
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise NeedsArguments(
                f"can't call {self.label}: {error}; give its arguments with --set NAME=VALUE, "
                f'or name a call, as in "{self.source}:{self.first_name}({_needed_by(signature)})"'
            ) from None


def _names_in(tree: ast.expr) -> list[str]:
    """The names that the expression reads and doesn't bind, from left to right."""
    nodes = list(ast.walk(tree))
    names = sorted((node for node in nodes if isinstance(node, ast.Name)), key=lambda node: node.col_offset)
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return [node.id for node in names if node.id not in bound]


def _is_code(value: object, module: ModuleType) -> bool:
    """Whether text such as `Cfg(width=4)` or `nn.GELU` was meant as Python."""
    if not isinstance(value, str) or len(value) > _LONGEST_VALUE:
        return False
    try:
        tree = ast.parse(value, mode="eval").body
    except (SyntaxError, ValueError):
        return False
    return any(name in vars(module) or name in _ALWAYS_THERE for name in _names_in(tree))


def _needed_by(signature: inspect.Signature) -> str:
    words = []
    for name, parameter in signature.parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.default is parameter.empty and not is_variadic:
            kind = getattr(parameter.annotation, "__name__", str(parameter.annotation))
            words.append(
                f"{name}={kind}(...)" if kind.isidentifier() and kind[0].isupper() else f"{name}=..."
            )
    return ", ".join(words)
