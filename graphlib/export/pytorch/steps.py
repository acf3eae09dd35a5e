"""One op as code: its translation, with the casts that the model file's dtype rules imply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.arriving import with_sizes
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.lowered import infer_as
from modelviz.graphlib.export.pytorch.ops import functions, images, layers, sequences, tensors
from modelviz.graphlib.export.pytorch.ops.site import (
    TRANSLATIONS,
    Expression,
    NoTranslation,
    Site,
    cast,
    torch_dtype,
)
from modelviz.graphlib.export.pytorch.symbols import Symbols
from modelviz.graphlib.export.pytorch.variables import Variables
from modelviz.graphlib.frontends.native.declaration import Layer
from modelviz.graphlib.ir.op import Op, signature_of
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import REST, Tensor

__all__ = ["functions", "images", "layers", "sequences", "tensors"]  # importing them fills the table


class Statement(NamedTuple):
    """One application of an op or a block."""

    made: str | None
    """The code that makes its module, if it has one."""
    code: str
    outputs: Sequence[Expression]
    """In the `code` of each, `{}` stands for the variable that it is assigned to."""
    targets: str = "{0}"
    """How `code` is unpacked into those variables."""
    names: Sequence[str | None] = ()
    is_buffer: bool = False
    members: Any = None
    """A block's own modules."""
    length: Size | None = None
    """Set if it gives a list, as a block does that ends in `copies`."""


def op_step(
    layer: Layer, inputs: Sequence[Expression | None], entry: NodeReport, report: Report, variables: Variables
) -> Statement:
    kind, symbols = entry.node.op.kind, variables.symbols
    if kind not in TRANSLATIONS:
        why = "only its templates are known" if kind == "custom" else "PyTorch has no such layer"
        raise NoTranslation(why)
    options = with_sizes(vars(entry.node.op), symbols.size_names)
    entry = entry._replace(node=entry.node._replace(op=entry.node.op.with_options(options)))
    sized, op = variables.options(entry.node.op, layer.written)
    shapes = _shapes(sized, inputs, entry, report, symbols)
    site = Site(op, inputs, entry, report, symbols)
    code = TRANSLATIONS[kind](site, *_prepared(site))
    for x in inputs:
        if x and x.among and x.code in code:
            symbols.pin(x.among[1])
    _require_fixed_weights(site)
    results = entry.result.outputs
    targets, *spelt = site.unpacking or (
        ", ".join(f"{{{at}}}" for at in range(len(results))),
        *["{}"] * len(results),
    )
    is_in_another_dtype = len(results) == 1 and site.dtype != site.result.dtype
    if is_in_another_dtype and torch_dtype(site.dtype) != torch_dtype(site.result.dtype):
        code = cast(code, site.result.dtype)
    missing = _may_be_missing(op, inputs)
    if missing and kind != "or_else":
        if len(results) > 1:
            raise NoTranslation("its input may be missing; give it a default with or_else")
        code = f"None if {' or '.join(f'{x.code} is None' for x in missing)} else {code}"
    outputs = [
        Expression(each, y._replace(optional=bool(missing)), shape, site.is_moved)
        for each, y, shape in zip(spelt, results, shapes)
    ]
    return Statement(site.made, code, outputs, targets, entry.result.ports, site.is_buffer)


def _require_fixed_weights(site: Site) -> None:
    if site.made and ("?" in site.made or site.symbols.is_free(site.made)):
        free = [each.free for each in site.symbols.used_in(site.made) if each.free is not None]
        names = sorted({name for size in free for name in sizes.names_in(size)})
        site.refuse(
            f"its weights depend on {listed(names) or 'a size'}, which the inputs leave free; "
            "give a number with --input"
        )


def _may_be_missing(op: Op, inputs: Sequence[Expression | None]) -> list[Expression]:
    """The optional inputs without which `op` gives nothing."""
    if op.kind == "or_else":
        needed = inputs[1:] if inputs[0] and inputs[0].checked.optional else ()
    else:
        needed = inputs[: signature_of(type(op)).least or len(inputs)]
    return [x for x in needed if x and x.checked.optional]


def as_tensor(x: Expression) -> Expression:
    return replace(x, code=f"torch.tensor({x.code})", is_number=False) if x.is_number else x


