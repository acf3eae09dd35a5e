"""The base of every Keras layer and function. A subclass's fields are the keys of its config that matter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, TypeVar, dataclass_transform

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor, spell

Outputs: TypeAlias = Tensor | Sequence[Tensor]
Reading: TypeAlias = tuple[type["Layer"], Mapping[str, Any]]
"""The class that judges one of Keras's, and the attributes to give it."""

_L = TypeVar("_L", bound=type["Layer"])


@dataclass_transform(eq_default=False, kw_only_default=True)
class Layer(Op):
    """The class variables that have no meaning for a whole class are set for each instance by `made_of`."""

    least_inputs = 0
    call: ClassVar[tuple[str, ...]] = ()
    """The positional arguments of Keras's `call`, where they aren't those of `rule`."""
    flags: ClassVar[tuple[str, ...]] = ()
    """Arguments of the call that switch something on."""
    spreads: ClassVar[bool] = False
    """Whether all positional arguments are one list."""
    takes_structures: ClassVar[bool] = False
    """Whether Keras also lets it take a list or map of tensors, for which `rule` is not made."""
    keywords: ClassVar[str | None] = None
    """The field that takes the call's other keywords."""
    slots: ClassVar[Mapping[str, int | range]] = {}
    """Where the node's inputs have each argument of `rule`."""
    spatial: ClassVar[int | None] = None
    """The 2 of Conv2D."""
    compute: ClassVar[DType] = "f32"
    quantized: ClassVar[DType] = None
    built: ClassVar[Sequence[tuple[Size, ...]]] = ()
    """The shapes of its weights, if they were made for other inputs than those now given."""

    if TYPE_CHECKING:
        rule: ClassVar[Callable[..., Outputs]]
        """`rule(self, c, x, ...)`. An argument that is annotated as a `Sequence` takes a list of tensors."""

    def infer(self, c: Check, *inputs: Tensor) -> tuple[Tensor, ...]:
        arguments = {
            name: inputs[at] if isinstance(at, int) else [inputs[i] for i in at]
            for name, at in self.slots.items()
        }
        outputs = self.rule(c, **arguments)
        if c.params and not c.size_guessed:
            self._hold_weights(c, [dim for x in inputs for dim in x.dims])
        if len(self.built) == len(c.params):
            c.params[:] = map(_as_built, c.params, self.built)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)

    def describe(self) -> str:
        return ""

    def _hold_weights(self, c: Check, arrived: Sequence[Dim]) -> None:
        """Weights have fixed sizes: those that they were built with, or else at least some."""
        if any(dim.doubtful for dim in arrived):
            return
        for param, built in zip(c.params, self.built or [()] * len(c.params)):
            for axis, size in enumerate(param.shape):
                source = next((dim for dim in reversed(arrived) if dim.size == size), Dim(size))
                fixed = built[axis] if len(built) == len(param.shape) else UNKNOWN
                if isinstance(fixed, int):
                    if not c.equal(size, fixed):
                        needs = f"{c.inputs[0]} needs {spell(param.shape)}"
                        message = f"its {param.name} was built as {spell(built)}, but {needs}"
                        help = "keep the size that the model was built for, or build it again with this input"
                        c.error("size-mismatch", message, help, dims=(source, Dim(fixed)))
                elif (
                    size is not UNKNOWN
                    and not c.node.shares
                    and not isinstance(c.run.facts.simplify(size), int)
                ):
                    message = f"its {param.name} needs a fixed size, but gets {size}, which varies"
                    help = "give the Input a number in place of None, or use global pooling before this layer"
                    c.error("size-mismatch", message, help, dims=(source,))
                if c.size_guessed:
                    return

    def cast(self, x: Tensor) -> DType:
        """What a layer that only moves values gives: floats take its dtype, and the rest keep theirs."""
        return self.floats if x.dtype in dtypes.FLOATS else x.dtype

    @property
    def floats(self) -> DType:
        return self.compute if self.compute is None or self.compute in dtypes.INEXACT else "f32"

    def computed(self, c: Check, *inputs: Tensor) -> DType:
        """What a layer that calculates gives."""
        text = next((x for x in inputs if x.dtype == "string"), None)
        if text:
            help = "turn text into numbers first, with TextVectorization or StringLookup"
            c.error("dtype", f"{self.kind} takes numbers, got {text}", help, dtype_of=text)
        return self.floats

    def weigh(self, c: Check, name: str, shape: Sequence[Size], lora_rank: int | None = None) -> None:
        """Declare a kernel. Quantizing or LoRA freezes it."""
        c.param(name, *shape, trainable=not (lora_rank or self.quantized), dtype=self.quantized)
        if lora_rank and shape:
            c.param(f"lora_{name}_a", *shape[:-1], lora_rank)
            c.param(f"lora_{name}_b", lora_rank, shape[-1])

    @contextmanager
    def wrapped(self, c: Check, prefix: str) -> Iterator[None]:
        """Around the use of a layer that another one holds: marks its weights, and adds up the work."""
        count, work = len(c.params), c.multiply_adds
        c.multiply_adds = 0
        yield
        c.multiply_adds += work
        c.params[count:] = [
            param._replace(name=prefix + param.name, trainable=param.trainable and self.trainable)
            for param in c.params[count:]
        ]


class Parameter(NamedTuple):
    name: str
    several: bool
    needed: bool


@cache
def parameters_of(rule: Callable[..., object]) -> list[Parameter]:
    """The tensors that a rule takes."""
    names = rule.__code__.co_varnames[2 : rule.__code__.co_argcount]
    needed = len(names) - len(rule.__defaults__ or ())
    return [
        Parameter(name, rule.__annotations__[name].startswith("Sequence"), position < needed)
        for position, name in enumerate(names)
    ]


def _as_built(param: Param, shape: tuple[Size, ...]) -> Param:
    scalars = sizes.product(shape)
    return param._replace(shape=shape, scalars=scalars) if isinstance(scalars, int) else param


def reads(table: dict[str, Reading], names: str, **fixed: object) -> Callable[[_L], _L]:
    """Enter the class in `table` as the rule for Keras's `names`. `?` stands for each of 1, 2 and 3."""

    def enter(cls: _L) -> _L:
        table.update({name.replace("?", digit): (cls, fixed) for name in names.split() for digit in "123"})
        return cls

    return enter


LAYERS: dict[str, Reading] = {}
FUNCTIONS: dict[str, Reading] = {}


def ranked(c: Check, x: Tensor, least: int, most: int | None, layout: str, help: str | None = None) -> bool:
    """As `Check.rank`, with help."""
    if x.rank is not None and not least <= x.rank <= (most or x.rank):
        amount = "" if least == most else "at least " if x.rank < least else "at most "
        needed = counted(least if x.rank < least else most or 0, "axis", "axes")
        c.error("rank", f"the input must have {amount}{needed} {layout}, got {x}", help, rank_of=x)
        return False
    return x.rank is not None


def notes(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def by(value: int | Iterable[object]) -> str:
    """`3×3`."""
    return str(value) if isinstance(value, int) else "×".join(map(str, value))
