"""Runs our ops' rules on one traced call. Each `Dim` that comes out still tells which of the call's axes it is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from modelviz.graphlib.base.diagnostics import Diagnostic, Severity
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.frontends.torch.dialect import DIALECT, NORM_WIDTHS, OPTION_NAMES
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.ir.fix import Fix
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ir.options.option_types import SizeLike
from modelviz.graphlib.ops.unchecked import Unknown
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor

OWN = "call"
"""The origin of a size that the call sets by itself."""

Position = tuple[int, int]
"""Which of the call's tensors, and which axis of it."""

_MODEL = Model("", dialect=DIALECT)


class CallCheck(Check):
    __slots__ = ("call", "faults", "remark", "hint", "_binding", "_sources")

    def __init__(
        self, call: Invocation, shapes: Sequence[Sequence[Size] | None], binding: Mapping[str, int] = {}
    ) -> None:
        """`shapes` are those of the call's tensors. Formulas in them are compared at `binding`, where it ran."""
        self.call, self._binding = call, binding
        self.faults: list[Fault] = []
        self.remark = ""
        """Words to follow the message of a fault."""
        self.hint: str | None = None
        """Help for two of the call's sizes that clash, where the rule has none."""
        self._sources: dict[str | None, tuple[Position, ...]] = {}
        inputs = [self._tensor(slot, shape) for slot, shape in enumerate(shapes)]
        run = Run(_MODEL, {name: sizes.symbol(name) for name in binding})
        super().__init__(run, Node(OWN, Unknown(call.name, "")), inputs)

    def _tensor(self, slot: int, shape: Sequence[Size] | None) -> Tensor:
        x = Tensor(self.call.values[slot].dtype, dtype_origin=str(slot), rank_origin=str(slot))
        if shape is None:
            return x
        self._sources.update({f"{slot}.{at}": ((slot, at),) for at in range(len(shape))})
        return x._replace(dims=tuple([Dim(size, None, f"{slot}.{at}") for at, size in enumerate(shape)]))

    # Where a size came from

    def position_of(self, dim: Dim) -> Position | None:
        """None unless it is one of the call's axes, unchanged."""
        return self._sources[dim.origin][0] if dim.origin and dim.origin[0].isdigit() else None

    def sources_of(self, dim: Dim) -> tuple[Position, ...]:
        """The call's axes that it is, or was worked out from."""
        return self._sources.get(dim.origin, ())

    def resized(self, dim: Dim, size: Size) -> Dim:
        result = super().resized(dim, size)
        return result if result is dim else self.made_of(result, [dim])

    def derived(self, size: Size, sources: Iterable[Dim]) -> Dim:
        sources = list(sources)
        return self.made_of(super().derived(size, sources), sources)

    def made_of(self, dim: Dim, sources: Iterable[Dim]) -> Dim:
        origin = f"#{len(self._sources)}"
        self._sources[origin] = tuple(dict.fromkeys(at for each in sources for at in self.sources_of(each)))
        return dim._replace(origin=origin)

    # PyTorch's words

    def word(self, name: str) -> str:
        if name == self.node.op.kind:
            return self.call.name
        is_a_norm = name == "in_channels" and self.node.op.family == "norm"
        return NORM_WIDTHS[self.node.op.kind] if is_a_norm else OPTION_NAMES.get(name, name)

    def dim(self, value: SizeLike, option: str, name: str | None = None) -> Dim:
        return super().dim(value, self.word(option), name)

    def fix(self, **options: object) -> Fix:
        return super().fix(**{self.word(key): value for key, value in options.items()})

    @property
    def param_dtype(self) -> str:
        """In a layer's function, the weight comes after the input."""
        if self.node.op.kind == "attention":  # its inputs are expected to have the weights' dtype
            return self.call.values[0].dtype or "f32"
        has_weights = self.node.op.family in ("weights", "norm") and len(self.call.values) > 1
        return (
            self.call.values[-1 if self.call.name == "addmm" else 1].dtype if has_weights else None
        ) or "f32"

    def report(
        self,
        severity: Severity,
        code: str,
        message: str,
        help: str | None,
        option: Any = None,
        **evidence: Any,
    ) -> None:
        help = help or (self.hint if code == "size-mismatch" and not option else None)
        diagnostic = Diagnostic(severity, code, message + self.remark, help=help)
        self.faults.append(Fault(diagnostic, self.node, self.inputs, **evidence))

    # Comparisons, as they came out in the run

    def equal(self, a: Size, b: Size) -> bool:
        return not sizes.value_at(a - b, self._binding)

    def divides(self, divisor: Size, size: Size) -> bool:
        top, bottom = (sizes.value_at(each, self._binding) for each in (size, divisor))
        return top is None or not bottom or top % bottom == 0

    def exceeds(self, a: Size, b: Size) -> bool:
        return (sizes.value_at(a - b, self._binding) or 0) > 0
