"""The base of every op. One class gives an op's options, inputs, rule, docs and Python builder."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cache
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    dataclass_transform,
    get_type_hints,
)

from modelviz.graphlib.base.diagnostics import Related
from modelviz.graphlib.base.wording import did_you_mean, quote
from modelviz.graphlib.ir import calls
from modelviz.graphlib.ir.calls import Operand, Value
from modelviz.graphlib.ir.lowering import Lowering, NoRule
from modelviz.graphlib.ir.options.option_types import DTypeName, Kind, kind_of
from modelviz.graphlib.ir.options.spellings import other_spellings
from modelviz.graphlib.ir.ranges import ANY_VALUE, Hazard, Range
from modelviz.graphlib.ir.routes import Routes, Use
from modelviz.graphlib.shapes.parse_template import TemplateLike
from modelviz.graphlib.shapes.tensor import Tensor

Family: TypeAlias = Literal[
    "input", "weights", "attention", "recurrent", "norm", "activation", "pool", "arithmetic", "shape",
    "index", "reduction", "loss", "other",
]  # fmt: skip

Linearity: TypeAlias = Literal["all", "each", "first", None]
"""The inputs that a result is linear in, give or take a bias: `all` together as in a sum, `each` while the others are
fixed as in a product, or only the `first`, as in a division or a lookup."""

Saves: TypeAlias = Literal["nothing", "inputs", "others", "output", "both"]
"""What is kept for the backward pass. `others` keeps a factor only if another, or a weight, needs a gradient."""

_C = TypeVar("_C")
_R = TypeVar("_R")

REQUIRED: Any = object()

LAYER_KEYS = ("name", "expect", "repeat", "copies", "shares", "trainable", "allow")
WORD_KEYS = ("label", "description")
"""Keys of a layer too, unless its op or block has an option of that name."""


class Field(NamedTuple):
    name: str
    kind: Kind
    doc: str
    default: Any


class OpInputs(NamedTuple):
    """An op's inputs. `names` are those that can be given by name; `variadic` takes any more."""

    names: tuple[str, ...]
    least: int
    variadic: str | None


class Presentation(TypedDict, total=False):
    """What a class says for each of our own ops, and an imported op says for itself. `Op` explains them."""

    family: Family
    glyph: str | None
    dtype_rule: str
    cuts_on_purpose: bool
    keeps_gradient: str | None


@dataclass_transform(eq_default=False)
class _Options:
    """Gives subclasses the constructor of a dataclass, without a dataclass's cost at start-up."""

    def __init__(self, *ordered: object, **named: object) -> None:
        cls = type(self)
        positional, defaults = _layout(cls)
        if len(ordered) > len(positional):
            raise TypeError(
                f"{cls.__name__} takes at most {len(positional)} options by position; name the rest"
            )
        given = dict(zip(positional, ordered)) if ordered else {}
        for key in named:
            if key in given:
                raise TypeError(f"{cls.__name__} got {quote(key)} twice")
            if key not in defaults and not is_ignored(key):
                hint = did_you_mean(our_spelling(cls, key) or key, defaults)
                raise TypeError(f"{cls.__name__} has no option {quote(key)}" + (f"; {hint}" if hint else ""))
        self.__dict__.update(given, **named)
        if not calls.is_ours(sys._getframe(1)):  # importers make ops too, and have no use for it
            self._made_at = calls.caller()
        for key in required_of(cls):
            if key not in self.__dict__:
                raise TypeError(f"{cls.__name__} needs the option {quote(key)}")


