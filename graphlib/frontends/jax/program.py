"""A module or a function with its arguments, as one pure function of a flat list of arrays."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from types import CellType, FunctionType
from typing import Any, Literal, NamedTuple, TypeAlias

import jax

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.errors import ModelvizError, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.common.nests import is_array, with_parts
from modelviz.graphlib.frontends.common.request import POSITION, Request
from modelviz.graphlib.frontends.jax import KEY_NAMES, library_of, owner_of, required_by
from modelviz.graphlib.frontends.jax.templates import is_float, is_key, template_of
from modelviz.graphlib.shapes.tensor import Tensor

Role: TypeAlias = Literal["input", "weight", "state", "random"]

_WEIGHTS = ("parameters", "weights", "variables", "theta")
_MODES = {
    "train": True,
    "training": True,
    "is_training": True,
    "enable_dropout": True,
    "deterministic": False,
    "inference": False,
}
"""A model that must be told its mode is checked as it trains."""


class Leaf(NamedTuple):
    name: str
    array: Any
    """A real one, or only its shape and dtype."""
    role: Role
    made_by: tuple[Any, int] | None = None
    """The jaxpr that initialises it, and its place among the outputs."""
    part_of: tuple[Any, int] | None = None
    """The `Leaf` of the stack that a scan takes it from, and its place there."""


class Undrawn(jax.ShapeDtypeStruct):
    """A weight of a module whose constructor was only traced."""

    def __init__(self, aval: Any, made_by: tuple[Any, int]) -> None:
        super().__init__(aval.shape, aval.dtype)  # type: ignore[no-untyped-call]
        vars(self)["made_by"] = made_by  # JAX allows no assignment


def taken_apart(value: Any, name: str, role: Role) -> tuple[list[Leaf], Callable[[Sequence[Any]], Any]]:
    """The arrays in a module or a pytree, and the function that makes a copy of it with others."""
    library, graph = library_of(type(value)), None
    nnx: Any = import_module("flax.nnx") if library == "nnx" else None
    if nnx:
        graph, value = nnx.split(value)
    pairs, tree = jax.tree_util.tree_flatten_with_path(value)
    holders = jax.tree.leaves(value, lambda each: isinstance(each, nnx.Variable)) if nnx else []
    kinds = [each for each in holders for _ in jax.tree.leaves(each)]
    leaves, places = [], [at for at, (_, each) in enumerate(pairs) if is_array(each)]
    for at in places:
        path, array = pairs[at]
        words = jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value" * bool(nnx))
        own = role
        if nnx:
            is_random = isinstance(kinds[at], nnx.RngState)
            own = "weight" if isinstance(kinds[at], nnx.Param) else "random" if is_random else "state"
        elif role == "weight" and (not is_float(array) or re.search(r"_index\.init\b", words)):
            own = "state"
        leaves.append(
            Leaf(".".join(filter(None, (name, words))), array, own, getattr(array, "made_by", None))
        )

    def rebuilt(arrays: Sequence[Any]) -> Any:
        new = dict(zip(places, arrays))
        copy = jax.tree.unflatten(tree, [new.get(at, each) for at, (_, each) in enumerate(pairs)])
        return nnx.merge(graph, copy) if nnx else copy

    return leaves, rebuilt


class Program:
    def __init__(self, target: Any) -> None:
        while type(target).__name__ in ("PjitFunction", "_JitWrapper"):  # to be compiled changes nothing
            target = target.__wrapped__
        self.target, owner = target, owner_of(target)
        is_transformed = owner is target and home_of(type(owner)).startswith("equinox._")
        is_pure = owner is not target and target.__name__ == "apply" and library_of(type(owner)) == "linen"
        self.library = None if is_transformed or is_pure else library_of(type(owner))
        self.module = owner if self.library else None
        self.method = "__call__" if owner is target else target.__name__
        self.name: str = type(owner).__name__ if self.library else _name_of(target)
        if self.library and not callable(getattr(owner, self.method, None)):
            raise ModelvizError(f"{self.name} has no __call__; name a method, as in {self.name}.METHOD")
        if self.library == "linen" and owner.scope is not None:
            self.module = owner.unbind()[0]
        self.function = getattr(owner, self.method) if self.library else target
        self.parameters = inspect.signature(self.function).parameters
        self.templates: dict[str, Tensor] = {}
        """Those of the inputs, and of the weights that a function takes as an argument."""
        self.device_axes: list[tuple[str, int]] = []
        """Those that it takes `pmap` or `shard_map` to provide. It is traced as on one device."""
        self._values: dict[str, Any] = {}

    # Arguments

    def give(self, request: Request) -> None:
        self.templates = {self._named(name): each for name, each in request.inputs.items()}
        self._values = {self._named(name): each for name, each in request.values.items()}
        for name, value in self._values.items():
            if name not in self.templates and not self.holds_weights(name):
                self.templates |= {
                    leaf.name: template_of(leaf.array)
                    for leaf in taken_apart(value, name, "input")[0]
                    if not is_key(leaf.array)
                }

    @property
    def request(self) -> Request:
        """What it was given, by name."""
        values = {name: each for name, each in self._values.items() if name not in self.templates}
        return Request(self.templates, values=values)

    def _named(self, key: str) -> str:
        first, dot, rest = key.partition(".")
        kinds = {each.kind for each in self.parameters.values()}
        if first.startswith(POSITION):
            names = [
                name for name, each in self.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD
            ]
            if int(first[1:]) < len(names):
                return names[int(first[1:])] + dot + rest
            if inspect.Parameter.VAR_POSITIONAL not in kinds:
                raise ModelvizError(f"{self.name} takes only {listed(names) or 'keywords'} by position")
        elif first not in self.parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
            hint = (
                did_you_mean(first, self.parameters) or f"its inputs are: {listed(self.parameters) or 'none'}"
            )
            raise NoSuchName(f"{self.name} has no input {quote(first)}; {hint}", "inputs", key)
        return key

    def holds_weights(self, name: str) -> bool:
        """Further on in a signature, `weights` are likelier those of the samples."""
        argument, first = name.partition(".")[0], next(iter(self.parameters), None)
        is_named_so = argument.endswith("params") or (argument == first and first in _WEIGHTS)
        return library_of(type(self._values.get(name))) is not None or (is_named_so and not self.library)

    @property
    def _given(self) -> list[str]:
        return list(dict.fromkeys(name.partition(".")[0] for name in (*self.templates, *self._values)))

    @property
    def missing(self) -> list[str]:
        """The arguments that it needs, and that we can't supply."""
        return [name for name in required_by(self.function) if name not in (*self._given, *self._supplied)]

    @property
    def _supplied(self) -> list[str]:
        required = required_by(self.function)
        names = [
            name
            for name in required
            if name in _MODES
            or (KEY_NAMES.fullmatch(name) and not (name == "key" and "query" in self.parameters))
            or (name == "state" and self.library == "equinox")
        ]
        is_transformed = not self.library and hasattr(
            self.function, "__wrapped__"
        )  # `vmap` would map over a key
        optional = () if is_transformed else (*_MODES, "rngs", *["key"] * ("query" not in self.parameters))
        names += [
            name
            for name, each in self.parameters.items()
            if name in optional and each.default is None and getattr(self.module, name, None) is None
        ]
        return [name for name in names if name not in self._given]

    def _supply(self, name: str, module: Any) -> Any:
        if name in _MODES:
            return _MODES[name]
        if name == "state":
            return import_module("equinox").nn.State(module)
        key = jax.random.key(_SEED + list(self.parameters).index(name))
        return import_module("flax.nnx").Rngs(key) if name == "rngs" and self.library == "nnx" else key

    # The pure function

    def flattened(
        self, arrays: Mapping[str, Any], attempt: Callable[[Callable[[], Any]], Any], is_mapped: bool
    ) -> tuple[list[Leaf], Callable[..., Any]]:
        """`arrays` has one for each template. The function gives the result, and the state that it leaves.

        `attempt` makes the call, and gives None if that fails. With `is_mapped`, the call is made for each sample.
        """
        parts = [taken_apart(self._argument(name, arrays), name, self._role(name)) for name in self._given]
        closed = _modules_used_by(self.function)
        parts += [taken_apart(module, name, "weight") for name, module in closed.items()]
        inputs = [leaf for leaves, _ in parts for leaf in leaves]
        sizes = {leaf.array.shape[0] for leaf in inputs[:1] if is_mapped}
        axes = [0 if sizes & set(leaf.array.shape[:1]) else None for leaf in inputs]

        def call(module: Any, given: Sequence[Any]) -> Any:
            def once(*flat: Any) -> Any:
                left = iter(flat)
                copies = [rebuilt([next(left) for _ in leaves]) for leaves, rebuilt in parts]
                named = dict(zip(self._given, copies))
                named |= {name: self._supply(name, module) for name in self._supplied}
                ordered = self._ordered(named)
                function = getattr(module, self.method) if self.library else self.function
                if closed:
                    function = _with_variables(function, dict(zip(closed, copies[len(self._given) :])))
                result = attempt(lambda: function(*ordered, **named))
                changed = [each for each in (module, *copies) if library_of(type(each)) == "nnx"]
                state = [leaf.array for each in changed for leaf in taken_apart(each, "", "state")[0]]
                is_state = lambda each: type(each).__name__ == "State"  # noqa: E731
                return jax.tree.map(
                    lambda each: each if is_array(each) else None, result, is_leaf=is_state
                ), state

            return jax.vmap(once, axes, axis_name="batch")(*given) if is_mapped else once(*given)

        own, run = self._with_linen(call, inputs) if self.library == "linen" else self._with_weights(call)
        return [*own, *inputs], lambda *flat: run(flat[: len(own)], flat[len(own) :])

    def _role(self, name: str) -> Role:
        return "weight" if self.holds_weights(name) else "input"

    def _argument(self, name: str, arrays: Mapping[str, Any]) -> Any:
        if name in arrays:
            return arrays[name]
        if name not in self._values or any(key.startswith(f"{name}.") for key in self._values):
            return _nest(name, {**self._values, **arrays})
        leaves, rebuilt = taken_apart(self._values[name], name, "input")
        if leaves:
            return rebuilt([arrays.get(leaf.name, leaf.array) for leaf in leaves])
        return with_parts(self._values[name], name, arrays)

    def _ordered(self, named: dict[str, Any]) -> list[Any]:
        """Takes out of `named` those that can go by position, as `jit` and `vmap` want them."""
        ordered = []
        for name, each in self.parameters.items():
            if name not in named or each.kind > each.VAR_POSITIONAL:
                break
            ordered.append(named.pop(name))
        return ordered + [named.pop(name) for name in list(named) if name.startswith(POSITION)]

    def _with_weights(self, call: Callable[..., Any]) -> tuple[list[Leaf], Callable[..., Any]]:
        leaves, rebuilt = taken_apart(self.module, "", "weight")
        return leaves, lambda own, given: call(rebuilt(own), given)

    def _with_linen(
        self, call: Callable[..., Any], inputs: Sequence[Leaf]
    ) -> tuple[list[Leaf], Callable[..., Any]]:
        """A Linen module has no weights until it has been called once."""
        linen = import_module("flax.linen")

        def rngs() -> dict[str, Any]:
            return {name: jax.random.key(_SEED - at) for at, name in enumerate(("params", "dropout"), 1)}

        def initialised(*given: Any) -> Any:
            return linen.init(call, self.module)(rngs(), given)

        jaxpr, variables = jax.make_jaxpr(initialised, axis_env=self.device_axes, return_shape=True)(
            *(leaf.array for leaf in inputs)
        )
        leaves, rebuilt = taken_apart(variables, "", "weight")
        for at, leaf in enumerate(leaves):
            collection, _, name = leaf.name.removesuffix(".value").partition(".")
            role = leaf.role if collection == "params" else "state"
            leaves[at] = Leaf(name, leaf.array, role, (jaxpr, at))

        def run(own: Sequence[Any], given: Sequence[Any]) -> Any:
            (result, _), after = linen.apply(call, self.module, mutable=True)(
                rebuilt(own), given, rngs=rngs()
            )
            return result, [leaf.array for leaf in taken_apart(after, "", "state")[0]]

        return leaves, run


