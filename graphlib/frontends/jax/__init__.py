"""Imports Flax modules (NNX and Linen), Equinox modules and plain JAX functions. This file imports none of them.

JAX traces the model to a jaxpr, with abstract weights and symbolic sizes (trace/). The equations that one layer or one
call has made are one node, which is said again in our ops (lower/). NumPy runs them for the witnesses (witness/).
"""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import MethodType, ModuleType
from typing import Any

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model

SUFFIXES: dict[str, bool] = {}

PACKAGES = ("jax", "flax", "equinox")
KEY_NAMES = re.compile(r"(\w+_)?(rngs?|(p?rng_?)?key)")
"""Those of the arguments that take a random key, which we supply."""


class Unbuilt:
    """A module that is still to be made, so that it can be made without its weights. An attribute is a part of it."""

    def __init__(self, make: Callable[..., object], path: tuple[str, ...] = ()) -> None:
        self.__make__, self.__path__ = make, path

    def __getattr__(self, name: str) -> Unbuilt:
        if name.startswith("_"):
            raise AttributeError(name)
        return Unbuilt(self.__make__, (*self.__path__, name))


def claims(target: Target) -> bool:
    if (value := target.value) is None:
        return False
    if isinstance(value, Unbuilt) or library_of(type(owner_of(value))):
        return True
    return is_a_function(value) and not all(map(KEY_NAMES.fullmatch, required_by(value)))


def load(target: Target, request: Request) -> Model:
    from modelviz.graphlib.frontends.jax.loading import model_of

    return model_of(target.value, request)


def made(make: Callable[..., Any]) -> Any:
    """What stands for the module that `make` gives. It raises what the constructor does."""
    if library_of(getattr(make, "func", make)) == "linen":
        return make()
    from modelviz.graphlib.frontends.jax.building import built

    built(unbuilt := Unbuilt(make))
    return unbuilt


def library_of(cls: object) -> str | None:
    """`nnx`, `linen` or `equinox` for a class of modules."""
    bases = cls.__mro__ if isinstance(cls, type) else ()
    homes = (home_of(base) for base in bases if base.__name__ == "Module")
    found = (re.match(r"(?:flax\.)?(nnx|linen|equinox)\.", home) for home in homes)
    return next((each[1] for each in found if each), None)


def owner_of(value: Any) -> Any:
    """The module of a bound method. Equinox has a class of its own for those."""
    return value.__self__ if isinstance(value, MethodType) or type(value).__name__ == "BoundMethod" else value


def is_a_function(value: Any) -> bool:
    """Whether it is a function, bare or transformed, from a file that uses JAX."""
    while isinstance(value, partial):
        value = value.func
    if isinstance(value, type) or not callable(value) or "jax" not in sys.modules:
        return False
    function = inspect.unwrap(value)
    if function is not value and library_of(type(function)):
        return True
    around = list(function.__globals__.values()) if inspect.isfunction(function) else []
    homes = (
        each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", "") for each in around
    )
    return any(str(home).partition(".")[0] in PACKAGES for home in homes)


def with_its_signature(make: Any) -> Any:
    """The classes of NNX hide the arguments of their constructors."""
    cls = getattr(make, "func", make)
    if library_of(cls) != "nnx":
        return make
    return partial(cls.__init__, None, *getattr(make, "args", ()), **getattr(make, "keywords", {}))


def required_by(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    variadic = inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL
    return [each.name for each in parameters if each.default is each.empty and each.kind not in variadic]


def keys_for(make: Any, given: Mapping[str, object] = {}) -> list[str]:
    """The arguments of a constructor that we supply."""
    if not (library_of(getattr(make, "func", make)) in ("nnx", "equinox") or is_a_function(make)):
        return []
    parameters = inspect.signature(make := with_its_signature(make)).parameters
    wanted = [name for name in required_by(make) if KEY_NAMES.fullmatch(name)]
    wanted += [name for name in ("rngs", "key") if name in parameters and parameters[name].default is None]
    return [name for name in wanted if name not in given]


def warm_up(packages: Collection[str], imported: Collection[str] | None) -> None:
    """Import these before the worker forks. Nothing is computed, since that would start threads that a copy lacks."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # on a GPU, JAX takes most of the memory at once
    names = [each for each in PACKAGES if each in packages and find_spec(each)]
    names += ["flax.nnx"] * ("flax" in names and (imported is None or "flax.nnx" in imported))
    for name in (*names, f"{__name__}.loading"):
        import_module(name)
