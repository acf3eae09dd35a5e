"""What an op's rule works with. Every `Check` method reports a fault and carries on."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Any

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic, Severity
from modelviz.graphlib.base.wording import counted, did_you_mean, listed, quote
from modelviz.graphlib.engine.ledger import Fault, Ledger, locate
from modelviz.graphlib.ir.dialect import Syntax
from modelviz.graphlib.ir.fix import Fix, SetOptions
from modelviz.graphlib.ir.lowering import Lowering
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.ir.options.option_types import SizeLike
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.parse_size import evaluate, whole
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.solver import Facts, Multiple, describe_needs
from modelviz.graphlib.shapes.tensor import REST, UNRANKED, Dim, Tensor

LOST = Dim(UNKNOWN, doubtful=True)
"""An axis whose size is unknown because of an error that is already reported."""


class Settled(Expr):
    """A size that was read from a tensor, and so already has the inputs' sizes in place of their names."""

    __slots__ = ()


class Run:
    """What all the nodes of one inference have in common."""

    def __init__(self, model: Model, names: Mapping[str, Size]) -> None:
        self.model = model
        self.policy = model.dialect.policy
        self.channels = model.channels or self.policy.channels
        self.names = names
        """What each size name that the inputs introduce stands for in this run."""
        self.facts = Facts(model.dialect.names_are_promises)
        self.ledger = Ledger(model)
        self.lowerings: dict[str, Lowering | None] = {}
        """By node, for the rules that find their lowering as they run. It saves asking `Op.lower` again."""
        self.progress: object = None
        """For a front end whose nodes must know where in the model's branches the run stands."""