class Op(_Options):
    """A layer's kind and options. Calling it on values adds the layer to a model."""

    kind: ClassVar[str] = "op"
    """Its name in model files and reports. By default the class's name, in snake case."""
    family: ClassVar[Family] = "other"
    dtype_rule: ClassVar[str] = "same"
    """The policy's rule for it, where the policy has none under `kind`."""
    glyph: ClassVar[str | None] = None
    """A sign that can stand for it in a picture, such as "+"."""
    least_inputs: ClassVar[int] = 1
    """For a rule that takes `*inputs`."""
    cuts_on_purpose: ClassVar[bool] = False
    keeps_gradient: ClassVar[str | None] = None
    """For an op that cuts the gradient, help that says what to do in its place."""
    sample: ClassVar[tuple[str, ...]] = ("f32[batch, 8]",)
    """Inputs for the reference's example, where the docstring has none."""

    # Its traits, with the methods `routes`, `value_range` and `scratch`. All leave out a dense layer's or a
    # convolution's `activation`.
    bounds: ClassVar[Range] = ANY_VALUE
    """The range of its result, whatever its inputs are."""
    hazard: ClassVar[Hazard | None] = None
    normalizes: ClassVar[Literal["probabilities", "log-probabilities", None]] = None
    """What its result is, along the axes that it reads across."""
    linear_in: ClassVar[Linearity] = None
    saves: ClassVar[Saves] = "inputs"
    is_view: ClassVar[bool] = False
    """Whether its result shares the memory of its first input."""
    random: ClassVar[Literal["in training", "always", None]] = None

    _: KW_ONLY
    name: str | None = None
    expect: TemplateLike | None = None
    repeat: int | None = None
    copies: int | None = None
    shares: Op | str | None = None
    trainable: bool = True
    allow: Sequence[str] = ()
    label: str | None = None
    description: str | None = None
    param_dtype: Annotated[DTypeName | None, "The dtype of its parameters, in place of the model's."] = None

    if TYPE_CHECKING:
        infer: ClassVar[Callable[..., Any]]
        """`infer(self, c: Check, *inputs: Tensor)` returns a tensor, a tuple or a NamedTuple of them."""

    def __init_subclass__(cls) -> None:
        if "kind" not in cls.__dict__:
            cls.kind = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    def __call__(self, *inputs: Operand | Sequence[Operand] | None, **named: Operand | None) -> Value:
        return calls.record(self, inputs, named)

    def __repr__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in self.options().items())
        return f"{type(self).__name__}({options})"

    @classmethod
    def made_of(cls, options: Mapping[str, object]) -> Self:
        """An instance with `options` as they are, unchecked. It is for options that are data, as in a file."""
        op = cls.__new__(cls)
        op.__dict__.update(options)
        return op

    def with_options(self, options: Mapping[str, object]) -> Self:
        """A copy with some options replaced."""
        return self.made_of({**vars(self), **options})

    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults, in the order of the class."""
        given = self.__dict__
        return {
            key: given[key]
            for key, default in _layout(type(self))[1].items()
            if key in given
            and key not in layer_keys_of(type(self))
            and (type(given[key]), given[key]) != (type(default), default)
        }

    def routes(self, use: Use) -> Routes:
        """Where each axis of each input goes. Call it through `routes_of`."""
        raise NoRule

    def value_range(self, use: Use, *inputs: Range) -> Range:
        """The range of an output, given one for each of `use.inputs`. Call it through `range_of`."""
        return self.bounds

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """What it keeps for the backward pass besides what it `saves`, as PyTorch does on the CPU."""
        return ()

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        """What an imported layer does to `inputs`, in our own ops. None for our own, and where ours can't say it."""
        return None

    def hidden_effect(self) -> str | None:
        """For a traced call, what it does that the graph doesn't show. To find out, the model may be run again."""
        return None

    def places(self) -> Sequence[Related]:
        """The lines behind a traced call: its callers, and then the line that constructed its layer."""
        return ()

    def stands_alone(self) -> bool:
        """Whether its options say all that it needs, so that by default the layer above doesn't feed it."""
        return False

    def presented_as(self, kind: str, **traits: Unpack[Presentation]) -> Self:
        """Give this one op its own `kind`, `family` and the like, as an imported op has."""
        vars(self).update(kind=kind, **traits)
        return self

    def defaults(self) -> Mapping[str, Any]:
        """What each option is when it is not given."""
        return {key: value for key, value in _layout(type(self))[1].items() if value is not REQUIRED}

    def describe(self) -> str:
        """The options in a few words, for pictures and tables."""
        return ", ".join(
            key if value is True else f"{key}={spell_option(value)}" for key, value in self.options().items()
        )

    def output_count(self) -> int:
        """How many values `a, b = layer(x)` unpacks."""
        return len(ports_of(type(self))) or 1


def routes_of(op: Op, use: Use) -> Routes | None:
    """None if they are unknown: the op declares none, or its options don't fit these shapes."""
    try:
        routes = op.routes(use)
    except NoRule:
        return None
    if (left_out := len(use.inputs) - len(routes.inputs)) > 0:
        routes = routes._replace(inputs=[*routes.inputs, *[()] * left_out])
    return routes if left_out >= 0 and _fit(routes, use) else None


