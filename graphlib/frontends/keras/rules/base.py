"""The op of every Keras layer and function, and the tables of their rules.

A rule is a function. After a `LayerCheck` it takes the call's tensors, and then by keyword the keys of the config
that matter. Where it can, it hands the work to our ops, which makes it the layer's lowering too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY
from functools import cache
from inspect import Parameter, signature
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast, get_type_hints

from modelviz.graphlib import ops
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.recording import RecordingCheck
from modelviz.graphlib.frontends.common.steps import with_our_ops
from modelviz.graphlib.frontends.keras.rules import option_types as kinds
from modelviz.graphlib.frontends.keras.rules.weights import adapt_kernels, hold_to_built
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.lowering import Lowering
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import Family, Field, Op
from modelviz.graphlib.ir.options.option_types import SizeLike, kind_of
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor

DIALECT = Dialect(
    POLICIES["keras"],
    is_native=False,
    names_are_promises=False,
    stop_gradient="keras.ops.stop_gradient",
    axis="axis={}",
    transpose="keras.ops.transpose(x, ({}))",
)

Rule: TypeAlias = Callable[..., Tensor | list[Tensor]]
_R = TypeVar("_R", bound=Rule)


class Reading(NamedTuple):
    """How to read one of Keras's classes."""

    rule: Rule
    family: Family = "other"
    ours: Any = None
    """The class of our op that does the work."""
    lowers: bool = True
    """False if our ops give the same shapes as the class, but other numbers. It then has no lowering."""
    exact: bool = True
    """False if an option that our ops lack changes its values, but not its routes."""
    shows: str | Callable[[Any], str] | None = ""
    """Its options in a few words: a format string, a function of the options, or None to list them all."""
    words: Mapping[str, str] = {}
    """Keras's names for the options of our ops, for messages."""
    fixed: Mapping[str, Any] = {}
    """The rule's options that the class's name decides."""
    dtype_rule: str = "same"
    cuts_on_purpose: bool = False
    call: tuple[str, ...] = ()
    """The positional arguments of Keras's `call`, where they aren't those of the rule."""
    spreads: bool = False
    """Whether all positional arguments are one list."""
    takes_structures: bool = False
    """Whether Keras also lets it take a list or map of tensors, for which the rule is not made."""
    keywords: str | None = None
    """The option that takes the call's other keywords."""


LAYERS: dict[str, Reading] = {}
FUNCTIONS: dict[str, Reading] = {}


def reads(table: dict[str, Reading], names: str, **how: Any) -> Callable[[_R], _R]:
    """Enter a function in `table` as the rule for Keras's `names`. `?` stands for each of 1, 2 and 3.

    `MaxPooling?D=max_pool` also names our op, which the rule gets as `c.ours`.
    """

    def enter(rule: _R) -> _R:
        for name, ours in with_our_ops(names):
            reading = Reading(rule, ours.family if ours else "other", ours)._replace(**how)
            table.update({name.replace("?", digit): reading for digit in "123"})
        return rule

    return enter


class Common(NamedTuple):
    """The options that mean the same in many layers. A rule reads them from `c.common`."""

    use_bias: kinds.Flag = True
    activation: kinds.Activation | None = None
    strides: kinds.PerAxis | None = None
    padding: kinds.Padding = "valid"
    dilation_rate: kinds.PerAxis = 1
    data_format: kinds.DataFormat = "channels_last"
    lora_rank: kinds.Natural | None = None
    scale: kinds.Anything = True
    center: kinds.Flag = True
    epsilon: kinds.Number = 1e-3
    return_sequences: kinds.Flag = False
    return_state: kinds.Flag = False
    go_backwards: kinds.Flag = False


@cache
def options_of(rule: Callable[..., object]) -> dict[str, Field]:
    """The keys of a config that a rule, or `Common`, takes."""
    hints, given = get_type_hints(rule, include_extras=True), signature(rule).parameters.values()
    keywords = [each for each in given if each.kind is Parameter.KEYWORD_ONLY or rule is Common]
    return {each.name: Field(each.name, kind_of(hints[each.name]), "", each.default) for each in keywords}


class Operand(NamedTuple):
    name: str
    several: bool
    needed: bool


@cache
def tensors_of(rule: Rule) -> list[Operand]:
    """The tensors that a rule takes. An argument that is annotated as a `Sequence` takes a list of them."""
    _, *given = signature(rule).parameters.values()
    return [
        Operand(each.name, each.annotation.startswith("Sequence"), each.default is Parameter.empty)
        for each in given
        if each.kind is Parameter.POSITIONAL_OR_KEYWORD
    ]


