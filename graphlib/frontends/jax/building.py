"""Makes a module without drawing its weights, by tracing its constructor."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any, TypeVar

import jax

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.jax import Unbuilt, keys_for, library_of, with_its_signature
from modelviz.graphlib.frontends.jax.program import Undrawn, taken_apart
from modelviz.graphlib.frontends.jax.trace.data import Call
from modelviz.graphlib.frontends.jax.trace.flatten import Flattener
from modelviz.graphlib.frontends.jax.witness.evaluate import constant_of

_T = TypeVar("_T")
_LARGEST_TABLE = 2**22


def with_built(value: Any, work: Callable[[Any], _T]) -> _T:
    """What `work` gives for the module that `value` is, or stands for."""
    if not isinstance(value, Unbuilt):
        return work(value)
    try:
        return work(built(value))
    except jax.errors.UnexpectedTracerError:  # its constructor has put an array where JAX can't find it
        return work(built(value, for_real=True))


def built(unbuilt: Unbuilt, for_real: bool = False) -> Any:
    """A constructor that reads the values of its arrays can only be run for real."""
    try:
        module = _made(unbuilt.__make__) if for_real else _without_weights(unbuilt.__make__)
    except Exception as error:
        if for_real or home_of(type(error)) not in ("jax.errors", "flax.errors"):
            raise
        return built(unbuilt, for_real=True)
    return reduce(getattr, unbuilt.__path__, module)


def _made(make: Callable[..., Any]) -> Any:
    parameters, keys = inspect.signature(with_its_signature(make)).parameters, {}
    for seed, name in enumerate(keys_for(make)):
        key = jax.random.key(seed)
        is_nnx = name == "rngs" or "Rngs" in str(parameters[name].annotation)
        keys[name] = import_module("flax.nnx").Rngs(key) if is_nnx else key
    given = getattr(make, "keywords", {})
    if (
        library_of(getattr(make, "func", None)) == "nnx" and "rngs" in given
    ):  # a trace may only change its own
        keys["rngs"] = import_module("flax.nnx").clone(given["rngs"])
    module = make(**keys)
    if not library_of(type(module)):
        name = getattr(getattr(make, "func", make), "__name__", "it")
        raise ModelvizError(f"{name} takes only a key and gives a {type(module).__name__}, not a module")
    return module


def _without_weights(make: Callable[..., Any]) -> Any:
    """An array that is not drawn at random, such as a mask, keeps its elements for the witnesses."""
    makers = []

    def arrays() -> list[Any]:
        leaves, rebuilt = taken_apart(_made(make), "", "weight")
        makers.append(rebuilt)
        return [leaf.array for leaf in leaves]

    values = Flattener().within(Call("", (), ()), jaxpr := jax.make_jaxpr(arrays)(), [])
    shapes = [Undrawn(value.aval, (jaxpr, at)) for at, value in enumerate(values)]
    known = [constant_of(value, _LARGEST_TABLE) for value in values]
    return makers[0](
        [x if each is None else each.astype(x.dtype, copy=False) for x, each in zip(shapes, known)]
    )