def _fit(routes: Routes, use: Use) -> bool:
    """Whether each axis of each input has one route, and none leads to an axis that the result lacks."""
    rank = len(use.shape)
    for its_routes, shape in zip(routes.inputs, use.inputs):
        if len(its_routes) != len(shape or ()):
            return False
        for route in its_routes:
            if route.to is not None and not 0 <= route.to < rank:
                return False
    return routes.made.keys() <= _axes_of(rank)


@cache
def _axes_of(rank: int) -> frozenset[int]:
    return frozenset(range(rank))


def range_of(op: Op, use: Use, inputs: Sequence[Range]) -> Range:
    """For real values. An input that is left out may have any range."""
    try:
        return op.value_range(use, *inputs) if len(inputs) >= signature_of(type(op)).least else ANY_VALUE
    except NoRule:
        return ANY_VALUE


def _once_for_each_class(work: Callable[[_C], _R]) -> Callable[[_C], _R]:
    """`functools.cache`, keeping the signature that it loses."""
    return cast(Callable[[_C], _R], cache(work))


def spell_option(value: object) -> str:
    """An option's value as a model file would have it."""
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return f"[{', '.join(map(spell_option, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {spell_option(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def is_ignored(key: str) -> bool:
    """Whether `key` is an option that every op accepts, because it has no effect on templates."""
    return key.endswith("_initializer")


def our_spelling(cls: type[_Options], key: str) -> str | None:
    """The option of `cls` that another library calls `key`."""
    return next((ours for ours in _layout(cls)[1] if key in other_spellings(ours)), None)


@_once_for_each_class
def layer_keys_of(cls: type[Op]) -> tuple[str, ...]:
    """The arguments of its constructor that are about the layer, and are no options."""
    own = {name for base in cls.__mro__ if base is not Op for name in _annotations(base)}
    return (*LAYER_KEYS, *(key for key in WORD_KEYS if key not in own))


@_once_for_each_class
def fields_of(cls: type[Op]) -> dict[str, Field]:
    """The op's options, its own before those of its family."""
    fields = {}
    for name, default in _layout(cls)[1].items():
        if name not in layer_keys_of(cls):
            owner = next(base for base in cls.__mro__ if name in _annotations(base))
            holder = type("holder", (), {"__annotations__": {name: _annotations(owner)[name]}})
            hint = get_type_hints(holder, vars(sys.modules[owner.__module__]), include_extras=True)[name]
            doc = next((text for text in getattr(hint, "__metadata__", ()) if isinstance(text, str)), "")
            fields[name] = Field(name, kind_of(hint), doc, default)
    return fields


@_once_for_each_class
def signature_of(cls: type[Op]) -> OpInputs:
    code = cls.infer.__code__
    names = code.co_varnames[2 : code.co_argcount]
    least = len(names) - len(cls.infer.__defaults__ or ())
    if code.co_flags & 0x04:  # it has *inputs
        return OpInputs(names, max(least, cls.least_inputs), code.co_varnames[code.co_argcount])
    return OpInputs(names, least, None)


def ports_of(cls: type[Op]) -> tuple[str, ...]:
    """The names of the outputs, for a rule that returns a NamedTuple of tensors."""
    returned: Any = cls.infer.__globals__.get(cls.infer.__annotations__.get("return", ""))
    return () if getattr(returned, "__name__", "Tensor") == "Tensor" else tuple(returned._fields)


def _annotations(cls: type) -> Mapping[str, object]:
    """The class's own. From Python 3.14 on they are not in its `__dict__`."""
    return {} if cls is object else cls.__annotations__


@_once_for_each_class
def required_of(cls: type[_Options]) -> tuple[str, ...]:
    """The options that have no default."""
    return tuple(key for key, default in _layout(cls)[1].items() if default is REQUIRED)


@_once_for_each_class
def _layout(cls: type[_Options]) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The options that can be given by position, and every option's default."""
    positional: dict[str, None] = {}
    keyword: list[str] = []
    for base in reversed(cls.__mro__):
        own: list[str] = []
        by_position = True
        for name, annotation in _annotations(base).items():
            if name == "_":
                by_position = False
            elif not str(annotation).startswith("ClassVar") and name != "infer":
                positional.update({name: None}) if by_position else own.append(name)
        keyword[:0] = own
    return tuple(positional), {name: getattr(cls, name, REQUIRED) for name in (*positional, *keyword)}
