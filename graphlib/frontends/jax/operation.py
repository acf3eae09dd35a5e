"""The op of a traced call. JAX has said what it gives, and our rules add where each size came from."""

from __future__ import annotations

import re
from collections import namedtuple
from collections.abc import Iterable, Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.base.diagnostics import Diagnostic, Related
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.lowered import infer_as, infer_lowering
from modelviz.graphlib.frontends.common.steps import Unlisted
from modelviz.graphlib.frontends.jax import library_of
from modelviz.graphlib.frontends.jax.lower.faults import run_rule
from modelviz.graphlib.frontends.jax.program import Leaf
from modelviz.graphlib.frontends.jax.templates import template_of
from modelviz.graphlib.frontends.jax.trace.data import Failure, Note
from modelviz.graphlib.ir.lowering import Lowering, NoRule
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor

_Ports = namedtuple("_Ports", ["values", "indices"])
_LONGEST_COMPLAINT = 400


class _Trial(Check):
    """Runs a lowering of what JAX has accepted. So an error only shows that the lowering doesn't fit."""

    __slots__ = ("warnings",)

    def report(self, severity: Any, code: str, message: str, help: str | None, *more: Any, **of: Any) -> None:
        if code == "silent-broadcast":
            self.warnings.append((code, message, help))

    warnings: list[tuple[str, str, str | None]]


class _Failing(Check):
    """Runs the rule of a call that JAX has refused."""

    __slots__ = ("words", "errors")
    words: dict[str, str]
    errors: int

    def word(self, name: str) -> str:
        return self.words.get(name, name)

    def report(self, severity: Any, code: str, message: str, help: str | None, *more: Any, **of: Any) -> None:
        if severity == "error":
            self.errors += 1
            help = help or self._other_width(of.get("dims", ()))
            super().report(severity, code, message, help, *more, **of)

    def _other_width(self, dims: Sequence[Dim]) -> str | None:
        """The trace went on as if the layer had it. Where the input is likelier at fault, the general help says so."""
        x = self.inputs[0]
        if len(dims) != 2 or not (
            x and dims[0].option in ("in_features", "in_channels") and dims[0].origin == self.node.id
        ):
            return None
        is_unflattened = dims[0].option == "in_features" and len(x.dims) > 3
        if is_unflattened or dims[0].size in (x.shape or ())[1:] or not isinstance(dims[1].size, int):
            return None
        return f"set {self.word(dims[0].option or '')}={dims[1].size}"