class Layer(Op):
    """One call of a Keras layer or function."""

    least_inputs = 0

    _: KW_ONLY
    reading: Reading
    settings: Mapping[str, Any]
    """Every option of the rule."""
    common: Common
    is_function: bool = False
    spatial: int | None = None
    """The 2 of Conv2D."""
    slots: Mapping[str, int | range] = {}
    """Where the node's inputs have each tensor that the rule takes."""
    unread: Sequence[int] = ()
    """The inputs that the rule doesn't take. Most are masks."""
    compute: DType = "f32"
    quantized: DType = None
    activation: Layer | None = None
    """Its activation, where that is a layer."""
    identity: int | None = None
    """For such a layer: the same number wherever the file uses it."""
    built: Sequence[tuple[Size, ...]] = ()
    """The shapes of its weights, if they were made for other inputs than those now given."""

    def defaults(self) -> dict[str, Any]:
        fields = (options_of(Common) | options_of(self.reading.rule)).values()
        return {each.name: each.default for each in fields if each.default is not Parameter.empty}

    def options(self) -> dict[str, Any]:
        usual = {**self.defaults(), **self.reading.fixed}
        given = {**self.settings, **self.common._asdict(), **self.settings, "param_dtype": self.param_dtype}
        return {name: value for name, value in given.items() if value != usual.get(name)}

    def describe(self) -> str:
        shows, options = self.reading.shows, {**self.common._asdict(), **self.settings}
        if shows is None:
            return super().describe()
        return shows.format(**options) if isinstance(shows, str) else shows(SimpleNamespace(**options))

    def infer(self, c: Check, *inputs: Tensor) -> list[Tensor]:
        own = LayerCheck(c.run, c.node, inputs)
        outputs = own.outputs()
        c.run.lowerings[c.node.id] = None if self.unread else own.lowering(outputs)
        hold_to_built(own, self.built)
        own.hand_over(c)
        return [own.as_output(y, self.unread) for y in outputs]

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        c = LayerCheck.silent(DIALECT, self, [x or Tensor() for x in inputs])
        c.lowers = not self.unread
        return c.lowering(c.outputs())


def takes_one(layer: object) -> bool:
    """Whether `layer` can be applied to one tensor."""
    return isinstance(layer, Layer) and sum(each.needed for each in tensors_of(layer.reading.rule)) == 1


class LayerCheck(RecordingCheck):
    """What a Keras rule works with. Its faults are reported in Keras's words."""

    def __init__(self, run: Run, node: Node, inputs: Sequence[Tensor | None]) -> None:
        super().__init__(run, node, inputs)
        self.layer = cast(Layer, node.op)

    def outputs(self) -> list[Tensor]:
        slots, given = self.layer.slots.items(), self.given
        tensors = {name: given[at] if isinstance(at, int) else [given[i] for i in at] for name, at in slots}
        return self.call(self.layer, "", **tensors)

    def call(self, layer: Layer, prefix: str, *tensors: object, **named: object) -> list[Tensor]:
        """Run the rule of `layer`, which may be one that this layer holds."""
        with self.part(prefix, layer):
            outputs = layer.reading.rule(self, *tensors, **named, **layer.settings)
        return [outputs] if isinstance(outputs, Tensor) else outputs

    def call_on(self, layer: Layer, x: Tensor, prefix: str = "") -> list[Tensor]:
        """As `call`, for a layer that `takes_one`."""
        return self.call(layer, prefix, [x] if tensors_of(layer.reading.rule)[0].several else x)

    @contextmanager
    def part(self, prefix: str, layer: Layer | None = None) -> Iterator[None]:
        """Around a part of this layer, whose weights get `prefix`. It may be a `layer` with its own options."""
        outer, earlier, work = self.layer, self.params, self.multiply_adds
        self.layer, self.params, self.multiply_adds = layer or outer, [], 0
        self.words = self.layer.reading.words
        yield
        if layer:
            adapt_kernels(self, layer.common.lora_rank, layer.quantized)
            self.lowers &= layer.reading.lowers and (layer.trainable or layer is self.node.op)
            self.exact &= layer.reading.exact
        trains = self.layer.trainable
        own = [p._replace(name=prefix + p.name, trainable=p.trainable and trains) for p in self.params]
        if layer and layer.identity:
            own = [p._replace(key=(layer.identity, p.name)) for p in own]
        self.layer, self.params, self.multiply_adds = outer, earlier + own, work + self.multiply_adds

    def dim(self, value: SizeLike, option: str, name: str | None = None) -> Dim:
        """An axis of 1 keeps our name for its option, which tells `silent-broadcast` that it is meant."""
        return super().dim(value, option if value == 1 else self.words.get(option, option), name)

    @property
    def ours(self) -> Any:
        return self.layer.reading.ours

    @property
    def common(self) -> Common:
        return self.layer.common

    @property
    def channels(self) -> Literal["first", "last"]:
        return "first" if self.common.data_format == "channels_first" else "last"

    @property
    def param_dtype(self) -> str:
        return self.layer.param_dtype or self.run.model.param_dtype

    @property
    def floats(self) -> DType:
        """The dtype that the layer calculates in."""
        compute = self.layer.compute
        return compute if compute is None or compute in dtypes.INEXACT else "f32"

    def numeric(self, x: Tensor) -> Tensor:
        if x.dtype != "string":
            return x
        help = "turn text into numbers first, with TextVectorization or StringLookup"
        self.error("dtype", f"{self.layer.kind} takes numbers, got {x}", help, dtype_of=x)
        return x._replace(dtype=None)

    def floated(self, x: Tensor) -> Tensor:
        """`x` in the dtype that the layer calculates in. A function casts nothing."""
        if self.layer.is_function or x.dtype == self.floats:
            return x
        x = self.numeric(x)
        return self.apply(ops.AsType(self.floats), x) if self.floats else x._replace(dtype=None)

    def compute(self, op: Op, *inputs: Tensor) -> Tensor:
        """Apply an op that calculates."""
        return self.floated(self.apply(op, *map(self.floated, inputs)))

    def cast(self, x: Tensor) -> Tensor:
        """What a layer that only moves values does to its input: floats take its dtype, and the rest stay."""
        return self.floated(x) if x.dtype in dtypes.FLOATS else x

    def computed(self, dims: Sequence[Dim | Size] | None, *inputs: Tensor) -> Tensor:
        """An output that none of our ops gives."""
        for x in inputs:
            self.numeric(x)
        return self.output(dims, self.floats)


def notes(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def by(value: int | Sequence[object]) -> str:
    """`3×3`."""
    return str(value) if isinstance(value, int) else "×".join(map(str, value))
