"""What an operator's rule works with, and the table that holds the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from modelviz.graphlib.base.wording import counted, listed, quote
from modelviz.graphlib.engine.check import Run
from modelviz.graphlib.engine.recording import RecordingCheck
from modelviz.graphlib.frontends.common.steps import with_our_ops
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.read.protos import DTYPES
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import Family, Op
from modelviz.graphlib.rules.shapes import require_shape
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Dims, Tensor

_T = TypeVar("_T")

Rule: TypeAlias = Callable[..., Tensor | list[Tensor]]
"""`rule(c: Call, *inputs)` gives one result for each output, or one that stands for them all.

A result needs a dtype only where the operator's signature doesn't decide it.
"""

_R = TypeVar("_R", bound=Rule)

NOTHING = Tensor()

RUNTIME = "com.microsoft"
"""The domain of onnxruntime's own operators."""


class OperatorRule(NamedTuple):
    rule: Rule
    family: Family
    ours: Any
    """The class of our op that does the same. An operator that has none has no lowering."""


RULES: dict[str, OperatorRule] = {}
"""By operator, with its domain in front unless that is the standard one."""


def rule(operators: str, family: Family, domain: str = "") -> Callable[[_R], _R]:
    """Enter a function in `RULES`. `Mul=multiply` also names our op, which the rule gets as `c.ours`."""

    def register(function: _R) -> _R:
        for name, ours in with_our_ops(operators):
            RULES[f"{domain}.{name}".lstrip(".")] = OperatorRule(function, family, ours)
        return function

    return register


def shaped(
    dims: Iterable[Dim | Size] | None, value: constants.Elements | None = None, dtype: DType = None
) -> Tensor:
    """A rule's result. The operator turns it into an output, with `Check.output`."""
    return Tensor(
        dtype, UNRANKED if dims is None else cast(Dims, tuple(dims)), cast("Sequence[Size] | None", value)
    )


class Refused(Exception):
    """A fault after which a rule can say nothing of its outputs. The arguments are those of `Check.error`."""

    def __init__(self, code: str, message: str, help: str | None = None, **evidence: Any) -> None:
        self.code, self.message, self.help, self.evidence = code, message, help, evidence


class Call(RecordingCheck):
    """One node, as its rule sees it. Our ops may work out its shapes, but its signature decides the dtypes."""

    def __init__(self, run: Run, node: Node, inputs: Sequence[Tensor | None]) -> None:
        super().__init__(run, node, inputs)
        self.op = cast(Any, node.op)
        self.attributes: Mapping[str, Any] = self.op.attributes
        self.ours: Any = None

    def error(self, code: str, message: str, help: str | None = None, **evidence: Any) -> None:
        """One fault in the sizes is enough for a node."""
        is_news = self.node.op is self.op if "dtype_of" in evidence else not self.size_guessed
        if is_news:
            super().error(code, message, help, **evidence)

    def apply_all(self, op: Op, *inputs: Tensor | float | None) -> list[Tensor]:
        return [self.amended(y, dtype=None) for y in super().apply_all(op, *inputs)]

    def input(self, name: str) -> Tensor | None:
        """The input that the operator's signature calls `name`, if it is given."""
        return next((x for port, x in zip(self.op.signature.inputs, self.given) if port.name == name), None)

    def owns(self, *inputs: Tensor | None) -> bool:
        """Whether each of these inputs is left out or is a weight, which one of our ops could hold itself."""
        return all(x is None or any(x is self.given[slot] for slot in self.op.weight_slots) for x in inputs)

    def following(self, y: Tensor, work: Callable[..., Any], *inputs: Tensor) -> Tensor:
        """`y` with the elements that `work` makes of those of `inputs`, as NumPy arrays, if all are known."""
        if (
            any(x.value is None for x in inputs)
            or self.size_guessed
            or constants.small_shape(y.shape) is None
        ):
            return y
        arrays = [each for x in inputs if (each := constants.array(x)) is not None]
        if len(arrays) < len(inputs):
            return y
        with np.errstate(all="ignore"):  # a model may hold NaN
            return self.amended(y, value=tuple(np.asarray(work(*arrays), object).flat) if y.elements else ())

    def get(self, name: str, default: _T) -> _T:
        """An attribute, which must be of the same type as `default`."""
        value = self.attributes.get(name, default)
        if not isinstance(value, type(default)):
            raise Refused("bad-option", f"the attribute {name} can't be {quote(value)}")
        return value

    def count(self, name: str, default: int = 0) -> int:
        """An attribute that must be at least 1."""
        if (value := self.get(name, default)) < 1:
            raise Refused("bad-option", f"the attribute {name} must be at least 1, got {value}")
        return value

    def choice(self, name: str, *choices: str) -> str:
        """An attribute that must be one of `choices`, of which the first is the default."""
        value = self.get(name, "") or choices[0]
        if value not in choices:
            raise Refused("bad-option", f"{name} must be {listed(choices, 'or')}, got {quote(value)}")
        return value

    def dtype(self, name: str, default: DType = None) -> DType:
        return DTYPES.get(number) if (number := self.get(name, 0)) else default

    def numbers(self, name: str) -> list[int] | None:
        """An attribute that lists integers."""
        if name not in self.attributes:
            return None
        values: tuple[Any, ...] = self.get(name, ())
        if not all(isinstance(value, int) for value in values):
            raise Refused("bad-option", f"the attribute {name} must list integers")
        return list(values)

    def per_axis(self, name: str, count: int, default: int, least: int = 1) -> list[int]:
        values = self.numbers(name) or [default] * count
        self.require_length(name, values, count)
        if any(value < least for value in values):
            raise Refused("bad-option", f"each of {name} must be at least {least}, got {values}")
        return values

    def require_length(self, name: str, values: Sequence[object], count: int) -> None:
        if len(values) != count:
            x = self.inputs[0]
            message = f"{name} has {counted(len(values), 'entry', 'entries')}, but {x} needs {count}"
            raise Refused("option-length", message, rank_of=x)

    def either(self, name: str, given: Tensor | None) -> Tensor | None:
        """An input that older opsets write as an attribute."""
        if given is not None or name not in self.attributes:
            return given
        value = self.attributes[name]
        values = value if isinstance(value, tuple) else (value,)
        if not all(isinstance(each, int | float) for each in values):
            raise Refused("bad-option", f"the attribute {name} must list numbers")
        return Tensor(None, (Dim(len(values)),), values)

    def expect(self, x: Tensor | None, what: str, *wanted: Dim | Size, why: str = "") -> None:
        """Check that an input, if it is given, has the shape `wanted`."""
        if x is not None and not self.size_guessed:
            require_shape(self, what, x, [dim if isinstance(dim, Dim) else Dim(dim) for dim in wanted], why)