class Check:
    """What one node's rule reads from and reports to: its inputs, the policy, its faults and its parameters."""

    __slots__ = (
        "run",
        "policy",
        "node",
        "inputs",
        "params",
        "multiply_adds",
        "unchecked",
        "size_guessed",
        "_needs",
    )

    def __init__(self, run: Run, node: Node, inputs: Sequence[Tensor | None]) -> None:
        self.run = run
        self.policy = run.policy
        self.node = node
        self.inputs = inputs
        self.params: list[Param] = []
        self.multiply_adds: Size = 0
        self.unchecked: str | None = None
        """Set to the reason when the node can't be judged."""
        self.size_guessed = node.has_error
        """True once the node has an error that is not just about a dtype. Its sizes are then only guesses."""
        self._needs: dict[str, Multiple] = {}

    # Reporting

    def error(self, code: str, message: str, help: str | None = None, **evidence: Any) -> None:
        """Report a fault. `evidence` is `option=` (the key to point at) and any field of `Fault`.

        Nothing is reported if one of `dims` is doubtful.
        """
        self.size_guessed = self.size_guessed or "dtype_of" not in evidence
        if not self.node.has_error and not any(dim.doubtful for dim in evidence.get("dims", ())):
            self.report("error", code, message, help, **evidence)

    def warn(self, code: str, message: str, help: str | None = None, **evidence: Any) -> None:
        if code not in self.node.allow and not self.node.has_error:
            self.report("warning", code, message, help, **evidence)

    def report(
        self,
        severity: Severity,
        code: str,
        message: str,
        help: str | None,
        option: str | None = None,
        **evidence: Any,
    ) -> None:
        diagnostic = Diagnostic(severity, code, message, self.node.id, help, locate(self.node, option))
        self.run.ledger.add(Fault(diagnostic, self.node, self.inputs, **evidence))

    def word(self, name: str) -> str:
        """What the author's language calls this op, or one of its options."""
        return name

    @property
    def syntax(self) -> Syntax:
        return self.run.model.dialect.syntax

    def fix(self, **options: object) -> Fix:
        """A proposal to give this layer other `options`."""
        return Fix(SetOptions(self.node.id, options))

    def finish(self) -> None:
        """Report, as one warning, every condition on the input sizes that the rule had to assume."""
        if self._needs:
            order = {name: position for position, name in enumerate(self.run.names)}
            needs = dict(sorted(self._needs.items(), key=lambda need: order.get(need[0], 0)))
            fresh = (name for name in chain("nmk", map("n{}".format, count(1))) if name not in self.run.names)
            declared = listed(
                f"{name} as {modulus * sizes.symbol(next(fresh)) + rest}"
                for name, (modulus, rest) in needs.items()
            )
            allow = self.syntax.option("allow", ["size-condition"])
            help = f"declare {declared} to promise that, or add {allow} to this layer"
            message = describe_needs(needs)
            self.warn(
                "size-condition",
                message,
                help if self.run.model.dialect.is_native else None,
                names=frozenset(self._needs),
            )

    # Sizes

    def size(self, option: SizeLike) -> Size:
        """An option's value, with the inputs' sizes in place of their names."""
        if isinstance(option, str):
            option = whole(evaluate(option), option)
        if isinstance(option, (int, Settled)) or not self.run.model.dialect.is_native:
            return option
        names = sorted(sizes.names_in(option))
        for name in names:
            if name not in self.run.names:
                self._unknown_name(name)
        return sizes.substitute(option, {name: self.run.names.get(name, UNKNOWN) for name in names})

    def _unknown_name(self, name: str) -> None:
        written = {key: re.findall(r"\w+", str(value)) for key, value in self.node.op.options().items()}
        option = next((key for key, words in written.items() if name in words), "expect")
        choices = (*self.run.model.var_names, *self.run.names)
        hint = did_you_mean(name, choices) or f"{self.syntax.variable}, or use it in an input's template"
        self.error(
            "unknown-name",
            f"{quote(name)} is neither a var nor a size of an input",
            hint,
            option=option,
            cause=name,
        )
        value = getattr(self.node.op, option)
        if isinstance(value, tuple) and len(value) == 1:  # the name may have been meant for a whole list
            self.node = self.node._replace(has_error=True)

    def dim(self, value: SizeLike, option: str, name: str | None = None) -> Dim:
        """An axis whose size is the value of this layer's `option`, as `units` is for a dense layer."""
        size = self.size(value)
        return Dim(size, name, self.node.id, option, self.size_guessed and size is UNKNOWN)

    def resized(self, dim: Dim, size: Size) -> Dim:
        """`dim` with a size that this layer worked out from it."""
        size = self.run.facts.simplify(size)
        if size == dim.size and not self.size_guessed:
            return dim
        return Dim(size, dim.name, self.node.id, None, dim.doubtful or self.size_guessed)

    def derived(self, size: Size, sources: Iterable[Dim]) -> Dim:
        """A new, unnamed axis, whose size comes from `sources`."""
        doubtful = self.size_guessed or any(dim.doubtful for dim in sources)
        return Dim(self.run.facts.simplify(size), None, self.node.id, None, doubtful)

    def equal(self, a: Size, b: Size) -> bool:
        """False only if the sizes provably differ. A condition that equality needs becomes a warning."""
        verdict = self.run.facts.equate(a, b)
        self._needs.update(verdict.needs)
        for name, number in verdict.pins.items():
            help = (
                f"if only {number} is meant, declare the input so; if not, work this size out from the input"
            )
            self.warn("size-condition", f"{name} is declared as any size, but must be {number} here", help)
        return verdict.equal

    def same(self, a: Dim, b: Dim, message: str, help: str | None = None, **evidence: Any) -> Dim:
        """Require two axes to be equal, or report `message`. Gives the one axis that they then are."""
        name = a.name or b.name
        if b.name and name != b.name:
            hint = "transpose one input so that like axes meet, or rename its axes"
            self.error(
                "axis-name", f"the axis {quote(a.name)} meets the axis {quote(b.name)}", hint, dims=(a, b)
            )
            return LOST
        if a.doubtful or b.doubtful:
            sure = b if a.doubtful else a
            kept = sure if sure.option or (a.size == b.size and a.size is not UNKNOWN) else LOST
        elif a.size == b.size or b.size is UNKNOWN:
            kept = a
        elif a.size is UNKNOWN:
            kept = b
        elif self.equal(a.size, b.size):
            kept = min(a, b, key=lambda dim: 0 if isinstance(dim.size, int) else len(str(dim.size)))
        else:
            self.error(evidence.pop("code", "size-mismatch"), message, help, dims=(a, b), **evidence)
            kept = LOST
        return kept if kept.name == name else kept._replace(name=name)

    def fits(self, a: Dim, b: Dim, message: str, help: str | None = None, **evidence: Any) -> Dim:
        """As `same`, for axes that are contracted or compared, whose names don't matter."""
        return self.same(a, b._replace(name=None) if b.name else b, message, help, **evidence)

    def divides(self, divisor: Size, size: Size) -> bool:
        """False only if `size` is provably no multiple of `divisor`."""
        rest = size % divisor if divisor != 0 else UNKNOWN
        if isinstance(divisor, int) or isinstance(size, int) or rest in (0, UNKNOWN):
            return self.equal(rest, 0)
        self.warn("size-condition", f"{size} must be a multiple of {divisor}")
        return True

    def exceeds(self, a: Size, b: Size) -> bool:
        """Whether `a > b` for certain. A bound that depends on a name is assumed to hold."""
        return sizes.never_negative(a - b - 1)

    # Ranks and axes

    def rank(
        self,
        x: Tensor,
        least: int,
        most: int | None = None,
        layout: str = "",
        what: str = "",
        help: str | None = None,
    ) -> bool:
        """Whether the rank of `x` is known and lies between `least` and `most`."""
        rank = x.rank
        if rank is None:
            return False
        if rank >= least and (most is None or rank <= most):
            return True
        amount = "" if least == most else "at least " if rank < least else "at most "
        needed = f"{amount}{counted(least if rank < least else most or 0, 'axis', 'axes')}"
        message = f"{what or 'the input'} must have {needed}{layout and ' ' + layout}, got {x}"
        self.error("rank", message, help, rank_of=x)
        return False

    def axis(self, x: Tensor, axis: int | str, option: str = "axis", extra: int = 0) -> int | None:
        """The position of `axis` in `x.dims`, or None. `extra` allows for axes that the op adds."""
        rank = x.rank
        if rank is None:
            return (
                len(x.dims) + axis
                if isinstance(axis, int) and -len(x.dims) < axis < 0 and not extra
                else None
            )
        names = [dim.name for dim in x.dims]
        if isinstance(axis, str):
            if axis in names:
                return names.index(axis)
            if not any(dim.doubtful for dim in x.dims):
                hint = (
                    did_you_mean(axis, filter(None, names))
                    or "use a number, or name the axis, as in f32[rows=4]"
                )
                self.error("axis", f"{x} has no axis named {quote(axis)}", hint, option=option)
            self.size_guessed = True
            return None
        if not isinstance(axis, int):  # traced code worked it out from the data
            return None
        rank += extra
        if -rank <= axis < rank:
            return axis % rank
        fixes = (
            [self.fix(**{option: -1 if axis >= 0 else 0})]
            if getattr(self.node.op, option, None) == axis
            else []
        )
        cause = (
            None if -rank - 1 <= axis <= rank else (x.rank_origin, rank, axis)
        )  # one lost axis would not explain it
        choices = f"use 0 to {rank - 1}, or -1 to -{rank} to count from the end" if rank > 1 else None
        self.error(
            "axis", f"{x} has no axis {axis}", choices, option=option, rank_of=x, fixes=fixes, cause=cause
        )
        return None

    def axes(self, x: Tensor, axes: Iterable[int | str], option: str = "axes") -> list[int] | None:
        positions: list[int] = []
        for axis in axes:
            position = self.axis(x, axis, option)
            if position is None:
                return None
            if position in positions:
                self.error(
                    "axis",
                    f"{self.word(option)} names axis {position} of {x} twice",
                    "list each axis once",
                    option=option,
                )
                return None
            positions.append(position)
        return positions

    def channels_first(self, option: str | None) -> bool:
        return (option or self.run.channels) == "first"

    # Results

    @property
    def param_dtype(self) -> str:
        return self.node.op.param_dtype or self.run.model.param_dtype

    def param(
        self, name: str, *shape: Size, trainable: bool = True, dtype: DType = None, key: Hashable = None
    ) -> None:
        """Declare an array that the layer owns. Arrays with one `key` count once."""
        dtype = dtype or self.param_dtype
        trainable = trainable and self.node.trainable
        self.params.append(Param(name, shape, dtype, sizes.product(shape), trainable, None, key))

    def output(
        self,
        dims: Iterable[Dim | Size] | None,
        dtype: DType,
        grad_to: Sequence[Tensor] | None = None,
        value: Sequence[Size] | None = None,
    ) -> Tensor:
        """An output. None for `dims` is an unknown rank, and for `grad_to` every input."""
        id = self.node.id
        given = [x for x in self.inputs if x is not None]
        shape = UNRANKED if dims is None else tuple([self._own(dim, given) for dim in dims])
        if len(shape) > limits.RANK:
            self.error("limit", f"the output would have {len(shape)} axes; the limit is {limits.RANK}")
            shape = UNRANKED
        dtype_origin = rank_origin = id
        optional = False
        for x in reversed(given):
            optional = optional or x.optional
            if x.dtype == dtype and x.dtype_origin and not (self.params and dtype == self.param_dtype):
                dtype_origin = x.dtype_origin
            if len(x.dims) == len(shape) and x.rank_origin:
                rank_origin = x.rank_origin
        flows = None
        if grad_to is not None:
            flows = tuple(slot for slot, x in enumerate(self.inputs) if any(x is each for each in grad_to))
        return Tensor(dtype, shape, value, dtype_origin, rank_origin, flows, False, optional)

    def _own(self, dim: Dim | Size, given: Sequence[Tensor]) -> Dim:
        if not isinstance(dim, Dim):
            dim = self.derived(dim, (each for x in given for each in x.dims))
        elif dim.origin is None and dim is not REST:
            dim = dim._replace(origin=self.node.id)
        if dim.origin == self.node.id and isinstance(dim.size, int) and not 0 <= dim.size <= limits.SIZE:
            if dim.size < 0:
                self.error(
                    "empty-output", f"an axis would have size {dim.size}", option=dim.option, dims=(dim,)
                )
            else:
                self.error("limit", f"an axis would be longer than the limit of {limits.SIZE:,}", dims=(dim,))
            return LOST
        return dim