class Operation(Unlisted):
    """Each instance has its own `kind`, `family` and `glyph`."""

    results: Sequence[Tensor] = ()
    lowerings: Iterable[Lowering] = ()
    """The first that gives `results` is kept as `lowering`."""
    lowering: Lowering | None = None
    description: str = ""
    weights: Sequence[Leaf] = ()
    multiply_adds: Size = 0
    unchecked: str | None = None
    note: Note | None = None
    reshapes: Sequence[tuple[Tensor, Tensor]] = ()
    """Those that JAX has not checked, each from one template to another."""
    findings: Sequence[Diagnostic] = ()
    callers: Sequence[Related] = ()

    def describe(self) -> str:
        return self.description

    def options(self) -> dict[str, Any]:
        return {"description": self.description} if self.description else {}

    def places(self) -> Sequence[Related]:
        return self.callers

    def lower(self, inputs: Sequence[Tensor | None]) -> Lowering | None:
        return self.lowering

    def infer(self, c: Check, *inputs: Tensor) -> Sequence[Tensor]:
        for name, array, role, *_ in self.weights:
            x = template_of(array)
            c.param(
                name.rpartition(".")[2], *x.shape or (), trainable=role == "weight", dtype=x.dtype, key=name
            )
        c.multiply_adds, c.unchecked = self.multiply_adds, self.unchecked
        is_in_doubt = any(dim.doubtful for x in inputs for dim in x.dims)
        for found in () if is_in_doubt else self.findings:
            c.run.ledger.add(
                Fault(found._replace(node=c.node.id), c.node, cause=(found.code, found.location))
            )
        for old, new in self.reshapes:
            infer_as(c, ops.Reshape(new.shape or ()), [_with_origins(old, inputs)])
            is_in_doubt |= c.size_guessed
        if self.note and self.note.failure:
            ours = self._failed(c, self.note, self.note.failure, inputs, is_in_doubt)
            is_in_doubt |= self.note.failure.is_guessed
        else:
            ours = self._lowered(c, inputs)
        outputs = [
            self._output(c, *pair, is_in_doubt)
            for pair in zip(self.results, [*ours, *[None] * len(self.results)])
        ]
        return _Ports(*outputs) if self.kind == "top_k" and len(outputs) == 2 else outputs or [Tensor()]

    def _lowered(self, c: Check, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        for lowering in [self.lowering] if self.lowering else self.lowerings:
            trial = _Trial(Run(c.run.model, c.run.names), c.node, inputs)
            trial.warnings = []
            try:
                ours = infer_lowering(trial, lowering)
            except NoRule:
                continue
            if not trial.size_guessed and all(map(_agree, ours, self.results)):
                self.lowering = lowering
                for warning in () if self.note else trial.warnings:
                    c.warn(*warning)
                return ours
        return ()

    def _output(self, c: Check, result: Tensor, ours: Tensor | None, is_in_doubt: bool) -> Tensor:
        known = ours.dims[::-1] if ours else ()
        dims = [
            self._own(c, known[at])
            if at < len(known) and known[at].size == dim.size
            else Dim(dim.size, doubtful=is_in_doubt)
            for at, dim in enumerate(result.dims[::-1])
        ]
        is_whole = not ours or self.note and self.note.module
        flows = () if result.dtype not in dtypes.INEXACT else None if is_whole or not ours else ours.grad_to
        return c.output(dims[::-1], result.dtype)._replace(grad_to=flows)

    def _own(self, c: Check, dim: Dim) -> Dim:
        """A size that this node sets, with the library's name for the option that gave it."""
        if dim.origin != c.node.id or self.family == "shape":
            return dim
        names = (
            ("out_features", "out_channels", "features", "embedding_size") if dim.option and self.note else ()
        )
        return dim._replace(
            option=next((name for name in names if self.note and hasattr(self.note.module, name)), None)
        )

    def _failed(
        self, c: Check, note: Note, failure: Failure, inputs: Sequence[Tensor], is_in_doubt: bool
    ) -> Sequence[Tensor]:
        operands = [_with_origins(each, inputs) for each in failure.operands]
        own, results = _Failing(c.run, c.node, operands), list[Tensor]()
        own.errors, own.words = 0, _words(note)
        if failure.op:
            results += run_rule(own, note, failure.op, operands)
        if failure.obstacle:
            c.unchecked = failure.obstacle
        elif not (own.errors or is_in_doubt):
            words = re.sub(r"\(https?://\S+\)", "", re.split(r"(?<!:)\n\n", str(failure.error))[0]).split()
            complaint = " ".join(words)[:_LONGEST_COMPLAINT]
            message = f"{type(failure.error).__name__}: {complaint}".removesuffix(": ")
            c.error("trace", message, cause=message)
        return results


def _agree(ours: Tensor, result: Tensor) -> bool:
    """Two formulas may be one size, written in two ways."""
    return ours.rank == result.rank and all(
        a.size == b.size or not (isinstance(a.size, int) or isinstance(b.size, int)) or a.doubtful
        for a, b in zip(ours.dims, result.dims)
    )


def _with_origins(seen: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """The input that a call saw as `seen`, without the axes that `vmap` hid from it."""
    trimmed = (x._replace(dims=x.dims[max(len(x.dims) - len(seen.dims), 0) :]) for x in inputs)
    return next((x for x in trimmed if (x.dtype, x.shape) == (seen.dtype, seen.shape)), seen)


def _words(note: Note) -> dict[str, str]:
    """The library's names for the options of our ops."""
    fields = ("in_features", "in_channels", "num_features", "input_size", "channels")
    width = next((name for name in fields if hasattr(note.module, name)), "in_features")
    is_equinox = library_of(type(note.module)) == "equinox"
    return {
        "in_channels": width,
        "normalized_shape": "shape",
        "feature_group_size": "groups" if is_equinox else "feature_group_count",
    }