def _prepared(site: Site) -> list[Expression | None]:
    """The inputs, in the dtype in which PyTorch must compute to give what the model file's framework gives."""
    op, inputs, params = site.op, list(site.inputs), site.entry.result.params
    takes_numbers = op.kind in functions.OPERATORS and not all(x and x.is_number for x in inputs)
    inputs = [x if x is None or takes_numbers else as_tensor(x) for x in inputs]
    if site.policy.name == "torch" or op.family in ("index", "input") or op.kind in _TAKE_ANY_DTYPE:
        return inputs
    if op.dtype_rule in ("truth", "ordering"):
        return inputs
    if params and any(x and x.checked.dtype in dtypes.COMPLEX for x in inputs):
        site.refuse("PyTorch's real weights take no complex input")
    site.dtype = params[0].dtype if params else site.dtype
    if site.dtype not in dtypes.INEXACT and (
        op.family == "norm" or (op.family, site.dtype) == ("activation", "bool")
    ):
        site.dtype = "f32"
    slots = _DATA_SLOTS.get(op.kind, range(len(inputs)))
    is_complex = site.dtype in dtypes.COMPLEX and op.kind not in (*functions.OPERATORS, "matmul", "einsum")
    return [
        x.as_dtype(site.dtype)
        if x and slot in slots and not is_complex and x.checked.dtype not in dtypes.COMPLEX
        else x
        for slot, x in enumerate(inputs)
    ]


_TAKE_ANY_DTYPE = ("as_type", "container", "or_else", "embedding")
_DATA_SLOTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("select", "cond"), (1, 2)),
    **dict.fromkeys(("cross_entropy", "nll_loss", "resize"), (0,)),
    "attention": (0, 1, 3),
    "scaled_dot_product_attention": (0, 1, 2),
}


class _Following(Check):
    """Runs a rule on symbols. Whatever the rule asks of them is answered with their values in the check."""

    def __init__(
        self, run: Run, entry: NodeReport, inputs: Sequence[Tensor | None], symbols: Symbols
    ) -> None:
        super().__init__(run, entry.node, inputs)
        self._symbols = symbols

    def error(self, *_: Any, **__: Any) -> None:
        """The model has passed its check, so this is only a symbol that stands for 1."""

    def warn(self, *_: Any, **__: Any) -> None:
        """Nor is there anything new to warn of."""

    def size(self, option: Any) -> Size:
        return option if isinstance(option, int | sizes.Expr) else UNKNOWN

    def equal(self, a: Size, b: Size) -> bool:
        is_equal: bool = self._symbols.value(a) == self._symbols.value(b)
        if is_equal:
            self._symbols.equate(a, b)
        return is_equal

    def divides(self, divisor: Size, size: Size) -> bool:
        return True


def _shapes(
    op: Op, inputs: Sequence[Expression | None], entry: NodeReport, report: Report, symbols: Symbols
) -> list[tuple[Size, ...]]:
    """The shape of each output, in symbols."""
    given = [_in_symbols(x) if x else None for x in inputs]
    entry = entry._replace(node=entry.node._replace(op=op))
    found = infer_as(_Following(Run(report.model, {}), entry, given, symbols), op, given)
    proposed = [[dim.size for dim in y.dims] for y in found] + [[]] * len(entry.result.outputs)
    copies = next((x.among[1] for x in inputs if x and x.among), None)
    if copies and all(x and x.among == (inputs[0] and inputs[0].among) for x in inputs) and found:
        joined = [at for at, dim in enumerate(found[0].dims) if dim.origin == entry.node.id][-1:]
        for at in joined if op.kind in ("stack", "concatenate") else ():
            proposed[0][at] = proposed[0][at] // len(inputs) * copies
    others = [size for x in inputs if x for size in reversed(x.shape)]
    return [agreeing(shape, y, others, symbols) for shape, y in zip(proposed, entry.result.outputs)]


def _in_symbols(x: Expression) -> Tensor:
    dims = (
        dim if dim is REST else dim._replace(size=size, origin="")
        for dim, size in zip(x.checked.dims, x.shape)
    )
    return x.checked._replace(dims=tuple(dims), value=None)


def agreeing(
    shape: Sequence[Size], checked: Tensor, others: Sequence[Size], symbols: Symbols
) -> tuple[Size, ...]:
    """`shape` where it comes to the sizes of `checked`; elsewhere one of `others` that does, or the size itself."""
    found = []
    for axis, dim in enumerate(checked.dims):
        size = symbols.from_report(dim.size)
        choices = [*shape[axis : axis + (len(shape) == len(checked.dims))], *others]
        value = symbols.value(size)
        if isinstance(size, int):  # then whatever differs from call to call cancels out
            choices = [symbols.at_present(each) for each in choices]
        found.append(size if value is None else next((s for s in choices if symbols.value(s) == value), size))
    return tuple(found)