_SEED = 7_654_321
"""Far from those that people write, so that a key of ours is never taken for one of theirs."""


def _modules_used_by(function: Any) -> dict[str, Any]:
    """Those with weights that a plain function names. It is traced with copies of them."""
    if not inspect.isfunction(function):
        return {}
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # it has no value yet
            named[name] = cell.cell_contents
    return {name: each for name, each in named.items() if library_of(type(each)) in ("nnx", "equinox")}


def _with_variables(function: Any, new: Mapping[str, Any]) -> Any:
    code = function.__code__
    cells = (
        CellType(new[name]) if name in new else cell
        for name, cell in zip(code.co_freevars, function.__closure__ or ())
    )
    copy = FunctionType(code, function.__globals__ | new, None, function.__defaults__, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _name_of(function: Any) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else "function"


def _nest(name: str, parts: Mapping[str, Any]) -> Any:
    """
    >>> _nest("p", {"p.w": 1, "p.layers.0": 2, "p.layers.1": 3, "x": 4})
    {'w': 1, 'layers': [2, 3]}
    """
    if name in parts:
        return parts[name]
    keys = (key[len(name) + 1 :].partition(".")[0] for key in parts if key.startswith(f"{name}."))
    inner = {key: _nest(f"{name}.{key}", parts) for key in keys}
    is_a_list = set(inner) == set(map(str, range(len(inner))))
    return [inner[str(at)] for at in range(len(inner))] if is_a_list else inner
